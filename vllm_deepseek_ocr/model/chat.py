"""Boiling a conversation down to the one turn that the model was trained on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from vllm_deepseek_ocr.readers.deepseek import build_prompt

Part = dict[str, Any]

_TEXT_TYPES = ("text", "input_text", "output_text")
_IMAGE_KEYS = ("image_url", "image_pil", "image_embeds")


@dataclass(frozen=True)
class Turn:
    images: list[Part]
    prompt: str
    answer: str  # The start of an answer, for the model to continue.


def read_turn(messages: list[tuple[str, list[Part]]], continue_answer: bool) -> Turn:
    """The last user message is the task. Without an image, it refers to the last one before."""
    asked = [index for index, (role, _) in enumerate(messages) if role == "user"]
    if not asked:
        raise ValueError("The request has no user message. Send the page in one.")
    parts = messages[asked[-1]][1]
    for part in parts:
        if not _is_image(part) and part.get("type") not in _TEXT_TYPES:
            raise ValueError(
                f"DeepSeek-OCR reads text and image_url parts, not {part.get('type')!r}. "
                "Send each page as an image, or read a whole file with `vllm-ocr convert`."
            )
    earlier = [
        part
        for role, parts_then in messages[: asked[-1]]
        for part in parts_then
        if _is_image(part) and role not in ("system", "developer")
    ]
    images = [part for part in parts if _is_image(part)] or earlier[-1:]
    role, last_parts = messages[-1]
    answer = _text(last_parts) if continue_answer and role == "assistant" else ""
    return Turn(images, build_prompt(_text(parts), len(images)), answer)


def parts_of(message: Mapping[str, Any]) -> list[Part]:
    """A message's content in its long form. Content may be an iterator, good for one reading."""
    content = message.get("content") or []
    if isinstance(content, str | Mapping) or not isinstance(content, Iterable):
        content = [content]
    return [dict(p) if isinstance(p, Mapping) else {"type": "text", "text": p} for p in content]


def _is_image(part: Part) -> bool:
    return part.get("type") not in _TEXT_TYPES and any(key in part for key in _IMAGE_KEYS)


def _text(parts: list[Part]) -> str:
    texts = [part.get("text") or "" for part in parts if part.get("type") in _TEXT_TYPES]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("A message's text must be a string.")
    return "\n".join(texts)
