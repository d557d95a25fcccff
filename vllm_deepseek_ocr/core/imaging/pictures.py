"""Converting a picture in any form to a page: an upright array of 8-bit RGB."""

import base64
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from vllm_deepseek_ocr.core.imaging import files
from vllm_deepseek_ocr.core.imaging.files import check_size
from vllm_deepseek_ocr.core.imaging.pixels import Page, resized
from vllm_deepseek_ocr.core.imaging.tones import Colour, brightened, paint

# For each EXIF orientation, how to turn the upright picture into the stored one: whether to swap
# the axes, and then the direction of the rows and of the columns.
_STORED_AS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, -1, 1),
    7: (True, -1, -1),
    8: (True, 1, -1),
}
_AS_IS = (False, 1, 1)
_URL_SAFE = str.maketrans("-_", "+/")
# No image file is shorter in base64, so a shorter string was meant as a path.
_SHORTEST_BASE64 = 32


def to_page(picture: object, paper: Colour | None = None) -> Page:
    """Convert a file's bytes, a PIL image, an array or a tensor. A page is returned as it is."""
    if isinstance(picture, Image.Image):
        picture = files.unread_turned_tiff(picture) or picture
    if isinstance(picture, bytes | bytearray | memoryview):
        # No variable holds the decoded image, so it is freed before the page is resized.
        return _squared_and_brightened(
            *_from_pillow(_only_page(files.open_image(bytes(picture))), paper)
        )
    if isinstance(picture, Image.Image):
        return _squared_and_brightened(*_from_pillow(_only_page(picture), paper))
    return _squared_and_brightened(_from_array(_as_array(picture), paper), 1)


def frame_to_page(image: Image.Image) -> Page:
    """Convert the current frame of a file that may have several pages."""
    return _squared_and_brightened(*_from_pillow(image, None))


def _only_page(image: Image.Image) -> Image.Image:
    with files.refusing_damage():
        is_one_page = files.seek_only_page(image)
    if not is_one_page:
        raise files.several_pages_error(image)
    return image


def _squared_and_brightened(page: Page, aspect: float) -> Page:
    if aspect != 1:
        page = resized(page, *_with_square_pixels(page.shape[1], page.shape[0], aspect))
    return brightened(page)


def _with_square_pixels(width: int, height: int, aspect: float) -> tuple[int, int]:
    return round(width * max(1, 1 / aspect)), round(height * max(1, aspect))


def _from_pillow(image: Image.Image, paper: Colour | None) -> tuple[Page, float]:
    """Return the upright page, and the height of its pixels over their width."""
    aspect = files.pixel_aspect(image)
    check_size(*_with_square_pixels(*image.size, aspect))
    is_deep = any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
    # The orientation is read before loading too, since Pillow turns a TIFF as it loads it.
    if _STORED_AS.get(files.orientation(image), _AS_IS)[0]:
        aspect = 1 / aspect
    with files.refusing_damage():
        image.load()

    swap, down, across = _STORED_AS.get(files.orientation(image), _AS_IS)
    width, height = image.size[::-1] if swap else image.size
    page = np.empty((height, width, 3), np.uint8)
    stored = (page.swapaxes(0, 1) if swap else page)[::down, ::across]
    paint(stored, lambda rows: _samples(image, rows), paper)
    if _is_negative(image):
        np.invert(page, out=page)
    if is_deep and not _has_deep_samples(image) and not page.any():
        raise ValueError(
            "This 16-bit colour image is black in its upper 8 bits, which are all that is read. "
            "Scale its values up, or save it with 8 bits."
        )
    return page, aspect


def _samples(image: Image.Image, rows: slice) -> NDArray[Any]:
    strip = image.crop((0, rows.start, image.width, rows.stop))
    if not _has_deep_samples(strip):
        if strip.mode == "La":  # Pillow converts this mode only to LA.
            strip = strip.convert("LA")
        mode = "RGBA" if strip.has_transparency_data else "RGB"
        strip = strip if strip.mode == mode else strip.convert(mode)
    samples = np.atleast_3d(np.asarray(strip))
    # Pillow has no mode for a TIFF's unsigned 32 bits, and calls them signed.
    tags = getattr(image, "tag_v2", None)
    is_unsigned = tags is not None and tags.get(ExifTags.Base.SampleFormat, (1,)) == (1,)
    return samples.view(np.uint32) if image.mode == "I" and is_unsigned else samples


def _has_deep_samples(image: Image.Image) -> bool:
    """Whether samples have more than 8 bits, which Pillow's conversions would clip."""
    return image.mode[0] in "IF"


def _is_negative(image: Image.Image) -> bool:
    """Whether this is a white-is-zero TIFF of over 8 bits, which Pillow does not invert."""
    tags = getattr(image, "tag_v2", {})
    return _has_deep_samples(image) and tags.get(ExifTags.Base.PhotometricInterpretation) == 0


def _as_array(picture: Any) -> NDArray[Any]:
    if hasattr(picture, "detach"):  # A torch tensor, which may have a type that NumPy lacks.
        tensor = picture.detach().cpu()
        is_narrow_float = tensor.is_floating_point() and tensor.element_size() < 4
        return (tensor.float() if is_narrow_float else tensor).numpy()
    if not isinstance(picture, np.ndarray):
        raise ValueError(
            f"An image cannot be a {type(picture).__name__}. Pass a PIL image, an array or a "
            "file's bytes; vllm_deepseek_ocr.prepare also takes paths, base64 and data URLs."
        )
    return np.asarray(picture)


def _from_array(array: NDArray[Any], paper: Colour | None) -> Page:
    shape = array.shape
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim == 2:
        array = array[..., None]
    elif array.ndim == 3 and array.shape[2] > 4:
        array = np.moveaxis(array, 0, 2)
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4 or array.dtype.kind not in "biuf":
        raise ValueError(
            f"An array of {array.dtype} with shape {list(shape)} is not a picture. Pass numbers "
            "as [height, width], [height, width, channels] or [channels, height, width], "
            "with 1 to 4 channels, and several pictures as a list."
        )
    height, width, channels = array.shape
    check_size(width, height)
    if array.dtype == np.uint8 and channels == 3:
        return array
    page = np.empty((height, width, 3), np.uint8)
    paint(page, array.__getitem__, paper)
    return page


def load_page(source: Any) -> Page:
    """Like `to_page`, but also for a path, an open file, base64, a data URL or an API record."""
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
    """Decode base64, allowing line breaks, missing padding and the URL-safe alphabet."""
    with suppress(ValueError):  # Tried first, since cleaning up is slow and seldom needed.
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
