"""A model's LaTeX as MathML."""

from contextlib import suppress
from xml.etree import ElementTree

from latex2mathml.converter import convert

_LONGEST = 4000


def to_mathml(latex: str, is_displayed: bool = False) -> str | None:
    """None if it cannot be converted."""
    with suppress(
        Exception
    ):  # A model's LaTeX may be anything, and the converter raises all kinds.
        if len(latex) <= _LONGEST:
            return convert(_in_known_terms(latex), display="block" if is_displayed else "inline")
    return None


def _in_known_terms(latex: str) -> str:
    """The converter lacks these two environments, which models often write."""
    latex = latex.replace("{aligned}", "{align*}").replace(r"\end{gathered}", r"\end{array}")
    return latex.replace(r"\begin{gathered}", r"\begin{array}{c}")


def to_tree(latex: str, is_displayed: bool = False) -> ElementTree.Element | None:
    """With tags that have no namespace."""
    if not (mathml := to_mathml(latex, is_displayed)):
        return None
    for sign, entity in ((">&<", ">&amp;<"), ("><<", ">&lt;<")):  # The converter leaves these bare.
        mathml = mathml.replace(sign, entity)
    try:
        root = ElementTree.fromstring(mathml)
    except (ElementTree.ParseError, UnicodeError):
        return None
    for node in root.iter():
        node.tag = node.tag.rpartition("}")[2]
    return root
