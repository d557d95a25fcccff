"""The options of `vllm-ocr serve`. Its flags come from these fields."""

from collections.abc import Iterable
from dataclasses import Field, dataclass, fields
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.core.options import limit, option
from vllm_deepseek_ocr.documents.extraction.request import ExtractionOptions
from vllm_deepseek_ocr.documents.storage.bucket import location
from vllm_deepseek_ocr.reading.pipeline.options import ReadingOptions


@dataclass(frozen=True, kw_only=True)
class ServerSettings(ExtractionOptions, ReadingOptions):
    data_dir: str | None = option(
        None,
        "where files and jobs are kept (default: vllm-ocr/port-PORT in your data folder)",
        metavar="FOLDER",
    )
    max_document_mb: float = limit(200, "the size of a document", float, "MB")
    max_document_pages: int = limit(2000, "pages read for one request", int, "N")
    max_documents: int = limit(64, "requests under way at once", int, "N")
    client_timeout: float = limit(
        120, "how long a client may stall an upload or answer", float, "SECONDS"
    )
    max_file_mb: float = limit(512, "the size of a file of a job's requests", float, "MB")
    max_storage_gb: float = limit(50, "the size of all stored files", float, "GB")
    keep_days: float = limit(30, "how long files and ended jobs are kept", float, "DAYS")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.data_dir and isinstance(location(self.data_dir), str):
            raise UsageError("--data-dir is a folder on a local disk, and cannot be a bucket.")

    @classmethod
    def command_fields(cls) -> Iterable[Field[Any]]:
        return (field for field in fields(cls) if not field.metadata.get("convert_only"))

    def data_folder(self, port: int) -> Path:
        """Return the data folder. Each port has its own, so that two servers share nothing."""
        default = user_data_path("vllm-ocr") / f"port-{port}"
        return Path(self.data_dir or default).expanduser().absolute()

    @property
    def max_bytes(self) -> int:
        return int(self.max_document_mb * 2**20)
