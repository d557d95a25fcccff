"""Opening input files, in a worker process."""

import hashlib
import os
import stat
import time
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path

from vllm_deepseek_ocr.imaging.files import NoImageError, is_pdf
from vllm_deepseek_ocr.pages.embeddings import Embeddings, Origin, is_safetensors
from vllm_deepseek_ocr.pages.image_file import ImageFile
from vllm_deepseek_ocr.pages.pdf import Pdf
from vllm_deepseek_ocr.pages.raw_page import RawPage
from vllm_deepseek_ocr.schema.outline import Outline

# PDFium keeps what it has parsed until the file is closed.
_PAGES_PER_OPENING = 64
_UNUSED_SECONDS = 1


@dataclass(frozen=True, slots=True)
class Input:
    path: Path
    name: str  # Of its results, which may be several folders deep.
    parts: tuple[Path, ...] = ()  # For a folder that is one document, its files in order.
    is_selection: bool = False  # Whether those were named one by one, and may be only some.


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
    pages_before: int = 0  # Of such a part, in its document.
    error: str | None = None  # Why such a part cannot be opened. It counts as one page.

    def file_of(self, number: int) -> "Source":
        """What a worker is given for a page: never a whole folder."""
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


def read_outline(source: Source) -> Outline:
    """Some programs give a file's name as its title."""
    with closing(Pdf(source.path, source.password)) as pdf:
        outline = pdf.outline()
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
            if source.page_count == 1 and not source.is_pdf:  # An image is large.
                self._close()

    def close_if_unused(self) -> None:
        """A deleted upload takes up its space for as long as it is open."""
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
        raise ValueError("The file is empty.")
    if head.startswith(b"PK\3\4") or head[257:262] == b"ustar":  # PDFium would read one member.
        raise ValueError("This is an archive or an office file. Unpack it, or save it as a PDF.")
    if head.startswith(b"%PDF-"):
        return Pdf(path, password)
    if is_safetensors(head):
        return Embeddings(path)
    try:
        return ImageFile(path)
    except NoImageError:
        if is_pdf(head):  # After some junk, such as a mail header.
            return Pdf(path, password)
        raise ValueError(
            f"This is neither a PDF nor an image that can be read: it starts with {head[:16]!r}."
        ) from None
