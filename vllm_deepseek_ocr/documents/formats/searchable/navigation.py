"""A searchable PDF's title and bookmarks. This runs in a worker process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from pikepdf import Array, Dictionary, Name, OutlineItem, Pdf, PdfError
from pikepdf.models.metadata import PdfMetadata

from vllm_deepseek_ocr.documents.assembly.elements import Place
from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument
from vllm_deepseek_ocr.documents.formats.measuring import shown_words
from vllm_deepseek_ocr.reading.rendering.sources import Source, read_outline

_LONGEST = 500  # Characters of a title. A longer heading is a misreading, and PDF/A has a limit.
_TOP_LEVEL = 2  # That of a document's outermost sections, since its title has level 1.


class Entry(NamedTuple):
    """A bookmark to be made."""

    title: str
    level: int
    place: Place


def add_title(pdf: Pdf, title: str) -> None:
    """Give a title to a PDF that has none. PDF/A demands that both kinds of metadata agree."""
    if str(pdf.docinfo.get(Name.Title, "") if Name.Info in pdf.trailer else "").strip():
        return
    if Name.Metadata in pdf.Root:
        if (metadata := _metadata(pdf)) is None or metadata.get("dc:title"):
            return
        # A locked PDF may leave its XMP in the clear, where nothing from its pages belongs.
        if not pdf.is_encrypted or pdf.trailer.Encrypt.get(Name.EncryptMetadata, True):
            with metadata:
                metadata["dc:title"] = title[:_LONGEST]
        if metadata.get("pdfaid:part") == "4":  # That part forbids the older kind.
            return
    pdf.docinfo.Title = title[:_LONGEST]


def _metadata(pdf: Pdf) -> PdfMetadata | None:
    """Open a PDF's XMP so that nothing else in it changes. Return None if it is damaged."""
    try:
        metadata = pdf.open_metadata(set_pikepdf_as_editor=False, update_docinfo=False, strict=True)
        metadata.get("dc:title")  # Some versions parse it only now.
    except (PdfError, SyntaxError, ValueError):
        return None
    return metadata


def entries_of(document: WholeDocument, parts: Iterable[Source]) -> list[Entry]:
    """List a document's headings. A PDF among its parts that has bookmarks keeps those instead."""
    by_page: dict[int, list[Entry]] = {}
    for entry in _headings(document):
        by_page.setdefault(entry.place.page, []).append(entry)
    for part in parts:
        if bookmarks := read_outline(part).bookmarks:
            first = part.pages_before + 1
            by_page |= {number: [] for number in range(first, first + part.page_count)}
            by_page[first] = [
                Entry(one.title, _TOP_LEVEL + one.depth, Place(first + one.page - 1, (1, 1)))
                for one in bookmarks
            ]
    return [entry for number in sorted(by_page) for entry in by_page[number]]


def _headings(document: WholeDocument) -> Iterator[Entry]:
    for one in document.elements:
        # A title that is only in the metadata has no id.
        if one.type == "heading" and one.id and (title := " ".join(shown_words(one.words).split())):
            yield Entry(title[:_LONGEST], one.level or _TOP_LEVEL, one.places[0])


def may_get_bookmarks(pdf: Pdf) -> bool:
    """Whether a PDF has none, and does not claim PDF/UA, which has rules of its own for them."""
    outlines = pdf.Root.get(Name.Outlines)
    if isinstance(outlines, Dictionary) and Name.First in outlines:
        return False
    return "{http://www.aiim.org/pdfua/ns/id/}part" not in (_metadata(pdf) or ())


def add_bookmarks(pdf: Pdf, entries: Sequence[Entry], target: Callable[[Place], Array]) -> None:
    """Nest the entries by their levels. `target` gives a place's destination in the PDF."""
    if not entries:
        return
    pdf.Root.Outlines = pdf.make_indirect(Dictionary(Type=Name.Outlines))
    with pdf.open_outline() as outline:
        parents = [(0, outline.root)]
        for entry in entries:
            while parents[-1][0] >= entry.level:
                parents.pop()
            parents[-1][1].append(item := OutlineItem(entry.title, target(entry.place)))
            parents.append((entry.level, item.children))
