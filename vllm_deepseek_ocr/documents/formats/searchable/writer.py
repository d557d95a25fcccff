"""Copying or drawing the pages, and adding their text. This runs in a worker process."""

import io
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import pikepdf
from pikepdf import Array, Dictionary, Encryption, Matrix, Name, Page, Pdf, Permissions, Rectangle

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.documents.assembly.elements import Place
from vllm_deepseek_ocr.documents.assembly.whole import Assembled, unpickled
from vllm_deepseek_ocr.documents.formats.runs import writable
from vllm_deepseek_ocr.documents.formats.searchable.navigation import (
    add_bookmarks,
    add_title,
    entries_of,
    may_get_bookmarks,
)
from vllm_deepseek_ocr.documents.formats.searchable.pages import PageContent
from vllm_deepseek_ocr.documents.formats.searchable.text_layer import (
    InvisibleFont,
    page_matrix,
    text_layer,
)
from vllm_deepseek_ocr.reading.rendering.sources import Source
from vllm_deepseek_ocr.reading.rendering.worker_memory import BOUND

_AES_256: Final = 6  # The revision of PDF's security handler. There is none stronger.
_A4 = (595, 842)


@dataclass(frozen=True)
class Original:
    """An input PDF, with what opened it."""

    pdf: Pdf
    needs_password: bool
    password: str  # Empty if none was given, or if that was meant for other files.


@dataclass(frozen=True)
class _WrittenPage:
    """A page of the searchable PDF."""

    page: Page
    rotation: int  # Degrees clockwise by which it was turned to be read.

    def matrix(self, size: Size) -> Matrix:
        turn = (int(self.page.obj.get("/Rotate", 0)) // 90 * 90 + self.rotation) % 360
        return page_matrix(size, _shown_area(self.page), turn)

    def destination(self, place: Place) -> Array:
        """Return a destination that shows the top left corner of a place, and keeps the zoom."""
        if not place.boxes:
            return Array([self.page.obj, Name.Fit])
        corner = place.box.left, place.size[1] - place.box.top
        return Array([self.page.obj, Name.XYZ, *self.matrix(place.size).transform(corner), None])


def strictest(originals: Iterable[Original]) -> Encryption | None:
    """Return an encryption that needs the password if any of them does, and forbids what any does.

    The password lifts the restrictions only if it is the owner's password of them all.
    """
    if not (locked := [one for one in originals if one.pdf.is_encrypted]):
        return None
    user = next((one.password for one in locked if one.needs_password), "")
    is_owner = all(one.password and one.pdf.owner_password_matched for one in locked)
    owner = locked[0].password if is_owner else secrets.token_urlsafe()
    allowed = Permissions(*map(all, zip(*(one.pdf.allow for one in locked), strict=True)))
    return Encryption(owner=owner, user=user, R=_AES_256, allow=allowed)


def write_pdf(source: Source, contents: Path, whole: Assembled | None, path: Path) -> None:
    """Write the searchable PDF. `contents` is a file with each page's pickled `PageContent`."""
    BOUND.allow_more(contents.stat().st_size)
    try:
        with _open(source).pdf if source.is_pdf else Pdf.new() as pdf:
            if source.is_pdf and len(pdf.pages) != source.page_count:
                raise ValueError("The PDF's list of pages is damaged")
            parts: dict[Source, Original] = {}  # A copied page's PDF must stay open until saving.
            pages = _add_text(pdf, source, unpickled(contents), parts)
            if whole and whole.title:
                add_title(pdf, writable(whole.title))
            if whole and may_get_bookmarks(pdf):
                entries = [x for x in entries_of(whole.opened(), parts) if x.place.page in pages]
                add_bookmarks(pdf, entries, lambda place: pages[place.page].destination(place))
            version = max((one.pdf.pdf_version for one in parts.values()), default="")
            encryption = pdf.is_encrypted or strictest(parts.values())
            pdf.save(path, min_version=version, fix_metadata_version=False, encryption=encryption)
    except (pikepdf.PdfError, pikepdf.PasswordError) as error:
        raise ValueError(f"The PDF cannot be rewritten: {error}") from None


def _open(source: Source) -> Original:
    """Open a PDF from memory, since a folder may have more PDFs than can be open at once."""
    BOUND.allow_more(source.stamp[0])
    content, password = source.path.read_bytes(), source.password or ""
    try:
        pdf = Pdf.open(io.BytesIO(content))
    except pikepdf.PasswordError:
        return Original(_unlocked(content, password), True, password)
    if pdf.is_encrypted and password:
        with suppress(pikepdf.PasswordError):  # It may be meant for other files.
            return Original(_unlocked(content, password), False, password)
    return Original(pdf, False, "")


def _unlocked(content: bytes, password: str) -> Pdf:
    """Open a PDF as PDFium does, which also tries the Latin-1 of older kinds of encryption."""
    with suppress(pikepdf.PasswordError, UnicodeEncodeError):
        return Pdf.open(io.BytesIO(content), password=password.encode("latin-1"))
    return Pdf.open(io.BytesIO(content), password=password)


def _add_text(
    pdf: Pdf, source: Source, contents: Iterator[PageContent], parts: dict[Source, Original]
) -> dict[int, _WrittenPage]:
    """Add each page's text, and return the pages by their numbers."""
    font, name = InvisibleFont(pdf), f"/Ocr{source.sha256[:8]}"
    originals, written = list(pdf.pages), {}
    for content in contents:
        if source.is_pdf:
            page = originals[content.number - 1]
        else:
            page = _new_page(pdf, source, content, parts)
        written[content.number] = own = _WrittenPage(page, content.rotation)
        if content.words:
            layer = text_layer(content.words, content.size[1], own.matrix(content.size), font, name)
            if Name.StructTreeRoot in pdf.Root:  # A tagged PDF may have no untagged content.
                layer = b"/Artifact BMC\n%bEMC\n" % layer
            page.add_resource(font.object, Name.Font, Name(name))
            # Before the page's own content, which may leave the coordinates changed.
            page.contents_add(pdf.make_stream(layer), prepend=True)
    font.finish()
    return written


def _new_page(
    pdf: Pdf, source: Source, content: PageContent, parts: dict[Source, Original]
) -> Page:
    """Append a page. One that could not be drawn stays empty, so that the numbering holds."""
    file = source.file_of(content.number)
    if file.is_pdf:
        if file not in parts:
            parts[file] = _open(file)
        pdf.pages.append(parts[file].pdf.pages[content.number - file.pages_before - 1])
        return pdf.pages[-1]
    picture = content.picture
    page = pdf.add_blank_page(page_size=picture.points if picture else _A4)
    if picture:
        image = pdf.make_stream(
            picture.content,
            Type=Name.XObject,
            Subtype=Name.Image,
            Width=picture.pixels[0],
            Height=picture.pixels[1],
            ColorSpace=Name.DeviceRGB if picture.mode == "RGB" else Name.DeviceGray,
            BitsPerComponent=1 if picture.mode == "1" else 8,
            Filter=Name.DCTDecode if picture.is_jpeg else Name.FlateDecode,
        )
        page.Resources = Dictionary(XObject=Dictionary(Scan=image))
        page.Contents = pdf.make_stream(b"q %f 0 0 %f 0 0 cm /Scan Do Q" % picture.points)
    return page


def _shown_area(page: Page) -> Rectangle:
    boxes = [list(map(float, box)) for box in (page.mediabox, page.cropbox)]
    lows = [max(min(box[axis::2]) for box in boxes) for axis in (0, 1)]
    highs = [min(max(box[axis::2]) for box in boxes) for axis in (0, 1)]
    return Rectangle(*lows, *highs)
