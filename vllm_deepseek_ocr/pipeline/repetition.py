"""Two kinds of repetition that a loop has and a page seldom does: counting, and copied blocks."""

import re
from collections import Counter, deque
from dataclasses import dataclass, field

_MOST_COLUMNS = 16
_LONGEST_CYCLE = 8
_SENTENCE_BYTES = 40  # With its label. In bytes, since a CJK character says more than a letter.
# A form repeats a few words down a column too, but on lines that stand apart.
_MOST_COPIES, _MOST_TOUCHING, _MOST_SENTENCES, _MOST_CREEPING, _MOST_CRAMMED = 130, 40, 30, 24, 12
# In thousandths of the page's sides.
_LEAST_AREA_A_LETTER, _COLUMN_WIDTH, _LEAST_STEP, _LEAST_GAP = 15, 50, 13, 2


class Counts:
    def __init__(self) -> None:
        # Each recent number and, for each count of columns, the step and length of its run.
        self._recent: deque[tuple[int, list[tuple[int, int]]]] = deque(maxlen=_MOST_COLUMNS)

    def add(self, text: str) -> int:
        """The length of the longest run in equal steps that this number continues."""
        number, runs = int(re.sub(r"\D", "", text)), []
        for column, (earlier, theirs) in enumerate(reversed(self._recent)):
            step, length = theirs[column] if column < len(theirs) else (0, 0)
            goes_on = step != 0 and number - earlier == step
            runs.append((step, length + 1) if goes_on else (number - earlier, 2))
        self._recent.append((number, runs))
        return max((length for _, length in runs), default=0)


class Copies:
    """Blocks whose words are those of one of the last few."""

    def __init__(self) -> None:
        self.words: list[str] = []  # Since the last box.
        self.loop_start: int | None = None
        self._before, self._box, self._position = [0, 0, 0, 0], [0, 0, 0, 0], 0
        self._recent: deque[list[str]] = deque(maxlen=_LONGEST_CYCLE)
        self._runs = [_Run() for _ in range(_LONGEST_CYCLE)]  # For each length of the cycle.

    def start_block(self, box: list[int], position: int) -> None:
        words = list(dict.fromkeys(self.words))  # A loop within the block may vary in length.
        copy, self.loop_start = self._as_copy(words), None
        # Figures have only their label, and boxes in one tag nothing, so most are not copies.
        counts = words not in ([], ["image"]) or copy.is_creeping
        for cycle, earlier in enumerate(reversed(self._recent)):
            if earlier != words or not counts:
                self._runs[cycle] = _Run()
                continue
            (run := self._runs[cycle]).add(copy)
            self.loop_start = run.start if run.is_too_long else self.loop_start
        self._recent.append(words)
        self.words, self._before, self._box, self._position = [], self._box, box, position

    def _as_copy(self, words: list[str]) -> "_Copy":
        (left, top, *_), before = self._box, self._before
        return _Copy(
            self._position,
            left // _COLUMN_WIDTH,
            is_sentence=len("".join(words).encode()) > _SENTENCE_BYTES,
            is_touching=before[1] <= top < before[3] + _LEAST_GAP and left < before[2],
            is_creeping=max(abs(left - before[0]), abs(top - before[1])) < _LEAST_STEP,
            is_crammed=area(*self._box) < _LEAST_AREA_A_LETTER * sum(map(len, self.words)),
        )


@dataclass(frozen=True)
class _Copy:
    position: int
    column: int
    is_sentence: bool
    is_touching: bool  # The block above.
    is_creeping: bool  # It is less than a line's step from the block before, in any direction.
    is_crammed: bool  # Its box is too small for its text.


@dataclass
class _Run:
    start: int | None = None
    copies: int = 0
    creeping: int = 0
    crammed: int = 0
    # For each column.
    touching: Counter[int] = field(default_factory=Counter)
    sentences: Counter[int] = field(default_factory=Counter)

    def add(self, copy: _Copy) -> None:
        self.start = copy.position if self.start is None else self.start
        self.copies += 1
        self.creeping += copy.is_creeping
        self.crammed += copy.is_crammed
        self.touching[copy.column] += copy.is_touching
        self.sentences[copy.column] += copy.is_sentence

    @property
    def is_too_long(self) -> bool:
        return (
            self.copies > _MOST_COPIES
            or self.creeping > _MOST_CREEPING
            or self.crammed > _MOST_CRAMMED
            or max(self.touching.values()) > _MOST_TOUCHING
            or max(self.sentences.values()) > _MOST_SENTENCES
        )


def area(left: int, top: int, right: int, bottom: int) -> int:
    return max(0, right - left) * max(0, bottom - top)
