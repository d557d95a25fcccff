"""Formulas as Word's own equations: MathML, written again as OMML."""

from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element

from docx.oxml.ns import qn

from vllm_deepseek_ocr.documents.formats.mathml import to_tree
from vllm_deepseek_ocr.documents.formats.runs import writable
from vllm_deepseek_ocr.documents.formats.word.xml import node

# For MathML's elements with a fixed number of children: OMML's, and what each child is there.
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


def equation(latex: str, is_displayed: bool = False) -> Any:
    """LaTeX that cannot be converted is shown as it is."""
    tree = to_tree(latex, is_displayed)
    try:
        parts = [_text(latex, "p")] if tree is None else _converted(tree)
    except RecursionError:
        parts = [_text(latex, "p")]
    return node("m:oMathPara", node("m:oMath", *parts)) if is_displayed else node("m:oMath", *parts)


def _converted(element: Element) -> list[Any]:
    tag, children = element.tag, list(element)
    if tag in ("mi", "mn", "mo", "mtext"):
        text = element.text or ""
        is_upright = tag != "mi" or len(text) > 1
        return [_text(text, _VARIANTS.get(element.get("mathvariant", ""), "p" * is_upright))]
    if tag == "mspace":
        return [_text(" ", "p")]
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


def _bracketed(children: list[Element]) -> list[Any]:
    """With brackets that grow: those of \\left and \\right, and those around a matrix."""
    if len(children) < 2 or children[0].tag != "mo":
        return []
    opening, last = children[0].text or "", children[-1]
    if children[0].get("fence") != "true" and not (
        opening in _PAIRS and children[1].tag == "mtable"
    ):
        return []
    is_closed = last.tag == "mo" and (
        last.get("fence") == "true" or last.text == _PAIRS.get(opening)
    )
    ends = (
        node("m:begChr", val=opening[:1]),
        node("m:endChr", val=(last.text or "")[: int(is_closed)]),
    )
    return [node("m:d", node("m:dPr", *ends), _part("e", children[1 : -1 if is_closed else None]))]


def _all(elements: Iterable[Element]) -> list[Any]:
    return [part for element in elements for part in _converted(element)]


def _part(role: str, elements: Iterable[Element]) -> Any:
    return node(f"m:{role}", *_all(elements))


def _text(text: str, style: str) -> Any:
    content = node("m:t")
    content.text = writable(text)
    content.set(qn("xml:space"), "preserve")
    return node("m:r", *[node("m:rPr", node("m:sty", val=style))] * bool(style), content)
