"""Reducing a chat to the one turn that the model was trained on, and fetching its images."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from vllm import envs
from vllm.config import ModelConfig
from vllm.exceptions import VLLMClientError
from vllm.multimodal.media import MEDIA_CONNECTOR_REGISTRY, ImageMediaIO, MediaWithBytes
from vllm.renderers.chat_utils import MultiModalItemTracker

from vllm_deepseek_ocr.core.imaging.files import open_image
from vllm_deepseek_ocr.core.imaging.pictures import decode_base64
from vllm_deepseek_ocr.core.prompts import Wording, build_prompt

Part = dict[str, Any]
Message = tuple[str, list[Part]]  # A message's role and content.
_TEXT_TYPES = ("text", "input_text", "output_text")
_FILE_TYPES = ("file", "input_file", "document_url")
_IMAGE_KEYS = ("image_url", "image_pil", "image_embeds")


@dataclass(frozen=True)
class Turn:
    images: list[Part]
    prompt: str
    answer: str  # The start of an answer, for the model to continue.


def read_turn(messages: list[Message], continue_answer: bool, wording: Wording) -> Turn:
    """Return the last user turn. If it has no image, it refers to the last image sent."""
    parts = _last_user_turn(messages)
    media = [part for part in parts if not _is_text(part)] or _last_attachment(messages)
    for part in media:
        if part.get("type") in _FILE_TYPES:
            raise ValueError(
                f"This route reads images, not {part['type']!r} parts. Start the server with "
                "`vllm-ocr serve`, and send the file to its /v1/chat/completions, /v1/responses "
                "or /v1/ocr. Or read it with `vllm-ocr convert`."
            )
        if not _is_image(part):
            raise ValueError(
                f"DeepSeek-OCR reads text and image_url parts, not {part.get('type')!r}. "
                "Send each page as an image, or read a whole file with `vllm-ocr convert`."
            )
    role, last_parts = messages[-1]
    answer = _text(last_parts) if continue_answer and role == "assistant" else ""
    images = list(map(_as_vllm_takes_it, media))
    return Turn(images, build_prompt(_text(parts), len(media), wording), answer)


def _last_user_turn(messages: list[Message]) -> list[Part]:
    """Return the last user turn's parts, joining images and text sent as separate messages."""
    turn: list[Part] | None = None
    for role, parts in reversed(messages):
        if role == "user":
            if any(map(_is_image, parts)) and _text(parts).strip():  # A whole turn.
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
    usable = [part for role, part in attached if role not in ("system", "developer")]
    if attached and not usable:
        raise ValueError("System messages are ignored. Send the image in the user message.")
    return usable[-1:]


def parts_of(message: Mapping[str, Any]) -> list[Part]:
    """Return a message's content as a list of parts. It may be an iterator, so call this once."""
    content = message.get("content") or []
    if isinstance(content, str | Mapping) or not isinstance(content, Iterable):
        content = [content]
    return [dict(p) if isinstance(p, Mapping) else {"type": "text", "text": p} for p in content]


def _is_text(part: Part) -> bool:
    return part.get("type") in _TEXT_TYPES or part.keys() == {"text"}


def _is_image(part: Part) -> bool:
    return not _is_text(part) and any(key in (part.get("type"), *part) for key in _IMAGE_KEYS)


def _as_vllm_takes_it(image: Part) -> Part:
    """Return an image part in a form that vLLM's parser accepts."""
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


class _HeaderOnly(ImageMediaIO):
    """An image loader that leaves decoding for later, so that waiting requests hold only files."""

    def load_bytes(self, data: bytes) -> Any:
        settings = {"rgba_background_color": self.rgba_background_color}
        return MediaWithBytes(open_image(data), data, settings)

    def load_base64(self, media_type: str, data: str) -> Any:
        return self.load_bytes(decode_base64(data))


class Fetcher:
    """Fetches `image_url` parts through vLLM's connector, which enforces the allow-lists."""

    def __init__(self, model_config: ModelConfig, media_io_kwargs: dict[str, Any] | None) -> None:
        self.reader = _HeaderOnly(**(media_io_kwargs or {}).get("image", {}))
        self.connector = MEDIA_CONNECTOR_REGISTRY.load(
            envs.VLLM_MEDIA_CONNECTOR,
            media_io_kwargs=media_io_kwargs,
            allowed_local_media_path=model_config.allowed_local_media_path,
            allowed_media_domains=model_config.allowed_media_domains,
            download_budget=MultiModalItemTracker(model_config).download_budget,
        )
        self.timeout = envs.VLLM_IMAGE_FETCH_TIMEOUT

    def fetch(self, part: Part) -> Part:
        if not (url := _url(part)):
            return part
        with _refusing_failed_fetch():
            image = self.connector.load_from_url(url, self.reader, fetch_timeout=self.timeout)
        return {"image_pil": image, "uuid": part.get("uuid")}

    async def fetch_async(self, part: Part) -> Part:
        if not (url := _url(part)):
            return part
        with _refusing_failed_fetch():
            load = self.connector.load_from_url_async
            image = await load(url, self.reader, fetch_timeout=self.timeout)
        return {"image_pil": image, "uuid": part.get("uuid")}


@contextmanager
def _refusing_failed_fetch() -> Iterator[None]:
    """Make a failed fetch a client error. vLLM would answer 500, which clients retry in vain."""
    try:
        yield
    except ValueError:
        raise
    except Exception as error:
        raise ValueError(
            f"The image could not be loaded ({str(error) or type(error).__name__}). "
            "Check its URL, or send it as a data:image/png;base64,... URL."
        ) from error


@contextmanager
def refusing_bad_parts() -> Iterator[None]:
    """Explain errors from vLLM's parsing of image parts, which is where embeddings are decoded."""
    try:
        yield
    except VLLMClientError as error:
        raise ValueError(str(error)) from error
    except Exception as error:
        raise ValueError(
            f"An image part could not be loaded: {error} An image_pil part takes a PIL image, "
            "and an image_embeds part the base64 of a torch.save or numpy.save file."
        ) from error


def _url(part: Part) -> str | None:
    if "image_url" not in part:
        return None
    url = part["image_url"]
    url = url.get("url") if isinstance(url, dict) else url
    if not (url and isinstance(url, str)) and (url or part.get("uuid") is None):
        raise ValueError('An image_url part needs a URL: {"image_url": {"url": "data:..."}}.')
    return url
