"""Parsing the corrections that the page sends. A worker does that, so this imports no vLLM."""

from pathlib import Path

from vllm_deepseek_ocr.apps.server.protocol import HttpError
from vllm_deepseek_ocr.documents.corrections.ledger import CorrectionsError, Save, read_save

_MOST_MB = 32


def read_body(body: Path, _: Path) -> tuple[bytes, Save] | HttpError:
    if body.stat().st_size > _MOST_MB * 2**20:
        return HttpError(f"The corrections are over {_MOST_MB} MB.", 413)
    try:
        return (content := body.read_bytes()), read_save(content)
    except CorrectionsError as error:
        return HttpError(str(error))
