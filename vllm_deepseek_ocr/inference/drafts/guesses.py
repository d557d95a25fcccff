"""Guesses at what a model will write for a page, from the page's text.

Every guess has the same letters in the same order. They differ in where blocks and cells begin,
and in punctuation.
"""

import re
import unicodedata
from collections.abc import Container
from dataclasses import dataclass, replace

GUESSES = 4
# The placeholder for each coordinate of a box.
ANY_NUMBER = "0"
_MOST_CHARACTERS = 40_000  # More than the drafter has room for.


@dataclass(frozen=True)
class Style:
    """How a model marks up a page. Each template has one {}."""

    paragraph: str = "{}\n\n"
    heading: str = "## {}\n\n"
    row: str = "| {} |\n"
    between_cells: str = " | "
    formula: str | None = None
    spaces_hyphens: bool = False


def _grounded_block(label: str, text: str) -> str:
    return f"<|ref|>{label}<|/ref|><|det|>[[0, 0, 0, 0]]<|/det|>\n{text}"


def _doctags_block(tag: str) -> str:
    return f"<{tag}>{'<loc_0>' * 4}{{}}</{tag}>\n"


_DEEPSEEK = Style(formula="\\({}\\)", spaces_hyphens=True)
_GROUNDED = replace(
    _DEEPSEEK,
    paragraph=_grounded_block("text", "{}  \n\n"),
    heading=_grounded_block("sub_title", "## {}  \n\n"),
    row="<tr><td>{}</td></tr>",
    between_cells="</td><td>",
)
_DOCTAGS = Style(
    _doctags_block("text"), _doctags_block("section_header_level_1"), "<fcel>{}<nl>", "<fcel>"
)


def choose_style(vocabulary: Container[str], is_grounded: bool) -> Style:
    if "<|ref|>" in vocabulary:
        return _GROUNDED if is_grounded else _DEEPSEEK
    return _DOCTAGS if "<fcel>" in vocabulary else Style()


_ASCII_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2212", "''\"\"--")
_GREEK = re.compile("[\u0391-\u03a9\u03b1-\u03c9]")
_LONE_SYMBOL = re.compile(r"(?<![^\s(])(?:[b-zB-HJ-Z]|\\[A-Za-z]+ )(?=[\s,])")
_NUMBER = re.compile(r"[-+(\u2014$]*[\d.,]*\d[\w%)]{0,2}|[-\u2014]")


def guesses(text: str, style: Style) -> list[str]:
    """Return four guesses: the likeliest, that with spaced hyphens, a block per line, one block."""
    text = unicodedata.normalize("NFKC", text)[:_MOST_CHARACTERS].translate(_ASCII_PUNCTUATION)
    if style.formula:
        text = _GREEK.sub(_latex_name, text)
    lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
    likely = _likeliest_guess(lines, style)
    whole = [
        likely,
        re.sub(r"(?<=\w)-(?=\w)", "- ", likely) if style.spaces_hyphens else "",
        "".join(style.paragraph.format(line) for line in lines),
        " ".join(lines),
    ]
    return [guess[:_MOST_CHARACTERS] for guess in whole]


def _latex_name(letter: re.Match[str]) -> str:
    name = unicodedata.name(letter[0], "").rpartition(" ")[2].replace("LAMDA", "LAMBDA")
    return f"\\{name.capitalize() if letter[0].isupper() else name.lower()} "


def _likeliest_guess(lines: list[str], style: Style) -> str:
    """Mark up the lines as rows, headings and paragraphs. A short line ends a paragraph."""
    pieces: list[str] = []
    paragraph: list[str] = []
    for index, line in enumerate(lines):
        near = sorted(map(len, lines[max(0, index - 5) : index + 6]))
        share = len(line) / near[len(near) * 3 // 4]
        following = lines[index + 1] if index + 1 < len(lines) else "."
        cells = _cells(line)
        if cells and not paragraph:
            pieces.append(style.row.format(style.between_cells.join(cells)))
            continue
        paragraph.append(line)
        is_sentence = line.endswith((".", ":", "?", "!"))
        goes_on = following[0].islower() and following[1:2] != ")"
        if not goes_on and (share < (0.9 if is_sentence else 0.75) or index + 1 == len(lines)):
            is_heading = len(paragraph) == 1 and not is_sentence
            template = style.heading if is_heading else style.paragraph
            pieces.append(template.format(_with_formulas(" ".join(paragraph), style.formula)))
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
