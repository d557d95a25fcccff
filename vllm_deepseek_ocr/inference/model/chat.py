"""Boiling a conversation down to the one turn that the model was trained on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from vllm_deepseek_ocr.core.prompts import Wording, build_prompt

Part = dict[str, Any]
Message = tuple[str, list[Part]]  # Its role and its content.

_TEXT_TYPES = ("text", "input_text", "output_text")
_IMAGE_KEYS = ("image_url", "image_pil", "image_embeds")


@dataclass(frozen=True)
class Turn:
    images: list[Part]
    prompt: str
    answer: str  # The start of an answer, for the model to continue.


def read_turn(messages: list[Message], continue_answer: bool, wording: Wording) -> Turn:
    """The last user turn is the task. Without an image, it refers to the last one sent."""
    parts = _last_user_turn(messages)
    media = [part for part in parts if not _is_text(part)] or _last_attachment(messages)
    for part in media:
        if not _is_image(part):
            raise ValueError(
                f"DeepSeek-OCR reads text and image_url parts, not {part.get('type')!r}. "
                "Send each page as an image, or read a whole file with `vllm-ocr convert`."
            )
    role, last_parts = messages[-1]
    answer = _text(last_parts) if continue_answer and role == "assistant" else ""
    return Turn(
        list(map(_spelled_out, media)), build_prompt(_text(parts), len(media), wording), answer
    )


def _last_user_turn(messages: list[Message]) -> list[Part]:
    """Some clients send images and text as separate messages, which then make one turn."""
    turn: list[Part] | None = None
    for role, parts in reversed(messages):
        if role == "user":
            if any(map(_is_image, parts)) and _text(parts).strip():  # A turn by itself.
                return parts if turn is None else turn
            turn = parts + (turn or [])
        elif turn is not None:
            break
    if turn is None:
        raise ValueError("The request has no user message. Send the page in one.")
    return turn


def _last_attachment(messages: list[Message]) -> list[Part]:
    attached = [
        (role, part)
        for role, parts in messages
        for part in parts
        if _is_image(part) or (role == "user" and not _is_text(part))
    ]
    heeded = [part for role, part in attached if role not in ("system", "developer")]
    if attached and not heeded:
        raise ValueError("System messages are ignored. Send the image in the user message.")
    return heeded[-1:]


def parts_of(message: Mapping[str, Any]) -> list[Part]:
    """A message's content in its long form. Content may be an iterator, good for one reading."""
    content = message.get("content") or []
    if isinstance(content, str | Mapping) or not isinstance(content, Iterable):
        content = [content]
    return [dict(p) if isinstance(p, Mapping) else {"type": "text", "text": p} for p in content]


def _is_text(part: Part) -> bool:
    return part.get("type") in _TEXT_TYPES or part.keys() == {"text"}


def _is_image(part: Part) -> bool:
    return not _is_text(part) and any(key in (part.get("type"), *part) for key in _IMAGE_KEYS)


def _spelled_out(image: Part) -> Part:
    """An image part in a form that vLLM's parser takes."""
    if image.get("type") in _IMAGE_KEYS:
        image = {image["type"]: None} | image
    if not isinstance(image.get("image_embeds"), str | dict | None):
        image = image | {"image_embeds": {"image_embeds": image["image_embeds"]}}
    return image


def _text(parts: list[Part]) -> str:
    texts: list[Any] = [part.get("text") for part in parts if _is_text(part)]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError('A text part needs a string: {"type": "text", "text": "Free OCR."}.')
    return "\n".join(texts)
