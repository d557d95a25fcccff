"""Opening input files, in a worker process."""

import hashlib
import os
import stat
import time
import warnings
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path

import pypdfium2 as pdfium
import pypdfium2.raw as raw
from PIL import Image

from vllm_deepseek_ocr.core.errors import BadFileError
from vllm_deepseek_ocr.core.imaging import files
from vllm_deepseek_ocr.core.imaging.files import NoImageError, is_pdf
from vllm_deepseek_ocr.core.imaging.pictures import frame_to_page
from vllm_deepseek_ocr.core.imaging.pixels import shrunk
from vllm_deepseek_ocr.core.schema import Outline
from vllm_deepseek_ocr.reading.pdf.pages import Pdf
from vllm_deepseek_ocr.reading.pdf.reference import RawPage
from vllm_deepseek_ocr.reading.rendering.embeddings import Embeddings, Origin, is_safetensors
from vllm_deepseek_ocr.reading.rendering.worker_memory import BOUND

# PDFium keeps what it has parsed until the file is closed.
_PAGES_PER_OPENING = 64
_UNUSED_SECONDS = 1  # A file is closed after so long unused.
_STAMP = 200  # Less text than this, on a picture of a page, is a stamp or a running header.
_MOST_OF_A_PAGE = 0.5  # A picture that covers more of a page may be a scan of it.
_SCAN_PIXELS = 500  # A scan's shorter side has at least so many, even at 72 dpi.


class ImageFile:
    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        self._frames: list[int] = []
        self._damage: str | None = None
        image = files.open_image_file(self._file)
        # Pillow only warns when a TIFF's list of pages is cut short.
        with warnings.catch_warnings(record=True, action="always") as complaints:
            try:
                self._frames.extend(files.page_frames(image))
            except Exception as error:
                self._damage = str(error)
        if complaints and image.format == "TIFF" and "Corrupt" in str(complaints[-1].message):
            self._damage = str(complaints[-1].message)
        # What follows the damage counts as one page, which fails, so that the loss is seen.
        self.page_count = len(self._frames) + (self._damage is not None)
        if not self.page_count:
            raise ValueError("This file holds only thumbnails or masks.")
        self._image, self._last_rendered = files.open_image_file(self._file), 0

    def close(self) -> None:
        self._file.close()

    def render(self, number: int, with_text: bool = True) -> RawPage:
        if number > len(self._frames):
            raise ValueError(f"The file is damaged or cut short from here on ({self._damage}).")
        if number <= self._last_rendered:  # Pillow changes a frame as it loads it.
            self._image = files.open_image_file(self._file)
        self._last_rendered = number
        if (frame := self._frames[number - 1]) != self._image.tell():
            self._image.info.clear()  # Or a page would inherit the last one's resolution.
            with files.refusing_damage():
                self._image.seek(frame)
        dpi = _dpi(self._image)
        BOUND.allow_image(self._image.width * self._image.height)
        page = frame_to_page(self._image)
        return RawPage(page, dpi, lambda box, zoom: shrunk(page[box.slices], zoom))


def _dpi(image: Image.Image) -> int:
    """Return the finer resolution, as a fax is stretched to it. Pillow gives 1 for none."""
    with suppress(KeyError, TypeError, ValueError, ArithmeticError):
        if (dpi := round(max(image.info["dpi"]))) > 1:
            return dpi
    return 72


@dataclass(frozen=True, slots=True)
class Input:
    path: Path
    name: str  # The name of its results, which may be a path of several folders.
    parts: tuple[Path, ...] = ()  # For a folder that is one document, its files in order.
    is_selection: bool = False  # Whether the parts were named one by one, and may be only some.


@dataclass(frozen=True, slots=True)
class Source:
    path: Path
    password: str | None = field(repr=False)
    stamp: tuple[int, int]  # Its size and the time of its last change.
    sha256: str
    page_count: int
    origin: Origin | None = None  # If it holds embeddings.
    is_pdf: bool = False
    parts: tuple["Source", ...] = ()  # The files of a folder that is one document.
    pages_before: int = 0  # For such a part, how many of the document's pages come before it.
    error: str | None = None  # Why such a part cannot be opened. It counts as one page.

    def file_of(self, number: int) -> "Source":
        """Return the file that holds a page, so that a worker is never sent a whole folder."""
        if not self.parts:
            return self
        return self.parts[bisect_left(self.parts, number, key=lambda one: one.pages_before) - 1]


def inspect(path: Path, password: str | None) -> Source:
    stamp = _stamp(path)
    opened = open_file(path, password)
    opened.close()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    origin = opened.origin if isinstance(opened, Embeddings) else None
    return Source(path, password, stamp, digest, opened.page_count, origin, isinstance(opened, Pdf))


def combined(folder: Path, files: Sequence[Source]) -> Source:
    *starts, page_count = accumulate((one.page_count for one in files), initial=0)
    parts = tuple(replace(one, pages_before=n) for one, n in zip(files, starts, strict=True))
    # A file that cannot be read has no digest, but it does take a page's place.
    digest = combined_digest(one.sha256 or "-" for one in files)
    return Source(folder, None, (0, 0), digest, page_count, parts=parts)


def combined_digest(digests: Iterable[str]) -> str:
    return hashlib.sha256("".join(digests).encode()).hexdigest()


def read_outline(source: Source, read: str = "") -> Outline:
    """Read what a PDF states about itself. A title that is only the file's name is dropped."""
    with closing(Pdf(source.path, source.password)) as pdf:
        outline = pdf.outline(read)
    return replace(outline, title="") if outline.title == source.path.stem else outline


class OpenSource:
    """Keeps the last file open, since opening a long one takes longer than rendering a page."""

    def __init__(self) -> None:
        self._source: Source | None = None
        self._opened: Pdf | ImageFile | Embeddings | None = None
        self._pages_left, self._last_used = 0, 0.0

    def render(self, source: Source, number: int, with_text: bool = True) -> RawPage:
        if source.error:
            raise ValueError(source.error)
        if _stamp(source.path) != source.stamp:
            raise ValueError("The file changed while it was being read.")
        if self._opened is None or source != self._source or not self._pages_left:
            self._close()
            self._opened = open_file(source.path, source.password)
            self._source, self._pages_left = source, _PAGES_PER_OPENING
        self._pages_left -= 1
        try:
            return self._opened.render(number - source.pages_before, with_text)
        finally:
            self._last_used = time.monotonic()
            if source.page_count == 1 and not source.is_pdf:  # An open image takes much memory.
                self._close()

    def close_if_unused(self) -> None:
        """Close an idle file, since a deleted upload takes up space for as long as it is open."""
        if time.monotonic() - self._last_used > _UNUSED_SECONDS:
            self._close()

    def _close(self) -> None:
        if self._opened is not None:
            self._opened.close()
        self._opened = None


OPEN_SOURCE = OpenSource()


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        os.listdir(path)  # Only a folder that cannot be listed gets here, and this says why.
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("This is not a regular file.")
    return status.st_size, status.st_mtime_ns


def open_file(path: Path, password: str | None) -> Pdf | ImageFile | Embeddings:
    with path.open("rb") as file:
        head = file.read(1024)
    if not head:
        raise BadFileError("The file is empty.", "empty")
    if head.startswith(b"PK\3\4") or head[257:262] == b"ustar":  # PDFium would read one member.
        message = "This is an archive or an office file. Unpack it, or save it as a PDF."
        raise BadFileError(message, "archive")
    if head.startswith(b"%PDF-"):
        return Pdf(path, password)
    if is_safetensors(head):
        return Embeddings(path)
    try:
        return ImageFile(path)
    except NoImageError:
        if is_pdf(head):  # After some junk, such as a mail header.
            return Pdf(path, password)
        message = "This is neither a PDF nor an image that can be read"
        raise BadFileError(f"{message}: it starts with {head[:16]!r}.", "unknown") from None


def count_scans(file: Source, numbers: Sequence[int]) -> int:
    """Count the scans among these pages of one file. A picture is one, and embeddings are none."""
    if not file.is_pdf:
        return 0 if file.origin or file.error else len(numbers)
    with closing(pdfium.PdfDocument(file.path, file.password)) as pdf:
        return sum(_is_scan(pdf[number - file.pages_before - 1]) for number in numbers)


def _is_scan(page: pdfium.PdfPage) -> bool:
    """Whether a page has content but no visible text, or is a picture with only a stamp on it."""
    with closing(page):
        texts = shown = others = 0
        has_picture, least_area = False, _MOST_OF_A_PAGE * page.get_width() * page.get_height()
        for one in page.get_objects():
            if not one.level:  # Within a form, bounds are in the form's own units.
                left, bottom, right, top = one.get_bounds()
            if one.type == raw.FPDF_PAGEOBJ_TEXT:
                texts += 1
                shown += raw.FPDFTextObj_GetTextRenderMode(one) != raw.FPDF_TEXTRENDERMODE_INVISIBLE
                continue
            others += 1
            is_large = (right - left) * (top - bottom) > least_area
            if one.type == raw.FPDF_PAGEOBJ_IMAGE and is_large and _fills(one):
                has_picture, shown = True, 0  # It covers the text that was drawn before it.
        if not (shown and has_picture):
            return bool(others and not shown)
        return bool(page.get_textpage().count_chars() * shown / texts < _STAMP)


def _fills(picture: pdfium.PdfObject) -> bool:
    """Whether a picture within a large form is large itself, and no logo there."""
    return not picture.level or min(picture.get_px_size()) >= _SCAN_PIXELS
