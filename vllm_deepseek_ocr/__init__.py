"""DeepSeek-OCR and DeepSeek-OCR-2 for vLLM."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vllm_deepseek_ocr.model.offline import prepare

__all__ = ["prepare"]


def __getattr__(name: str) -> Any:
    # vLLM imports this package while it is still importing itself.
    if name == "prepare":
        from vllm_deepseek_ocr.model.offline import prepare

        return prepare
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
