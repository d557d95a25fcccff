"""A cell's markup and formulas as plain text, in which a raised digit stays apart from a number."""

import re
import unicodedata
from collections.abc import Iterable
from xml.etree.ElementTree import Element as Node

from vllm_deepseek_ocr.documents.formats.latex import to_tree
from vllm_deepseek_ocr.documents.formats.runs import Run, runs_of, writable

_WITHOUT_MARKUP = re.compile(r"[\w ,.%()+-]*")  # Most cells are so, and parsing is slow.
_RAISED_ANYWAY = "*†‡§¶\u2032\u2033"
_STYLED = re.compile("[\U0001d400-\U0001d7ff]+")  # Bold or italic letters and digits.
_TOKENS, _GROUPS = ("mi", "mn", "mo", "mtext"), ("math", "mrow", "mstyle")


def _small_letters(kind: str) -> dict[str, str]:
    """Map characters to their raised or lowered forms in Unicode."""
    codes = [
        *range(0xB2, 0xBA),
        *range(0x2B0, 0x2E4),
        *range(0x1D2C, 0x1DBF),
        *range(0x2070, 0x209D),
    ]
    forms = [one for one in map(chr, codes) if unicodedata.decomposition(one).startswith(kind)]
    letters = {unicodedata.normalize("NFKC", one): one for one in forms}
    return letters | {"-": letters["\u2212"], ",": ",", " ": " "}


_SMALL = {
    "sup": _small_letters("<super>") | {one: one for one in _RAISED_ANYWAY} | {"\u2218": "°"},
    "sub": _small_letters("<sub>"),
}


def cell_runs(text: str) -> list[Run]:
    return [Run(text)] if _WITHOUT_MARKUP.fullmatch(text) else runs_of(text)


def as_text(runs: Iterable[Run]) -> str:
    return "".join(map(_run_text, runs)).strip()


def _run_text(run: Run) -> str:
    text = _formula_text(run.text) if run.is_formula else run.text
    for style in sorted(run.styles & _SMALL.keys()):
        text = _small(text, style)
    return f"~~{text}~~" if "s" in run.styles else text


def _small(text: str, style: str) -> str:
    if all(letter in _SMALL[style] for letter in text):
        return "".join(_SMALL[style][letter] for letter in text)
    return ("^" if style == "sup" else "_") + (text if len(text) == 1 else f"({text})")


def _formula_text(latex: str) -> str:
    """Write a formula that fits on one line in Unicode, and leave any other as LaTeX."""
    tree = to_tree(latex)
    text = None if tree is None else _node_text(tree)
    return writable(text) if text and "\\" not in text else f"${latex}$"


def _node_text(node: Node) -> str | None:
    if node.tag in _TOKENS:
        text = _STYLED.sub(lambda found: unicodedata.normalize("NFKC", found[0]), node.text or "")
        return text.replace("\u2217", "*").replace("\xa0", " ")
    if node.tag == "mspace":
        return " "
    parts = [part for child in node if (part := _node_text(child)) is not None]
    if len(parts) < len(node):
        return None
    if node.tag in ("msup", "msub") and len(parts) == 2:
        return parts[0] + _small(parts[1], node.tag[1:])
    return "".join(parts) if node.tag in _GROUPS else None
