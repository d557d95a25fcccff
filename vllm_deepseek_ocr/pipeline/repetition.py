"""Two kinds of repetition that a loop has and a page seldom does: counting, and copied blocks."""

import re
from collections import Counter, deque
from dataclasses import dataclass, field

_MOST_COLUMNS = 16
# Of one block: down a column, on a sheet of labels, and in boxes that are too small for it.
_MOST_COPIES_IN_A_COLUMN, _MOST_COPIES, _MOST_CRAMMED_COPIES, _LONGEST_CYCLE = 40, 130, 12, 4
_LEAST_AREA_A_LETTER, _COLUMN_WIDTH = 15, 50  # In thousandths of the page's sides.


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
        self._box, self._position = [0, 0, 0, 0], 0
        self._recent: deque[list[str]] = deque(maxlen=_LONGEST_CYCLE)
        self._runs = [_Run() for _ in range(_LONGEST_CYCLE)]  # For each length of the cycle.

    def start_block(self, box: list[int], position: int) -> None:
        letters, self.loop_start = sum(map(len, self.words)), None
        is_crammed = area(*self._box) < _LEAST_AREA_A_LETTER * letters
        for cycle, earlier in enumerate(reversed(self._recent)):
            if earlier != self.words:
                self._runs[cycle] = _Run()
            elif self.words not in ([], ["image"]):  # Figures have only their label.
                run = self._runs[cycle]
                run.add(self._position, self._box[0] // _COLUMN_WIDTH, is_crammed)
                self.loop_start = run.start if run.is_too_long else self.loop_start
        self._recent.append(self.words)
        self.words, self._box, self._position = [], box, position


@dataclass
class _Run:
    start: int | None = None
    columns: Counter[int] = field(default_factory=Counter)
    crammed: int = 0

    def add(self, position: int, column: int, is_crammed: bool) -> None:
        self.start = position if self.start is None else self.start
        self.columns[column] += 1
        self.crammed += is_crammed

    @property
    def is_too_long(self) -> bool:
        return (
            max(self.columns.values()) > _MOST_COPIES_IN_A_COLUMN
            or self.columns.total() > _MOST_COPIES
            or self.crammed > _MOST_CRAMMED_COPIES
        )


def area(left: int, top: int, right: int, bottom: int) -> int:
    return max(0, right - left) * max(0, bottom - top)
