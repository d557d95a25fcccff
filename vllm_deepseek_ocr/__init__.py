"""DeepSeek-OCR and DeepSeek-OCR-2 for vLLM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vllm_deepseek_ocr.batch.api import convert
    from vllm_deepseek_ocr.errors import EngineError
    from vllm_deepseek_ocr.model.offline import prepare
    from vllm_deepseek_ocr.schema.blocks import Block
    from vllm_deepseek_ocr.schema.findings import Finding
    from vllm_deepseek_ocr.schema.links import Link
    from vllm_deepseek_ocr.schema.results import Attempt, Document, PageResult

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
    "Attempt": "schema.results",
    "Block": "schema.blocks",
    "Document": "schema.results",
    "EngineError": "errors",
    "Finding": "schema.findings",
    "Link": "schema.links",
    "PageResult": "schema.results",
    "convert": "batch.api",
    "prepare": "model.offline",
}


def __getattr__(name: str) -> Any:
    # vLLM imports this package while it is still importing itself.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
