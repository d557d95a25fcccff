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

# The modules of the names that are not in core.schema.
_MODULES = {
    "EngineError": "core.errors",
    "convert": "apps.batch.api",
    "prepare": "inference.model.offline",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, since vLLM imports this package while it is loading."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "prepare":
        from vllm_deepseek_ocr.core.installation import require_engine

        require_engine("prepare")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'core.schema')}"), name)
