"""LaTeX as Word's equations."""

import re
from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element as MathML

from docx.oxml.ns import qn

from vllm_deepseek_ocr.documents.formats.latex import to_tree
from vllm_deepseek_ocr.documents.formats.runs import writable
from vllm_deepseek_ocr.documents.formats.word.nodes import node

# MathML's elements with a fixed number of children: their names in OMML, and their children's.
_FIXED = {
    "mfrac": ("f", ("num", "den")),
    "msub": ("sSub", ("e", "sub")),
    "msup": ("sSup", ("e", "sup")),
    "msubsup": ("sSubSup", ("e", "sub", "sup")),
    "munder": ("limLow", ("e", "lim")),
    "mover": ("limUpp", ("e", "lim")),
}
_ACCENTS = {
    "^": "\u0302",
    "~": "\u0303",
    "\xaf": "\u0305",
    "\u2015": "\u0305",
    "\u02d9": "\u0307",
    "\xa8": "\u0308",
    "\u02c7": "\u030c",
    "\u2192": "\u20d7",
}
_VARIANTS = {"normal": "p", "bold": "b", "bold-italic": "bi"}
_PAIRS = {"(": ")", "[": "]", "{": "}", "|": "|", "\u2016": "\u2016"}
# An equation's number at its end: a tag, or a number in brackets that a wide space sets off.
_NUMBER = re.compile(
    r"(?:\\tag\*? ?\{\(?(?P<tag>[\w. -]{1,12})\)?\}"
    r"|(?:\\q?quad|\\eqno|\\hfill)(?:\\q?quad|\\?\s){0,12}(?:\\(?:text|mathrm) ?\{ ?)?"
    r"(?:\\left)?\((?P<number>(?:[A-Z][.-]?)?\d[\d.-]{0,8}[a-z]?)(?:\\right)?\) ?\}?)\s*\Z"
)


def split_number(latex: str) -> tuple[str, str]:
    """Return a displayed formula without its number, and that number in brackets if it has one."""
    found = _NUMBER.search(latex)
    if not found or found[0].count("{") != found[0].count("}"):
        return latex, ""
    return latex[: found.start()], f"({found['tag'] or found['number']})"


def equation(latex: str, is_displayed: bool = False) -> Any:
    """Write a formula in Word's OMML, by way of MathML. LaTeX that fails is shown as text."""
    tree = to_tree(latex, is_displayed)
    try:
        parts = [_math_text(latex, "p")] if tree is None else _converted(tree)
    except RecursionError:
        parts = [_math_text(latex, "p")]
    return node("m:oMathPara", node("m:oMath", *parts)) if is_displayed else node("m:oMath", *parts)


def _converted(element: MathML) -> list[Any]:
    tag, children = element.tag, list(element)
    if tag in ("mi", "mn", "mo", "mtext"):
        text = element.text or ""
        is_upright = tag != "mi" or len(text) > 1
        return [_math_text(text, _VARIANTS.get(element.get("mathvariant", ""), "p" * is_upright))]
    if tag == "mspace":
        return [_math_text(" ", "p")]
    if tag == "mover" and len(children) == 2 and (accent := _ACCENTS.get(children[1].text or "")):
        return [node("m:acc", node("m:accPr", node("m:chr", val=accent)), _part("e", children[:1]))]
    if tag == "munderover" and len(children) == 3:
        low = node("m:limLow", _part("e", children[:1]), _part("lim", children[1:2]))
        return [node("m:limUpp", node("m:e", low), _part("lim", children[2:]))]
    if tag in _FIXED and len(children) == len(_FIXED[tag][1]):
        name, roles = _FIXED[tag]
        parts = [_part(role, [child]) for role, child in zip(roles, children, strict=True)]
        if element.get("linethickness") == "0":
            parts.insert(0, node("m:fPr", node("m:type", val="noBar")))
        return [node(f"m:{name}", *parts)]
    if tag == "msqrt":
        hidden = node("m:radPr", node("m:degHide", val=1))
        return [node("m:rad", hidden, node("m:deg"), _part("e", children))]
    if tag == "mroot":
        return [node("m:rad", _part("deg", children[1:]), _part("e", children[:1]))]
    if tag == "mtable" and (columns := max(map(len, children), default=0)):
        rows = ([_part("e", row[i : i + 1]) for i in range(columns)] for row in children)
        return [node("m:m", *(node("m:mr", *cells) for cells in rows))]
    return _bracketed(children) or _all(children)


def _bracketed(children: list[MathML]) -> list[Any]:
    """Convert a row in brackets that grow (\\left and \\right, or a matrix's), if it is one."""
    if len(children) < 2 or children[0].tag != "mo":
        return []
    opening, last = children[0].text or "", children[-1]
    is_matrix = opening in _PAIRS and children[1].tag == "mtable"
    if children[0].get("fence") != "true" and not is_matrix:
        return []
    is_partner = last.get("fence") == "true" or last.text == _PAIRS.get(opening)
    is_closed = last.tag == "mo" and is_partner
    closing = (last.text or "")[:1] if is_closed else ""
    ends = node("m:begChr", val=opening[:1]), node("m:endChr", val=closing)
    return [node("m:d", node("m:dPr", *ends), _part("e", children[1 : -1 if is_closed else None]))]


def _all(elements: Iterable[MathML]) -> list[Any]:
    return [part for element in elements for part in _converted(element)]


def _part(role: str, elements: Iterable[MathML]) -> Any:
    return node(f"m:{role}", *_all(elements))


def _math_text(text: str, style: str) -> Any:
    content = node("m:t")
    content.text = writable(text)
    content.set(qn("xml:space"), "preserve")
    return node("m:r", *[node("m:rPr", node("m:sty", val=style))] * bool(style), content)
