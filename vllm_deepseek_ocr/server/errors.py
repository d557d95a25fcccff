"""A request that gets no pages."""

from http import HTTPStatus
from typing import Any


class HttpError(Exception):
    def __init__(self, message: str, status: int = 400, field: str | None = None) -> None:
        super().__init__(message, status, field)
        self.message, self.status, self.field = message, status, field

    def as_json(self) -> dict[str, Any]:
        """In the shape of vLLM's other errors."""
        kind = HTTPStatus(self.status).phrase
        error = {"message": self.message, "type": kind, "param": self.field, "code": self.status}
        return {"error": error}


def bad_document(cause: str) -> HttpError:
    return HttpError(f"document: {cause}", field="document")


def too_large(max_bytes: int) -> HttpError:
    return HttpError(
        f"The document is over this server's limit of {max_bytes / 2**20:g} MB "
        "(--max-document-mb). Split it.",
        413,
    )
