"""Opening an image file and reading what its header says, without decoding it."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count, islice
from typing import BinaryIO

import pillow_heif
from PIL import ExifTags, Image

from vllm_deepseek_ocr.core.errors import BadFileError

# The same as vLLM's default for VLLM_MAX_IMAGE_PIXELS.
_DEFAULT_MAX_PIXELS = 178_956_970
# Resizing needs memory in proportion to the longer side, however few the pixels.
MAX_SIDE = 65_535
_USE_DOCUMENT_TOOLS = (
    "Send each page as its own image, or read the whole file with `vllm-ocr convert`."
)
# These formats run another program or decode when opened, or Pillow can only recognise them.
_UNSAFE_FORMATS = {"EPS", "WMF", "ICNS", "BUFR", "GRIB", "HDF5", "MPEG"}
# In any other format, further frames are an animation, layers or previews.
_PAGED_FORMATS = {"TIFF", "DCX", "HEIF"}
_THUMBNAIL_OR_MASK = 0b101  # Bits of a TIFF's NewSubfileType.
# The believable range of a pixel's long side over its short one. Below it is rounding, and above it
# a wrong header.
_PIXEL_ASPECTS = (1.02, 8)


def check_size(width: int, height: int) -> None:
    if not width or not height:
        raise ValueError(f"The image is {width} x {height} pixels, so there is nothing to read.")
    limit = int(os.environ.get("VLLM_MAX_IMAGE_PIXELS", _DEFAULT_MAX_PIXELS))
    if 0 < limit < width * height:
        raise ValueError(
            f"The image is {width} x {height} pixels, over the limit of {limit:,} "
            "(VLLM_MAX_IMAGE_PIXELS). Scale it down: the model sees about 4 million at most."
        )
    if max(width, height) > MAX_SIDE:
        raise ValueError(
            f"The image is {width} x {height} pixels, and no side may be over {MAX_SIDE:,}. "
            "Cut it into pages."
        )


class NoImageError(ValueError):
    """The file is not an image, or not in a format that can be read."""


@cache
def _formats() -> tuple[str, ...]:
    pillow_heif.register_heif_opener()
    Image.init()
    return tuple(name for name in Image.ID if name not in _UNSAFE_FORMATS)


def open_image(content: bytes) -> Image.Image:
    """Open an image from a file's bytes, whatever its format, and check the limits on its size."""
    return open_image_file(io.BytesIO(content))


def open_image_file(file: BinaryIO) -> Image.Image:
    file.seek(0)
    if not (content := file.read(1024)):
        raise NoImageError("The image is empty (0 bytes). Check how the file was read and encoded.")
    try:
        image = Image.open(file, formats=_formats())
    except Image.DecompressionBombError as error:
        raise ValueError(
            "The image has too many pixels (VLLM_MAX_IMAGE_PIXELS). Scale it down."
        ) from error
    except Image.UnidentifiedImageError as error:
        if is_pdf(content):
            raise NoImageError(f"This is a PDF, not an image. {_USE_DOCUMENT_TOOLS}") from error
        raise NoImageError(
            f"This is not an image that can be read: it starts with {content[:16]!r}. "
            "Send PNG, JPEG, TIFF, WebP, AVIF, HEIC, GIF or BMP. If it is one, it is cut short "
            "or has an unusual sample type: save it again with 8 or 16 bits."
        ) from error
    except Exception as error:
        raise _damage_error(error) from error
    check_size(*image.size)
    return image


def is_pdf(head: bytes) -> bool:
    return b"%PDF-" in head[:1024]


@contextmanager
def refusing_damage() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Pillow's readers raise all kinds on a broken file.
        raise _damage_error(error) from error


def _damage_error(error: Exception) -> ValueError:
    message = f"The image is damaged or cut short ({error}). Save or send it again."
    return BadFileError(message, "damaged")


def page_frames(image: Image.Image) -> Iterator[int]:
    """Yield the number of each frame that is a page, and not a thumbnail, mask or animation."""
    if image.format not in _PAGED_FORMATS or not getattr(image, "is_animated", False):
        yield image.tell()
        return
    for frame in count():
        try:
            image.seek(frame)
        except EOFError:
            return
        kind = image.getexif().get(ExifTags.Base.NewSubfileType, 0)
        if image.format != "TIFF" or not kind & _THUMBNAIL_OR_MASK:
            yield frame


def seek_only_page(image: Image.Image) -> bool:
    """Return whether the file has just one page, and if so seek to it, past any thumbnail."""
    start = image.tell()
    pages = list(islice(page_frames(image), 2))
    if (frame := pages[0] if len(pages) == 1 else start) != image.tell():
        image.seek(frame)
    return len(pages) == 1


def unread_turned_tiff(image: Image.Image) -> bytes | None:
    """Return the file's bytes if the image is a sideways TIFF that is not yet decoded.

    When Pillow decodes such a file from a path, it scrambles the pixels and loses the orientation.
    """
    file = getattr(image, "fp", None)
    if image.format != "TIFF" or not file or not getattr(image, "tile", None):
        return None
    if orientation(image) < 5 or file.closed:
        return None
    file.seek(0)
    return file.read()


def several_pages_error(image: Image.Image) -> ValueError:
    return ValueError(
        f"This {image.format} file has several pages, and an image is one. {_USE_DOCUMENT_TOOLS}"
    )


def orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Broken EXIF is common, and no reason to refuse the pixels.
        return 1


def pixel_aspect(image: Image.Image) -> float:
    """Return a stored pixel's height over its width: about 2 in a fax at normal resolution."""
    for key in ("dpi", "resolution", "aspect", "jfif_density"):
        try:
            across, down = map(float, image.info[key])
            aspect = across / down
        except (KeyError, TypeError, ValueError, ZeroDivisionError):
            continue
        if aspect > 0 and _PIXEL_ASPECTS[0] < math.exp(abs(math.log(aspect))) <= _PIXEL_ASPECTS[1]:
            return aspect
    return 1
