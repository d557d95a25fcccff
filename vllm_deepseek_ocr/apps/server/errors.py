"""A request that gets no pages."""

from http import HTTPStatus
from typing import Any

from vllm_deepseek_ocr.core.errors import EngineError

CLIENT_LEFT = 499  # Nobody receives it, but without a status the metrics would count a 500.
_RETRY_SECONDS = 5


class HttpError(Exception):
    def __init__(self, message: str, status: int = 400, field: str | None = None) -> None:
        super().__init__(message, status, field)
        self.message, self.status, self.field = message, status, field

    @property
    def headers(self) -> dict[str, str]:
        return {"retry-after": str(_RETRY_SECONDS)} if self.status == 429 else {}

    def as_json(self) -> dict[str, Any]:
        """In the shape of vLLM's other errors."""
        kind = HTTPStatus(self.status).phrase
        error = {"message": self.message, "type": kind, "param": self.field, "code": self.status}
        return {"error": error}


def as_http_error(error: BaseException) -> HttpError:
    """Raises an error that nobody foresaw."""
    if isinstance(error, EngineError):
        return HttpError(str(error), 503)
    if isinstance(error, OSError):
        return HttpError(f"The server cannot store the document: {error.strerror}.", 503)
    if isinstance(error, HttpError):
        return error
    raise error


def bad_document(cause: str) -> HttpError:
    return HttpError(f"document: {cause}", field="document")


def too_large(max_bytes: int) -> HttpError:
    return HttpError(
        f"The document is over this server's limit of {max_bytes / 2**20:g} MB "
        "(--max-document-mb). Split it.",
        413,
    )
