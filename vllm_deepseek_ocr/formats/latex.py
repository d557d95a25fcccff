"""Finding the formulas in a text, and writing them so that they only ever draw."""

import re
from collections.abc import Iterator

CODE = r"(?<![`\w])`(?P<code>[^`\s](?:[^`\n]*+(?<!\s))?)`(?![`\w])"
# Each alternative stops at the next opening mark of its kind, which keeps the search linear.
_FORMULA = re.compile(
    rf"\\[\\$]|{CODE}"
    r"|\\\((?P<inline>(?:[^\\]|\\[^()])++)\\\)"
    r"|\\\[(?P<display>(?:[^\\]|\\[^\[\]])++)\\\]"
    r"|\$\$(?P<dollars>[^$]++)\$\$"
    r"|(?<![A-Za-z0-9])\$(?=\S)(?!\d[\d.,]*+ \(?[A-Za-z]{2})(?P<dollar>[^$\n]++)"
    r"(?<![\s\\])\$(?!\d)"
)
# What stands between two currency signs, and no formula does.
_BROKEN_OFF = re.compile(r"\A[)\],.;:/?]|(?<![\^_\\])[(\[/,:;=+\-\u2013]\Z")
_PROSE = re.compile(r"\b[^\W\d_]{2,}+[,.]? [^\W\d_]{2}| [^\W\d_]{2,}+ |[\u3040-\u9fff]")
_MATHS = re.compile(r"[\\^_=<>]")
# KaTeX and MathJax make links, pictures, styles and macros of these.
_LIVE_COMMAND = re.compile(
    r"\\\\|\\(href|url|includegraphics|html[A-Z]\w*|class|cssId|style|data|require|unicode"
    r"|mmlToken|[gex]?def|(?:future)?let|(?:re)?new(?:command|environment)|providecommand)"
    r"(?![A-Za-z])"
)
# In LaTeX a space changes nothing, and a renderer without formulas then sees no tag, link or fence.
_LIVE_MARK = re.compile(r"(?<=<)(?=\S)|(?<=\])(?=[(:])|(?<=`)(?=`)|(?<=~)(?=~)")


def split_at_formulas(text: str) -> Iterator[tuple[str, str]]:
    """Each stretch of prose, and the formula after it with dollar signs. The last has none."""
    start = position = 0
    while found := _FORMULA.search(text, position):
        kind, position = found.lastgroup, found.end()
        if kind in ("dollar", "dollars") and not _is_formula(found[kind]):
            position = found.start(kind)
        elif kind and kind != "code":
            dollars = "$$" if kind in ("display", "dollars") else "$"
            yield text[start : found.start()], f"{dollars}{harmless(found[kind]) or '{}'}{dollars}"
            start = position
    yield text[start:], ""


def _is_formula(content: str) -> bool:
    is_prose = _PROSE.search(content) and not _MATHS.search(content)
    return bool(content.strip()) and not (is_prose or _BROKEN_OFF.search(content))


def harmless(latex: str) -> str:
    """On one line, where a percent sign would hide all the rest."""
    latex = re.sub(r"\\.|([$%])", lambda mark: "\\" * bool(mark[1]) + mark[0], latex)
    latex = " ".join(without_live_commands(latex).split())
    return _LIVE_MARK.sub(" ", latex + "{}" * latex.endswith(("<", "\\")))


def without_live_commands(latex: str) -> str:
    """Each becomes its name in words."""
    return _LIVE_COMMAND.sub(lambda found: rf"\text{{{found[1]}}}" if found[1] else found[0], latex)
