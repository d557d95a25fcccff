"""Parsing the bodies that the page sends. A worker does that, so this imports no vLLM."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from vllm_deepseek_ocr.apps.server.protocol import HttpError, StrictModel
from vllm_deepseek_ocr.documents.corrections.ledger import CorrectionsError, Save, read_save

_MOST_MB = 32


class Upload(StrictModel):
    """A stored file, as the page names it."""

    id: str
    password: str = ""


_UPLOADS = TypeAdapter[list[Upload]](Annotated[list[Upload], Field(min_length=1)])


def read_corrections(body: Path, _: Path) -> tuple[bytes, Save] | HttpError:
    if body.stat().st_size > _MOST_MB * 2**20:
        return HttpError(f"The corrections are over {_MOST_MB} MB.", 413)
    try:
        return (content := body.read_bytes()), read_save(content)
    except CorrectionsError as error:
        return HttpError(str(error))


def read_uploads(body: Path, _: Path) -> list[Upload] | HttpError:
    """Return the documents that a body lists, each once."""
    try:
        return [*{one.id: one for one in _UPLOADS.validate_json(body.read_bytes())}.values()]
    except ValidationError:
        return HttpError("The body must list documents, each with its id.")
