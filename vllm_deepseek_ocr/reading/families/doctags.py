"""Parsing DocTags into blocks, with docling-core's vocabulary and its table parser.

The library's loader of whole pages is not used, because it drops unclosed elements, text outside
any element, and page text that looks like a tag.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from docling_core.types.doc.tokens import DocumentToken
from docling_core.types.doc.utils import parse_otsl_table_content

from vllm_deepseek_ocr.core.geometry import Size, pixel_boxes
from vllm_deepseek_ocr.core.schema import Block, BlockType
from vllm_deepseek_ocr.core.text import tables

_SCALE = 500  # Coordinates run from 0 to this.
_TYPES: dict[str, BlockType] = {
    **dict.fromkeys(["title", *(f"section_header_level_{n}" for n in range(7))], "heading"),
    **dict.fromkeys(["text", "paragraph", "reference", "handwritten_text", "smiles"], "text"),
    **dict.fromkeys(["checkbox_selected", "checkbox_unselected", "document_index"], "text"),
    **dict.fromkeys(["inline", "form", "key_value_region"], "text"),
    **dict.fromkeys(["picture", "chart"], "figure"),
    "otsl": "table",
    "list_item": "list_item",
    "caption": "caption",
    "footnote": "footnote",
    "formula": "formula",
    "code": "code",
    "page_header": "page_header",
    "page_footer": "page_footer",
}
_PROSE = ("text", "list_item", "code", "footnote")
_CELLS = {"fcel", "ched", "rhed", "srow"}
_OTSL = _CELLS | {"ecel", "lcel", "ucel", "xcel", "nl"}
_CHECKBOXES = {"checkbox_selected": "☑ ", "checkbox_unselected": "☐ "}
_INLINE_MARKS = {"formula": ("\\(", "\\) "), "code": ("`", "` ")}
_VOCABULARY = set(DocumentToken.get_special_tokens())
_OTHER_TAG = re.compile(
    r"</?(?:loc|key|value|link|section_header_level)_\d{1,6}>|<\|end_of_text\|>"
)
_TAG_LIKE = re.compile(r"(<[\w/|+#]{1,40}>)")
_CUT_TAG = re.compile(r"<[\w/]{1,30}\Z")


@dataclass
class _Element:
    name: str | None
    place: list[float] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    cells: list[tuple[str, list[str]]] = field(default_factory=list)


def parse(raw: str, size: Size) -> list[Block]:
    raw = raw.removeprefix("\ufeff").replace("\r\n", "\n")
    if (cut := _CUT_TAG.search(raw)) and any(tag.startswith(cut[0]) for tag in _VOCABULARY):
        raw = raw[: cut.start()]
    return [block for element in _elements(raw) for block in _blocks(element, size)]


def _elements(raw: str) -> list[_Element]:
    """List the elements. A nested one, such as a figure's caption, follows its parent."""
    elements = [element := _Element(None)]
    table = None
    for piece, following in pairwise([*filter(None, _TAG_LIKE.split(raw)), ""]):
        is_tag = piece in _VOCABULARY or bool(_OTHER_TAG.fullmatch(piece))
        name, closes = piece.strip("</>"), piece.startswith("</")
        # A paragraph may mention <title>. A real element would be followed by its box.
        is_in_prose = element.name in _PROSE and element.text and not table
        if is_in_prose and name.isalpha() and not closes and not following.startswith("<loc_"):
            is_tag = name in _OTSL and is_tag
        if not is_tag:
            (element.cells[-1][1] if element.cells else element.text).append(piece)
        elif name.startswith("loc_"):
            element.place.append(float(name[4:]))
        elif name in _OTSL:
            if table and not table.cells and element is not table:  # Its caption came first.
                table.name, place = None, table.place
                element = table = _Element("otsl", place)
                elements.append(element)
            element.cells.append((name, []))
        elif element.name == "inline" and name in ("text", "formula", "code"):
            element.text.append(_INLINE_MARKS.get(name, ("", " "))[closes])
        elif name in _TYPES or name.startswith(("key_", "value_")):
            elements.append(element := _Element(None if closes else name))
            if name not in ("caption", "footnote"):
                table = element if element.name == "otsl" else None
    return elements


def _blocks(element: _Element, size: Size) -> Iterator[Block]:
    name, boxes = element.name, pixel_boxes(element.place[:4], _SCALE, size)
    kind = _TYPES.get(name or "", "text")
    text = _CHECKBOXES.get(name or "", "") + "".join(element.text).strip()
    if kind == "figure":
        yield Block(kind, boxes, label=name)
    if text:
        kind_of_text = "text" if kind in ("figure", "table") else kind
        level = min(6, int(name[-1]) + 1) if name and name[-1].isdigit() else 1
        yield Block(kind_of_text, boxes, text, name, level if kind == "heading" else None)
    if element.cells or (kind == "table" and not text):
        yield Block("table", boxes, tables.to_html(tables.bounded(_table(element.cells))), name)


def _table(tokens: list[tuple[str, list[str]]]) -> tables.Table:
    rows: list[list[tuple[str, str]]] = [[]]
    for name, pieces in tokens:
        text = "".join(pieces).strip()
        if name == "nl":
            rows.append([])
        if text:
            rows[-1].append((name if name in _CELLS else "fcel", text))
        elif name != "nl":
            rows[-1].append(("ecel" if name in _CELLS else name, ""))
    rows = [row for row in rows if row]
    if len(rows) > 1 and len(rows[-1]) < len(rows[0]):  # The output was cut off.
        rows[-1] += [("ecel", "")] * (len(rows[0]) - len(rows[-1]))
    if len(set(map(len, rows))) > 1:  # Spans mean nothing here, and docling-core may raise.
        return [[tables.Cell(text) for _, text in row] for row in rows]
    # Only the structure is passed, since docling-core would take a cell's "<b" for a tag.
    otsl = "<nl>".join("".join(f"<{n}>{'x' * bool(text)}" for n, text in row) for row in rows)
    table: tables.Table = [[] for _ in rows]
    for cell in parse_otsl_table_content(f"{otsl}<nl>").table_cells:
        y, x = cell.start_row_offset_idx, cell.start_col_offset_idx
        name, text = rows[y][x]
        table[y].append(tables.Cell(text, cell.row_span, cell.col_span, name == "ched"))
    return table
