"""Which asterisks and tildes are a model's markup, and which are the page's own characters.

CommonMark takes far more for markup: the stars of "2**8 and 2**16", or of "*.log, *.txt".
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_RUN = re.compile(r"\*++|~++|\n")
_TAGS = {"*": "i", "**": "b", "***": "bi", "~~": "s"}
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af]")
_OPENING, _CLOSING = "([{\"'\u201c\u2018\u00ab\u300c\u300a\uff08", ")]}"


@dataclass(frozen=True)
class _Run:
    marks: str
    start: int
    before: str
    after: str

    @property
    def opens(self) -> bool:
        is_free = not (_in_word(self.before) or self.before in f"{_CLOSING}\\/.^")
        return is_free and (self.after.isalnum() or self.after in f"{_OPENING}<$#")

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
        # A renderer would show the marks of "**Note:**this".
        if not (_works(opening.before, opening.after) and _works(closing.after, closing.before)):
            written = "".join(f"<{t}>" for t in tags), "".join(f"</{t}>" for t in tags[::-1])
        markup[opening.start] = len(marks), written[0]
        markup[closing.start] = len(marks), written[1]
    return markup


def _pairs(text: str) -> Iterator[tuple[_Run, _Run]]:
    """Each on one line."""
    padded = f" {text} "
    unclosed: list[_Run] = []
    for found in _RUN.finditer(text):
        run = _Run(found[0], found.start(), padded[found.start()], padded[found.end() + 1])
        if run.marks == "\n":
            unclosed.clear()
        elif run.closes and unclosed and unclosed[-1].marks == run.marks:
            yield unclosed.pop(), run
        elif run.closes and "".join(one.marks for one in unclosed[-2:]) == run.marks:
            inner, outer = unclosed.pop(), unclosed.pop()
            yield inner, _Run(inner.marks, run.start, run.before, run.after)
            yield outer, _Run(outer.marks, run.start + len(inner.marks), run.before, run.after)
        elif run.opens and run.marks in _TAGS:
            unclosed.append(run)


def _in_word(character: str) -> bool:
    return character.isalnum() and not _UNSPACED.match(character)


def _works(outside: str, inside: str) -> bool:
    return inside.isalnum() or not outside.isalnum()
