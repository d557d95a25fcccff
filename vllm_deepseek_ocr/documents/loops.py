"""Noticing, while a model writes, that it is going round in circles.

Pages repeat themselves too, so the question is always whether there is more repetition than a page
could hold. Three things are watched:

- Staleness rises with each word that ends a phrase seen before, with cells and lines, and with
  boxes that lie on earlier ones. It falls with new phrases, and a lot with a new number.
- Numbers that go up or down in equal steps, alone or as one column of rows.
- A short unit repeated along one line, such as a letter or an empty cell.
"""

import re
from collections import deque
from dataclasses import dataclass

_MOST_STALENESS = 4000  # About as many letters as a full page of a book.
_NEW_WORD, _NEW_NUMBER = -2, -250  # The first is for each letter.
_CELL, _LINE, _BOX, _BOX_ON_A_BOX = 2, 8, 20, 300
_PHRASE_WORDS = 3
_LONGEST_COUNT, _MOST_COLUMNS = 500, 8
_LONGEST_STUTTER, _LONGEST_UNIT = 1200, 100

_TOKEN = re.compile(
    r"(?P<box>\[-?\d{1,6}(?:, ?-?\d{1,6}){3}\]|(?:<loc_\d{1,4}>){4})"
    r"|(?P<cell><t[dh]\b|<[a-z]cel>|<[cr]hed>|\|(?!>))"
    r"|(?P<line>\n\s{0,40}|</tr>|<nl>)"
    r"|</?[\w|/]{1,40}>"
    r"|(?P<number>\d{1,18})"
    r"|(?P<word>[^\W\d_]{1,24})"
)
_LONGEST_TOKEN, _STRIDE = 48, 192
_ROW_END = re.compile(r"</tr>|<nl>|\S[ \t]*+\n")


@dataclass(frozen=True)
class Loop:
    kind: str  # In words, for the page's reason.
    start: int  # The output is good up to here.


class LoopWatch:
    def __init__(self, known_letters: int = 0) -> None:
        """`known_letters` are those of the PDF's own text: that many are never too many."""
        self._allowance = known_letters * 1.5
        self.restart()

    def restart(self) -> None:
        self.text = ""
        self.loop: Loop | None = None
        self._read = self._written = 0
        self._staleness = 0
        # Since staleness was last 0: where it began to rise, and where a phrase first came again.
        self._stale_from: int | None = None
        self._repeats_from: int | None = None
        self._words: deque[tuple[str, int]] = deque(maxlen=_PHRASE_WORDS)
        self._seen: set[int] = set()
        self._boxes: deque[list[int]] = deque(maxlen=200)
        self._numbers: deque[tuple[int, int]] = deque(maxlen=_MOST_COLUMNS)
        # For each of those numbers and each count of columns: a run's step, length and start.
        self._counts: deque[list[tuple[int, int, int]]] = deque(maxlen=_MOST_COLUMNS)

    def add(self, text: str) -> bool:
        """Take more of the output, and say whether to stop."""
        self.text += text
        if not self.loop and len(self.text) - self._read >= _STRIDE:
            self.loop = self._look()
        return self.loop is not None

    @property
    def good_part(self) -> str:
        """All of the output or, after a loop, what came before it."""
        return self.text[: self.loop.start] if self.loop else self.text

    def _look(self) -> Loop | None:
        # A token that starts after `last` may not be whole yet.
        start, last = self._read, len(self.text) - _LONGEST_TOKEN
        self._read = last
        for token in _TOKEN.finditer(self.text, start):
            if token.start() >= last:
                break
            self._read = max(last, token.end())
            if (loop := self._take(token)) and self._written >= self._allowance:
                return loop
        return self._stutter(start)

    def _take(self, token: re.Match[str]) -> Loop | None:
        weight = self._weigh(token)
        self._written += len(token[0]) if token.lastgroup in ("word", "number") else weight
        self._staleness += weight
        if self._staleness <= 0:
            self._staleness, self._stale_from, self._repeats_from = 0, None, None
        elif self._stale_from is None:
            self._stale_from = token.start()
        counting = self._count(token) if token.lastgroup == "number" else None
        if self._staleness > _MOST_STALENESS:
            return Loop("repeated itself", self._repeats_from or self._stale_from or 0)
        return counting

    def _weigh(self, token: re.Match[str]) -> int:
        kind, text = token.lastgroup, token[0]
        if kind == "box":
            return self._weigh_box([int(number) for number in re.findall(r"\d+", text)])
        if kind not in ("word", "number"):
            return {"cell": _CELL, "line": _LINE}.get(kind or "", 0)
        self._words.append((text.lower(), token.start()))
        is_new_phrase = self._is_new(tuple(word for word, _ in self._words))
        if not is_new_phrase and self._repeats_from is None:
            self._repeats_from = self._words[0][1]
        if kind == "number" and self._is_new(text):
            return _NEW_NUMBER
        return len(text) * (_NEW_WORD if is_new_phrase else 1)

    def _is_new(self, thing: object) -> bool:
        before = len(self._seen)
        self._seen.add(hash(thing))
        return len(self._seen) > before

    def _weigh_box(self, box: list[int]) -> int:
        x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
        is_on_a_box = any(a <= x <= c and b <= y <= d for a, b, c, d in self._boxes)
        self._boxes.append(box)
        return _BOX_ON_A_BOX if is_on_a_box or max(box) > 999 else _BOX

    def _count(self, token: re.Match[str]) -> Loop | None:
        """For each number of columns, extend the run of the number that many places back."""
        number, runs = int(token[0]), []
        for back in range(1, len(self._numbers) + 1):
            earlier, start = self._numbers[-back]
            theirs = self._counts[-back]
            step, length, first = theirs[back - 1] if back <= len(theirs) else (0, 0, 0)
            goes_on = step != 0 and number - earlier == step
            runs.append((step, length + 1, first) if goes_on else (number - earlier, 2, start))
        self._numbers.append((number, token.start()))
        self._counts.append(runs)
        starts = [first for _, length, first in runs if length >= _LONGEST_COUNT]
        return Loop("kept counting", min(starts)) if starts else None

    def _stutter(self, start: int) -> Loop | None:
        ends = range(len(self.text), max(start, _LONGEST_STUTTER), -_STRIDE)
        for end in reversed(ends):
            tail = self.text[end - _LONGEST_STUTTER : end]
            unit = tail.find(tail[:-_LONGEST_UNIT], 1)
            if unit > 0 and tail[unit:] == tail[:-unit] and not _ROW_END.search(tail):
                first = end - _LONGEST_STUTTER
                while first and self.text[first - 1] == self.text[first - 1 + unit]:
                    first -= 1
                return Loop("repeated one thing along a line", first)
        return None
