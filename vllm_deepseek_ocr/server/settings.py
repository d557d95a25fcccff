"""The options of `vllm-ocr serve`. Its flags come from these fields."""

from dataclasses import dataclass

from vllm_deepseek_ocr.options import limit
from vllm_deepseek_ocr.pipeline.options import PipelineOptions


@dataclass(frozen=True, kw_only=True)
class ServerSettings(PipelineOptions):
    max_document_mb: float = limit(200, "the size of a document", float, "MB")
    max_document_pages: int = limit(2000, "pages read for one request", int, "N")
    max_documents: int = limit(64, "requests under way at once", int, "N")
    client_timeout: float = limit(
        120, "how long a client may stall an upload or answer", float, "SECONDS"
    )

    @property
    def max_bytes(self) -> int:
        return int(self.max_document_mb * 2**20)
