"""DeepSeek-OCR and DeepSeek-OCR-2 for vLLM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vllm_deepseek_ocr.apps.batch.api import convert
    from vllm_deepseek_ocr.core.errors import EngineError
    from vllm_deepseek_ocr.core.schema import Attempt, Block, Document, Finding, Link, PageResult
    from vllm_deepseek_ocr.inference.model.offline import prepare

__all__ = [
    "Attempt",
    "Block",
    "Document",
    "EngineError",
    "Finding",
    "Link",
    "PageResult",
    "convert",
    "prepare",
]

_HOMES = {
    "Attempt": "core.schema",
    "Block": "core.schema",
    "Document": "core.schema",
    "EngineError": "core.errors",
    "Finding": "core.schema",
    "Link": "core.schema",
    "PageResult": "core.schema",
    "convert": "apps.batch.api",
    "prepare": "inference.model.offline",
}


def __getattr__(name: str) -> Any:
    # vLLM imports this package while it is still importing itself.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
