"""Guesses at what a model will write for a page, from the page's text and its layout.

The guesses have the same letters. They differ in where blocks and cells begin, and in punctuation.
"""

import re
import unicodedata
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace

from vllm_deepseek_ocr.core.drafts import DraftBlock

GUESSES = 4
# The placeholder for a coordinate that is unknown, or likely to repeat that of the box before.
ANY_NUMBER = "0"
_NO_BOX = (0, 0, 0, 0)
_SAME_EDGE = 2  # Boxes whose edges differ by no more than this are flush.
_MOST_CHARACTERS = 40_000  # More than the drafter has room for.


@dataclass(frozen=True)
class Style:
    """How a model marks up a page. A block's template has {text}, and may have {box}."""

    blocks: Mapping[str, str] = field(
        default_factory=lambda: {
            "text": "{text}\n\n",
            "heading": "## {text}\n\n",
            "table": "{text}\n",
        }
    )
    row: str = "| {} |\n"
    between_cells: str = " | "
    within_cell: str = " "  # Between the paragraphs of a cell.
    ampersand_in_cell: str = "&"
    formula: str | None = None
    spaces_hyphens: bool = False

    def block(self, kind: str, text: str, box: Sequence[int] = _NO_BOX) -> str:
        return self.blocks.get(kind, self.blocks["text"]).format(text=text, box=list(box))

    def table_row(self, cells: Sequence[str]) -> str:
        text = self.between_cells.join(cells).replace("&", self.ampersand_in_cell)
        return self.row.format(text.replace("\n", self.within_cell))


def _grounded_block(label: str, text: str) -> str:
    return f"<|ref|>{label}<|/ref|><|det|>[{{box}}]<|/det|>\n{text}\n\n"


def _doctags_block(tag: str) -> str:
    return f"<{tag}>{'<loc_0>' * 4}{{text}}</{tag}>\n"


_DEEPSEEK = Style(formula="\\({}\\)", spaces_hyphens=True)
_GROUNDED = replace(
    _DEEPSEEK,
    blocks={
        "text": _grounded_block("text", "{text}  "),
        "heading": _grounded_block("sub_title", "## {text}  "),
        "caption": _grounded_block("image_caption", "<center>{text} </center>  "),
        "table": _grounded_block("table", "<table>{text}</table>"),
    },
    row="<tr><td>{}</td></tr>",
    between_cells="</td><td>",
    within_cell="<br/>",
    ampersand_in_cell="&amp;",
)
_DOCTAGS = Style(
    {
        "text": _doctags_block("text"),
        "heading": _doctags_block("section_header_level_1"),
        "caption": _doctags_block("caption"),
        "table": _doctags_block("otsl"),
    },
    "<fcel>{}<nl>",
    "<fcel>",
)


def choose_style(vocabulary: Container[str], is_grounded: bool) -> Style:
    if "<|ref|>" in vocabulary:
        return _GROUNDED if is_grounded else _DEEPSEEK
    return _DOCTAGS if "<fcel>" in vocabulary else Style()


_ASCII_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2212", "''\"\"--")
_GREEK = re.compile("[\u0391-\u03a9\u03b1-\u03c9]")
_LONE_SYMBOL = re.compile(r"(?<![^\s(])(?:[b-zB-HJ-Z]|\\[A-Za-z]+ )(?=[\s,])")
_NUMBER = re.compile(r"[-+(\u2014$]*[\d.,]*\d[\w%)]{0,2}|[-\u2014]")


def guesses(text: str, blocks: Sequence[DraftBlock], style: Style) -> list[str]:
    """Return four guesses: the likeliest, that with spaced hyphens, a block per line, one block."""
    lines = _as_written(text[:_MOST_CHARACTERS], style).splitlines()
    lines = [" ".join(line.split()) for line in lines if line.strip()]
    likely = _as_written(_from_layout(blocks, style), style) or _from_lines(lines, style)
    whole = [
        likely,
        re.sub(r"(?<=\w)-(?=\w)", "- ", likely) if style.spaces_hyphens else "",
        "".join(style.block("text", line) for line in lines),
        " ".join(lines),
    ]
    return [guess[:_MOST_CHARACTERS] for guess in whole]


def _as_written(text: str, style: Style) -> str:
    """Spell ligatures, punctuation and Greek letters as the model does."""
    text = unicodedata.normalize("NFKC", text)[:_MOST_CHARACTERS].translate(_ASCII_PUNCTUATION)
    return _GREEK.sub(_latex_name, text) if style.formula else text


def _from_layout(blocks: Sequence[DraftBlock], style: Style) -> str:
    pieces, before = [], _NO_BOX
    for kind, box, rows in blocks:
        if kind == "table":
            text = "".join(map(style.table_row, rows))
        else:
            text = _as_written(" ".join(cell for row in rows for cell in row), style)
            text = _with_formulas(text, style.formula)
        edges = [0 if abs(a - b) <= _SAME_EDGE else b for a, b in zip(before, box, strict=True)]
        pieces.append(style.block(kind, text, edges))
        before = box
    return "".join(pieces)


def _latex_name(letter: re.Match[str]) -> str:
    name = unicodedata.name(letter[0], "").rpartition(" ")[2].replace("LAMDA", "LAMBDA")
    return f"\\{name.capitalize() if letter[0].isupper() else name.lower()} "


def _from_lines(lines: list[str], style: Style) -> str:
    """Mark up the lines as rows, headings and paragraphs. A short line ends a paragraph."""
    pieces: list[str] = []
    paragraph: list[str] = []
    for index, line in enumerate(lines):
        near = sorted(map(len, lines[max(0, index - 5) : index + 6]))
        share = len(line) / near[len(near) * 3 // 4]
        following = lines[index + 1] if index + 1 < len(lines) else "."
        cells = _cells(line)
        if cells and not paragraph:
            pieces.append(style.table_row(cells))
            continue
        paragraph.append(line)
        is_sentence = line.endswith((".", ":", "?", "!"))
        goes_on = following[0].islower() and following[1:2] != ")"
        if not goes_on and (share < (0.9 if is_sentence else 0.75) or index + 1 == len(lines)):
            is_heading = len(paragraph) == 1 and not is_sentence
            text = _with_formulas(" ".join(paragraph), style.formula)
            pieces.append(style.block("heading" if is_heading else "text", text))
            paragraph = []
    return "".join(pieces)


def _with_formulas(text: str, template: str | None) -> str:
    if template is None:
        return text
    return " ".join(_LONE_SYMBOL.sub(lambda found: template.format(found[0].strip()), text).split())


def _cells(line: str) -> list[str]:
    """Return a line's cells if it looks like a table row, ending in two numbers or more."""
    words = line.replace("$ ", "$").split()
    first = len(words)
    while first and _NUMBER.fullmatch(words[first - 1]):
        first -= 1
    if len(words) - first < 2:
        return []
    return [" ".join(words[:first]), *words[first:]] if first else words
