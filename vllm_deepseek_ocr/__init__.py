"""DeepSeek-OCR and DeepSeek-OCR-2 for vLLM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vllm_deepseek_ocr.documents.api import convert
    from vllm_deepseek_ocr.documents.results import Attempt, Document, PageResult
    from vllm_deepseek_ocr.errors import EngineError
    from vllm_deepseek_ocr.model.offline import prepare
    from vllm_deepseek_ocr.readers.blocks import Block

__all__ = ["Attempt", "Block", "Document", "EngineError", "PageResult", "convert", "prepare"]

_HOMES = {
    "Attempt": "documents.results",
    "Block": "readers.blocks",
    "Document": "documents.results",
    "EngineError": "errors",
    "PageResult": "documents.results",
    "convert": "documents.api",
    "prepare": "model.offline",
}


def __getattr__(name: str) -> Any:
    # vLLM imports this package while it is still importing itself.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
