"""What an operator can set for `/v1/ocr`."""

from dataclasses import dataclass

from vllm_deepseek_ocr.documents.settings import Settings
from vllm_deepseek_ocr.errors import UsageError


@dataclass(frozen=True)
class ServerSettings:
    """The flags of `vllm-ocr serve`, which describes them."""

    drafts: bool = True
    reader: str | None = None
    max_document_mb: float = 200
    max_document_pages: int = 2000
    max_documents: int = 64
    concurrency: int | None = None
    render_timeout: float = Settings.render_timeout
    client_timeout: float = 120

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) in (int, float) and not 0 < value <= 10**6:
                flag = f"--{name.replace('_', '-')}"
                raise UsageError(f"{flag} must be above 0 and at most a million, not {value}.")

    @property
    def max_bytes(self) -> int:
        return int(self.max_document_mb * 2**20)
