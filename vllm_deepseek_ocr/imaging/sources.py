"""The ways in which our own API lets a caller name a picture."""

import base64
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from vllm_deepseek_ocr.imaging.page import to_page
from vllm_deepseek_ocr.imaging.pixels import Page

_URL_SAFE = str.maketrans("-_", "+/")
# No image file is shorter in base64, so a shorter string was meant as a path.
_SHORTEST_BASE64 = 32


def load_page(source: Any) -> Page:
    """Whatever `to_page` takes, or a path, an open file, base64, a data URL or an image record."""
    if isinstance(source, Mapping):
        # A record may be someone else's JSON, so its text is never taken for a path.
        return to_page(_decode(_record_text(source)))
    if isinstance(source, str) and not _is_path(source):
        return to_page(_decode(source))
    if isinstance(source, str | os.PathLike):
        try:
            return to_page(Path(source).expanduser().read_bytes())
        except OSError as error:
            raise ValueError(f"Cannot read {source}: {error.strerror}.") from error
        except ValueError as error:
            raise ValueError(f"{source}: {error}") from error
    return to_page(source.read() if hasattr(source, "read") else source)


def decode_base64(text: str) -> bytes:
    """Also with line breaks, without padding and in the URL-safe alphabet."""
    with suppress(ValueError):  # Tidying takes longer than decoding, and is seldom needed.
        return base64.b64decode(text, validate=True)
    text = "".join(text.split()).translate(_URL_SAFE).rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError as error:
        raise ValueError(f"The image is not valid base64 ({error}). Encode it again.") from error


def _is_path(text: str) -> bool:
    if _is_url(text):
        return False
    # JPEG is the one common format whose base64 starts like a path.
    is_absolute = text.startswith("/") and not text.startswith("/9j/")
    return is_absolute or len(text) < _SHORTEST_BASE64 or "." in text or os.path.exists(text)


def _is_url(text: str) -> bool:
    return text[:8].lower().startswith(("data:", "http://", "https://", "file://"))


def _decode(text: str) -> bytes:
    if _is_url(text):
        header, _, text = text.partition(",")
        if not (header.lower().startswith("data:") and header.endswith(";base64")):
            raise ValueError(
                "Only base64 data URLs are read here, and nothing is downloaded. "
                "Pass the file's bytes or its path."
            )
    return decode_base64(text)


def _record_text(record: Mapping[str, Any]) -> str:
    match record:
        case {"image_url": {"url": str(text)}} | {"image_url": str(text)} | {"url": str(text)}:
            return text  # OpenAI's chat and responses APIs.
        case {"source": {"data": str(text)}} | {"source": {"url": str(text)}}:
            return text  # Anthropic's.
    raise ValueError(
        f"A record with the keys {list(record)} holds no image. "
        "Pass an OpenAI image_url or input_image part, or an Anthropic image block."
    )
