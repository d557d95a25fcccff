"""Which asterisks and tildes are a model's markup, and which are the page's own characters.

CommonMark takes far more for markup: the stars of "2**8 and 2**16", or of "*.log, *.txt".
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_RUN = re.compile(r"\*++|~++|\n")
_TAGS = {"*": "i", "**": "b", "***": "bi", "~~": "s"}
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af]")
_OPENING, _CLOSING = "([{\"'\u201c\u2018\u00ab\u300c\u300a\uff08\u00bf\u00a1", ")]}"
_SIGNS = "<$#\u00a3\u00a5\u20ac\u00a7\u00b1\ufdd0"  # The last one starts a link.
_SIGNIFICANCE = re.compile(r"[pP] ?[<=>\u2264] ?[\d.]++(?!\*)")  # The key to a table's stars.
_NEW_PARAGRAPH = re.compile(r"[ \t]*+(?:\n|[-+*] |\d{1,9}[.)] )")
_WORD = re.compile(r"[^\W\d_]++")


@dataclass(frozen=True)
class _Run:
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


def find_emphasis(text: str) -> dict[int, tuple[int, str]]:
    """For the start of each run of markup, its length and how to write it."""
    markup = {}
    for opening, closing in _pairs(text):
        marks, tags = opening.marks, _TAGS[opening.marks]
        written = marks, marks
        # A renderer would show the marks of "**Note:**this", and of lines that it parts.
        works = _works(opening.before, opening.after) and _works(closing.after, closing.before)
        if not works or "\n" in text[opening.start : closing.start]:
            written = "".join(f"<{t}>" for t in tags), "".join(f"</{t}>" for t in tags[::-1])
        markup[opening.start] = len(marks), written[0]
        markup[closing.start] = len(marks), written[1]
    return markup


def _pairs(text: str) -> Iterator[tuple[_Run, _Run]]:
    """Each on one line, except that bold may go on in its paragraph."""
    padded = f" {text} "
    unclosed: list[_Run] = []
    for found in _RUN.finditer(text):
        run = _Run(found[0], found.start(), padded[found.start()], padded[found.end() + 1])
        if run.marks == "\n":
            is_paragraph = _NEW_PARAGRAPH.match(text, found.end())
            unclosed = [one for one in unclosed[-1:] if one.marks == "**" and not is_paragraph]
        elif unclosed and _closes(text, unclosed[-1], run):
            yield unclosed.pop(), run
        elif run.closes and "".join(one.marks for one in unclosed[-2:]) == run.marks:
            inner, outer = unclosed.pop(), unclosed.pop()
            yield inner, _Run(inner.marks, run.start, run.before, run.after)
            yield outer, _Run(outer.marks, run.start + len(inner.marks), run.before, run.after)
        elif run.opens and run.marks in _TAGS and not _SIGNIFICANCE.match(text, found.end()):
            unclosed.append(run)


def _closes(text: str, opening: _Run, run: _Run) -> bool:
    """Bold may end inside a word that it began, as in "**A**nswer"."""
    if opening.marks != run.marks:
        return False
    return run.closes or (
        run.marks == "**" and bool(_WORD.fullmatch(text, opening.start + 2, run.start))
    )


def _in_word(character: str) -> bool:
    return character.isalnum() and not _UNSPACED.match(character)


def _works(outside: str, inside: str) -> bool:
    return inside.isalnum() or not outside.isalnum()
