"""The document's elements as docling-core's items.

Cells and places take twenty times the memory as objects that they do as JSON. So an item gets them
only while it is being written.
"""

import io
import mimetypes
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

from docling_core.types import doc
from PIL import Image
from pydantic import AnyUrl, ValidationError

from vllm_deepseek_ocr.core.schema import DocumentInfo, encoded
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.documents.assembly.elements import Element, Note
from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument
from vllm_deepseek_ocr.documents.formats.runs import (
    Paragraph,
    Run,
    paragraphs_of,
    plain,
    runs_of,
    writable,
)
from vllm_deepseek_ocr.documents.formats.writing import ReadFigure

_Label = doc.DocItemLabel
_DPI = 144
_ITEM_LISTS = ("texts", "pictures", "tables")


def docling_json(document: WholeDocument, info: DocumentInfo, read: ReadFigure) -> bytes:
    path = Path(writable(info.source))
    kind = mimetypes.types_map.get(path.suffix.lower(), "application/octet-stream")
    origin = doc.DocumentOrigin.model_validate(
        {"mimetype": kind, "binary_hash": info.sha256, "filename": path.name}
    )
    name = writable(document.title or path.stem)
    writer = _Writer(doc.DoclingDocument(name=name, origin=origin), read)
    for number, (width, height) in document.sizes.items():
        writer.document.add_page(number, doc.Size(width=width, height=height))
    items = [writer.add(element) for element in (*document.elements, *document.running)]
    for index, element in enumerate(document.elements):
        if element.captions_next is not None:
            owner = items[index + (1 if element.captions_next else -1)]
            cast(doc.FloatingItem, owner).captions.append(items[index].get_ref())
    (file := io.BytesIO()).writelines(writer.json_pieces())
    return file.getvalue()


class _Writer:
    def __init__(self, document: doc.DoclingDocument, read: ReadFigure) -> None:
        self.document, self._read = document, read
        # The lists that are open, each with its last item.
        self._lists: list[tuple[doc.ListGroup, doc.ListItem]] = []
        self._elements: dict[str, Element] = {}  # By the reference of each item made from one.

    def add(self, element: Element) -> doc.DocItem:
        if element.type in ("text", "list_item"):
            items = [self._paragraph(one) for one in paragraphs_of(element)]
        else:
            self._lists.clear()
            items = self._others(element)
        self._elements |= {item.self_ref: element for item in items}
        items = items or [self.document.add_text(_Label.TEXT, "")]
        for note in element.notes:
            bearers = (one for one in items if f"[^{note.label}]" in getattr(one, "orig", ""))
            self._add_note(note, next(bearers, items[-1]))
        return items[-1]

    def _add_note(self, note: Note, bearer: doc.DocItem) -> None:
        """Add a footnote as a child of the item that has its mark."""
        runs = runs_of(" ".join(note.element.text.split()))
        text = f"[^{note.label}]: {_text(runs)}"
        item = self.document.add_text(_Label.FOOTNOTE, text, parent=bearer)
        item.hyperlink = next(filter(None, map(_address, runs)), None)
        self._elements[item.self_ref] = note.element
        if isinstance(bearer, doc.FloatingItem):
            bearer.footnotes.append(item.get_ref())

    def json_pieces(self) -> Iterator[bytes]:
        """Yield the JSON of the document's `export_to_dict`, an item at a time."""
        outline = self.document.model_copy(update={name: [] for name in _ITEM_LISTS})
        for place, (name, value) in enumerate(outline.export_to_dict().items()):
            yield (b", " if place else b"{") + encoded(name) + b": "
            if name in _ITEM_LISTS:
                yield b"["
                for index, item in enumerate(getattr(self.document, name)):
                    yield b", " * bool(index) + encoded(self._exported(item))
                yield b"]"
            else:
                yield encoded(value)
        yield b"}\n"

    def _exported(self, item: doc.DocItem) -> dict[str, Any]:
        if element := self._elements.get(item.self_ref):
            places = _provenance(element, len(getattr(item, "text", "")))
            cells = {"data": _table(element)} if element.type == "table" else {}
            item = item.model_copy(update={"prov": places, **cells})
        return item.model_dump(mode="json", by_alias=True, exclude_none=True)

    def _others(self, element: Element) -> list[doc.DocItem]:
        document, text = self.document, writable(element.text)
        match element.type:
            case "figure":
                pictures = [document.add_picture(image=self._image(one)) for one in element.images]
                return [*pictures] or [document.add_picture()]
            case "table":
                return [document.add_table(doc.TableData())]
            case "formula":
                return [document.add_formula(text)]
            case "code":
                return [document.add_code(text)]
        runs = runs_of(" ".join(text.split()))
        if element.type == "heading" and element.level == 1:
            item = document.add_title(_text(runs))
        elif element.type == "heading":
            item = document.add_heading(_text(runs), level=(element.level or 2) - 1)
        else:
            label = _Label("text" if element.type == "line" else element.type)
            is_running = element.type.startswith("page_")
            layer = doc.ContentLayer.FURNITURE if is_running else doc.ContentLayer.BODY
            item = document.add_text(label, _text(runs), content_layer=layer)
        item.hyperlink = next(filter(None, map(_address, runs)), None)
        return [item]

    def _paragraph(self, paragraph: Paragraph) -> doc.DocItem:
        document, lists, marker = self.document, self._lists, paragraph.marker
        is_numbered, text = marker[:1].isdigit(), _text(paragraph.runs)
        del lists[paragraph.depth :]
        if not marker:
            item = document.add_text(_Label.TEXT, text, parent=lists[-1][1] if lists else None)
        else:
            group, last = lists.pop() if len(lists) == paragraph.depth else (None, None)
            if not (group and last and last.enumerated == is_numbered):
                group = document.add_list_group(parent=lists[-1][1] if lists else None)
            item = document.add_list_item(text, is_numbered, marker * is_numbered, parent=group)
            lists.append((group, item))
        if any(run.url for run in paragraph.runs):
            item.text = ""
            self._add_runs(paragraph.runs, item)
        return item

    def _add_runs(self, runs: Sequence[Run], parent: doc.NodeItem) -> None:
        """Add an item for each run, since only a whole item can be a link. Docling adds spaces."""
        group = self.document.add_inline_group(parent=parent)
        for run in (one for one in runs if one.text.strip()):
            label = _Label.FORMULA if run.is_formula else _Label.TEXT
            item = self.document.add_text(
                label, (_text([run]) if run.note else run.text).strip(), parent=group
            )
            item.formatting, item.hyperlink = _formatting(run), _address(run)

    def _image(self, path: str) -> doc.ImageRef:
        width, height = Image.open(io.BytesIO(self._read(path))).size
        size = doc.Size(width=width, height=height)
        return doc.ImageRef(mimetype="image/png", dpi=_DPI, size=size, uri=Path(path))


def _text(runs: Iterable[Run]) -> str:
    return "".join(f"[^{run.note}]" if run.note else plain([run]) for run in runs)


def _address(run: Run) -> AnyUrl | None:
    try:
        return AnyUrl(run.url) if run.url else None
    except ValidationError:
        return None


def _formatting(run: Run) -> doc.Formatting:
    script = (
        "super"
        if "sup" in run.styles and not run.note
        else "sub"
        if "sub" in run.styles
        else "baseline"
    )
    is_bold, is_italic = "b" in run.styles, "i" in run.styles
    return doc.Formatting(bold=is_bold, italic=is_italic, script=doc.Script(script))


def _provenance(element: Element, length: int) -> list[doc.ProvenanceItem]:
    starts = [min(place.start, length) for place in element.places]
    spans = pairwise([*starts, length])
    return [
        doc.ProvenanceItem(
            page_no=place.page, bbox=doc.BoundingBox(l=x, t=y, r=r, b=b), charspan=span
        )
        for place, span in zip(element.places, spans, strict=True)
        for x, y, r, b in place.boxes or [place.box]
    ]


def _table(element: Element) -> doc.TableData:
    rows = tables.from_html(element.text)
    placed, header_rows = tables.placed(rows), tables.header_rows(rows)
    cells = [
        doc.TableCell(
            text=_text(runs_of(cell.text)),
            row_span=cell.rows,
            col_span=cell.columns,
            start_row_offset_idx=row,
            end_row_offset_idx=row + cell.rows,
            start_col_offset_idx=column,
            end_col_offset_idx=column + cell.columns,
            column_header=row < header_rows,
        )
        for row, column, cell in placed
    ]
    columns = tables.column_count(placed)
    return doc.TableData(table_cells=cells, num_rows=len(rows), num_cols=columns)
