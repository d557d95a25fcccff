"""Escaping a text as inline Markdown that shows its characters, and never a tag, link or image.

The model's emphasis, code and formulas are kept, and formulas get dollar signs.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from vllm_deepseek_ocr.core.text.letters import UNSPACED
from vllm_deepseek_ocr.core.text.spans import CODE, LINK_START, LIST_MARKER, TAG, without_links
from vllm_deepseek_ocr.documents.formats.latex import split_at_formulas

_RUN = re.compile(r"\*++|~++|\n")
_TAGS = {"*": "i", "**": "b", "***": "bi", "~~": "s"}
_ADJOINING = re.compile(f"[{UNSPACED}\uac00-\ud7af]")  # Korean too has no space after emphasis.
_OPENING, _CLOSING = "([{\"'\u201c\u2018\u00ab\u300c\u300a\uff08\u00bf\u00a1", ")]}"
_SIGNS = f"<$#\u00a3\u00a5\u20ac\u00a7\u00b1{LINK_START}"  # Emphasis may start with these too.
_SIGNIFICANCE = re.compile(r"[pP] ?[<=>\u2264] ?[\d.]++(?!\*)")  # As in "*p < 0.05".
_NEW_PARAGRAPH = re.compile(rf"[ \t]*+(?:\n|{LIST_MARKER} )")
_WORD = re.compile(r"[^\W\d_]++")
_SPECIAL = re.compile(
    rf"(?P<tag>{TAG})|{CODE}"
    r"|(?P<escape>\\[$`*#>_])"
    r"|(?P<backslash>\\\\|\\(?=[!-/:-@\[-`{-~]|[^\S\n]*+$))"
    r"|(?P<run>\*++|~++|_++)"
    r"|(?P<mark>[$`]|<(?=[A-Za-z/!?]|[^\s<>@]++@)|(?<=\])[(:]|&(?=#?\w{1,32};))"
    r"|^(?P<indent>[ \t]*+)(?P<opening>[>#])",
    re.MULTILINE,
)
_ENTITIES = {"<": "&lt;", "(": "&#40;", "&": "&amp;"}
# In a text with a Windows path or a regular expression, backslashes are printed, and no escapes.
_OWN_BACKSLASH = re.compile(r"\\[^\W_]|\b[A-Za-z]:\\|\\\\|\\\*\.\w|(?<!\S)\.\.?\\")
_LOOSE_UNDERSCORES = re.compile(r"(?<!\w)_++|(?<!_)_++(?!\w)")
_FORMULA = "<"  # Takes a formula's place while the emphasis around it is looked for.


def escaped(text: str) -> str:
    parts = list(split_at_formulas(re.sub("\r\n?", "\n", text).strip()))
    writer = _Escaper(_FORMULA.join(prose for prose, _ in parts), has_formulas=len(parts) > 1)
    pieces, start = [], 0
    for prose, formula in parts:
        gap = " " * bool(start and formula)  # The dollar signs of two formulas must not touch.
        pieces += [writer.write(start, start + len(prose)) or gap, formula]
        start += len(prose) + len(_FORMULA)
    return "".join(pieces)


class _Escaper:
    def __init__(self, prose: str, has_formulas: bool) -> None:
        self._prose = prose
        self._has_escapes = not _OWN_BACKSLASH.search(prose)
        self._markup = _find_emphasis(_SPECIAL.sub(self._masked, prose))
        # A mark with no partner does nothing, and reads better as it is.
        counts = {"$": prose.count("$") + has_formulas, "~": prose.count("~")}
        counts["_"] = len(_LOOSE_UNDERSCORES.findall(prose))
        self._lone_marks = {mark for mark, count in counts.items() if count < 2}

    def _masked(self, found: re.Match[str]) -> str:
        is_closed = found.lastgroup == "code" or (found.lastgroup == "escape" and self._has_escapes)
        return '"' * len(found[0]) if is_closed else found[0]

    def write(self, start: int, end: int) -> str:
        pieces = []
        while found := _SPECIAL.search(self._prose, start, end):
            length, written = self._markup.get(found.start()) or self._written(found)
            pieces += [self._prose[start : found.start()], written]
            start = found.start() + length
        return "".join([*pieces, self._prose[start:end]])

    def _written(self, found: re.Match[str]) -> tuple[int, str]:
        """Return how many characters of the match are consumed, and the Markdown for them."""
        kind, text = found.lastgroup, found[0]
        if kind == "escape" and not self._has_escapes:
            return 1, "\\\\"
        if kind in ("tag", "escape") or text[0] in self._lone_marks or self._is_inert(found):
            return len(text), text
        if kind == "code":
            return len(text), _code(without_links(found[kind]))
        if kind == "opening":
            return len(text), f"{found['indent']}\\{found[kind]}"
        return len(text), _ENTITIES.get(text) or "".join(f"\\{mark}" for mark in text)

    def _is_inert(self, found: re.Match[str]) -> bool:
        """Whether a mark needs no escape where it stands, as in "a * b" and "snake_case"."""
        around = self._prose[found.start() - 1 : found.start()] or " "
        around += self._prose[found.end() : found.end() + 1] or " "
        mark = found[0][0]
        return (mark in "*_" and around.isspace()) or (mark == "_" and around.isalnum())


def _code(text: str) -> str:
    """Write inline code, as entities if some renderer could see a tag, link or formula in it."""
    if not re.search(r"<|\][(:]|\$", text):
        return f"`{text}`"
    entities = re.sub(r"[^\w ]|_", lambda mark: f"&#{ord(mark[0])};", text)
    return f"<code>{entities}</code>"


@dataclass(frozen=True)
class _Delimiter:
    """Asterisks or tildes in a row, with the characters on either side."""

    marks: str
    start: int
    before: str
    after: str

    @property
    def opens(self) -> bool:
        if _in_word(self.before) or self.before in f"{_CLOSING}\\/.^":
            return False
        if self.marks == "**":
            return not (self.after.isspace() or self.after in f"{_CLOSING},;:/\\")
        is_product = self.marks == "*" and self.before.isalnum()  # In a script without spaces.
        return not is_product and (self.after.isalnum() or self.after in _OPENING + _SIGNS)

    @property
    def closes(self) -> bool:
        is_free = not _in_word(self.after) or self.before == ":"
        return is_free and not self.before.isspace() and self.before not in "(\\/"


def _find_emphasis(text: str) -> dict[int, tuple[int, str]]:
    """Map the offset of each mark of emphasis to its length and to what is written for it.

    CommonMark's rules would take far more for emphasis, such as the stars of "2**8 and 2**16".
    """
    markup = {}
    for opening, closing in _pairs(text):
        marks, tags = opening.marks, _TAGS[opening.marks]
        written = marks, marks
        # Use tags where a renderer would show the marks: in "**Note:**this", or across lines.
        sides = (opening.before, opening.after), (closing.after, closing.before)
        if not all(_is_flanking(*s) for s in sides) or "\n" in text[opening.start : closing.start]:
            written = "".join(f"<{t}>" for t in tags), "".join(f"</{t}>" for t in tags[::-1])
        markup[opening.start] = len(marks), written[0]
        markup[closing.start] = len(marks), written[1]
    return markup


def _pairs(text: str) -> Iterator[tuple[_Delimiter, _Delimiter]]:
    """Yield opening and closing delimiters. Only bold may run over the lines of a paragraph."""
    padded = f" {text} "
    unclosed: list[_Delimiter] = []
    for found in _RUN.finditer(text):
        run = _Delimiter(found[0], found.start(), padded[found.start()], padded[found.end() + 1])
        if run.marks == "\n":
            is_paragraph = _NEW_PARAGRAPH.match(text, found.end())
            unclosed = [one for one in unclosed[-1:] if one.marks == "**" and not is_paragraph]
        elif unclosed and _closes(text, unclosed[-1], run):
            yield unclosed.pop(), run
        elif run.closes and "".join(one.marks for one in unclosed[-2:]) == run.marks:
            inner, outer = unclosed.pop(), unclosed.pop()
            yield inner, replace(run, marks=inner.marks)
            yield outer, replace(run, marks=outer.marks, start=run.start + len(inner.marks))
        elif run.opens and run.marks in _TAGS and not _SIGNIFICANCE.match(text, found.end()):
            unclosed.append(run)


def _closes(text: str, opening: _Delimiter, run: _Delimiter) -> bool:
    """Whether `run` closes `opening`. Bold may also end inside its first word: "**A**nswer"."""
    is_in_word = run.marks == "**" and _WORD.fullmatch(text, opening.start + 2, run.start)
    return opening.marks == run.marks and bool(run.closes or is_in_word)


def _in_word(character: str) -> bool:
    return character.isalnum() and not _ADJOINING.match(character)


def _is_flanking(outside: str, inside: str) -> bool:
    """Whether CommonMark accepts a delimiter between these characters."""
    return inside.isalnum() or not outside.isalnum()
