"""Writing formulas so that they only ever draw."""

import re
from collections.abc import Iterator
from contextlib import suppress
from xml.etree import ElementTree

from vllm_deepseek_ocr.core.text.spans import find_formulas

# KaTeX and MathJax make links, pictures, styles and macros of these.
_LIVE_COMMAND = re.compile(
    r"\\\\|\\(href|url|includegraphics|html[A-Z]\w*|class|cssId|style|data|require|unicode"
    r"|mmlToken|[gex]?def|(?:future)?let|(?:re)?new(?:command|environment)|providecommand)"
    r"(?![A-Za-z])"
)
# In LaTeX a space changes nothing, and a renderer without formulas then sees no tag, link or fence.
_LIVE_MARK = re.compile(r"(?<=<)(?=\S)|(?<=\])(?=[(:])|(?<=`)(?=`)|(?<=~)(?=~)")
_LONGEST = 4000


def split_at_formulas(text: str) -> Iterator[tuple[str, str]]:
    """Each stretch of prose, and the formula after it with dollar signs. The last has none."""
    position = 0
    for start, end, latex, is_displayed in find_formulas(text):
        dollars = "$$" if is_displayed else "$"
        yield text[position:start], f"{dollars}{harmless(latex) or '{}'}{dollars}"
        position = end
    yield text[position:], ""


def harmless(latex: str) -> str:
    """On one line, where a percent sign would hide all the rest."""
    latex = re.sub(r"\\.|([$%])", lambda mark: "\\" * bool(mark[1]) + mark[0], latex)
    latex = " ".join(without_live_commands(latex).split())
    return _LIVE_MARK.sub(" ", latex + "{}" * latex.endswith(("<", "\\")))


def without_live_commands(latex: str) -> str:
    """Each becomes its name in words."""
    return _LIVE_COMMAND.sub(lambda found: rf"\text{{{found[1]}}}" if found[1] else found[0], latex)


def to_mathml(latex: str, is_displayed: bool = False) -> str | None:
    """None if it cannot be converted."""
    from latex2mathml.converter import convert  # Slow to import, and Markdown does not need it.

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
