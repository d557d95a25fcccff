"""A model's LaTeX, made safe to render in Markdown, or converted to MathML."""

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
_LONGEST = 4000  # Characters. A longer formula is not converted.


def split_at_formulas(text: str) -> Iterator[tuple[str, str]]:
    """Yield each stretch of prose, with the formula after it in dollar signs, if there is one."""
    position = 0
    for start, end, latex, is_displayed in find_formulas(text):
        dollars = "$$" if is_displayed else "$"
        yield text[position:start], f"{dollars}{harmless(latex) or '{}'}{dollars}"
        position = end
    yield text[position:], ""


def harmless(latex: str) -> str:
    """Put a formula on one line, with nothing that could end it, comment it out or act."""
    latex = re.sub(r"\\.|([$%])", lambda mark: "\\" * bool(mark[1]) + mark[0], latex)
    latex = " ".join(without_live_commands(latex).split())
    return _LIVE_MARK.sub(" ", latex + "{}" * latex.endswith(("<", "\\")))


def without_live_commands(latex: str) -> str:
    """Replace each command that does more than draw with its name as text."""
    return _LIVE_COMMAND.sub(lambda found: rf"\text{{{found[1]}}}" if found[1] else found[0], latex)


def to_mathml(latex: str, is_displayed: bool = False) -> str | None:
    """Convert a formula to MathML, or return None if that fails."""
    from latex2mathml.converter import convert  # Slow to import, and Markdown does not need it.

    with suppress(Exception):  # The converter raises all kinds of errors on faulty LaTeX.
        if len(latex) <= _LONGEST:
            display = "block" if is_displayed else "inline"
            return convert(_with_known_environments(latex), display=display)
    return None


def _with_known_environments(latex: str) -> str:
    """Replace two environments that models often write and the converter lacks."""
    latex = latex.replace("{aligned}", "{align*}").replace(r"\end{gathered}", r"\end{array}")
    return latex.replace(r"\begin{gathered}", r"\begin{array}{c}")


def to_tree(latex: str, is_displayed: bool = False) -> ElementTree.Element | None:
    """Convert a formula to a tree of MathML, whose tags have no namespace."""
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
