"""Finding the formulas in a text, and writing them so that they only ever draw."""

import re
from collections.abc import Iterator

CODE = r"(?<![`\w])`(?P<code>[^`\s](?:[^`\n]*+(?<!\s))?)`(?![`\w])"
# An amount before a word that is no product of variables, or before another such as "US$ 10".
_PRICE = r"\d[\d.,]*+ (?![a-z]{2,3}(?:[$^]| [+=] ))\(?[A-Za-z]{2}|\d[^$\n]*+(?<=[A-Z])\$ \d"
# Each alternative stops at the next opening mark of its kind, which keeps the search linear.
_FORMULA = re.compile(
    rf"\\[\\$]|{CODE}"
    r"|\\\((?P<inline>(?:[^\\]|\\[^()])++)\\\)"
    r"|\\\[(?P<display>(?:[^\\]|\\[^\[\]])++)\\\]"
    r"|\$\$(?P<dollars>[^$]++)\$\$"
    rf"|(?<![A-Za-z0-9])\$(?=\S)(?!{_PRICE})(?P<dollar>[^$\n]++)"
    r"(?<![\s\\])\$(?!\d)"
)
# What stands between two currency signs, and no formula does.
_BROKEN_OFF = re.compile(r"\A[)\],.;:/?]|(?<![\^_\\])[(\[/,:;=+\-\u2013]\Z")
_CLAUSE = re.compile(r"(?=.*(?:(?<![\w:.\\])\\[A-Za-z]|\^)).*[,;:]")  # As in "$\alpha,$".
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
    is_broken_off = _BROKEN_OFF.search(content) and not _CLAUSE.fullmatch(content)
    return bool(content.strip()) and not (is_prose or is_broken_off)


def harmless(latex: str) -> str:
    """On one line, where a percent sign would hide all the rest."""
    latex = re.sub(r"\\.|([$%])", lambda mark: "\\" * bool(mark[1]) + mark[0], latex)
    latex = " ".join(without_live_commands(latex).split())
    return _LIVE_MARK.sub(" ", latex + "{}" * latex.endswith(("<", "\\")))


def without_live_commands(latex: str) -> str:
    """Each becomes its name in words."""
    return _LIVE_COMMAND.sub(lambda found: rf"\text{{{found[1]}}}" if found[1] else found[0], latex)
