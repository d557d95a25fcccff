"""Detecting, while a model writes, that it is stuck in a loop.

Pages repeat themselves too, so the question is always whether there is more repetition than a page
could hold. Four things are watched:

- Staleness rises with each word that ends a phrase seen before, with cells and lines, and with
  boxes that lie on earlier ones. It falls with new phrases and boxes, and a lot with a new number.
- Numbers that go up or down in equal steps, alone or as one column of rows.
- The same few blocks over and over, with only their boxes changing.
- A short unit repeated along one line, such as a letter or an empty cell.
"""

import re
from collections import Counter, deque
from dataclasses import dataclass

from vllm_deepseek_ocr.core.geometry import Box

# Staleness is counted in letters. The limits are about a full page of a book, and a full page of
# small print for rows that differ only in their serial numbers.
_MOST_STALENESS, _MOST_NUMBERED_STALENESS = 4000, 12_000
_NEW_LETTER, _NEW_NUMBER, _NEW_BOX = -1, -250, -40  # What each of these adds to the staleness.
_CELL, _FIRST_WORD_OF_CELL, _LINE, _BOX_ON_A_BOX = 1, 2, 12, 300
_PHRASE_WORDS, _REMEMBERED_BOXES = 3, 200
_SAME_BOX = 0.4  # Boxes that share this much are more than a label in a figure, or touching lines.
_LONGEST_COUNT, _MOST_COLUMNS = 500, 16  # Numbers in equal steps, in one of so many columns.
# How many copies of a block a page may hold, in a cycle of up to so many blocks. A form repeats a
# few words down a column too, but on lines that stand apart. See `_Copies._traits`.
_MOST_COPIES = {"any": 130, "touching": 40, "sentence": 30, "creeping": 24, "crammed": 12}
_LONGEST_CYCLE = 8
_SENTENCE_BYTES = 40  # With its label. In bytes, since a CJK character says more than a letter.
# Coordinates run up to `_SCALE` across a page, and these sizes are in those units.
_SCALE, _LEAST_AREA_A_LETTER, _COLUMN_WIDTH, _LEAST_STEP, _LEAST_GAP = 1000, 15, 50, 13, 2
_LONGEST_STUTTER, _LONGEST_UNIT = 2000, 400  # In characters: of one unit repeated along a line.
_EXACT_LOOP = 600  # A loop that has had nothing new for this many characters is an exact one.
_MOST_CHARACTERS = 150_000  # No page holds more, and some models could go on for 100,000 tokens.
_KNOWN_LETTERS_MARGIN = 1.5  # An answer may be this much longer than the PDF's text, unquestioned.
_TOKEN = re.compile(
    r"(?P<four>\[-?\d{1,6}(?:, ?-?\d{1,6}){3}\])|(?P<box>(?:<loc_\d{1,4}>){4}"
    r"|<div [^<>\d]{0,60}(?:\d{1,4}[ \"]){4}[^<>\d]{0,60}>)"
    r"|(?<=>)\s{1,40}(?=</?t[dhr]\b)"
    r"|(?P<cell><t[dh]\b(?: [^<>]{0,200}>)?|<[a-z]cel>|<[cr]hed>|\|(?!>))"
    r"|(?P<line>\n\s{0,40}|</tr>|<nl>)"
    r"|</?[\w|/]{1,40}(?: [\w-]{1,20}=[^<>]{0,200})?>"
    r"|(?P<number>\d{1,3}(?:,\d{3}\b){1,2}(?!,\d)|\d{1,18}(?:[.:]\d{1,6}){0,3})"
    r"|(?P<word>[^\W\d_]{1,24})"
)
# Four numbers are a box after a det tag, or after the label that is left of one. Others are data.
_AFTER_TAG = re.compile(r"(?:\|det\|>|<BLOCK>)[a-z_]*+(?:<LEVEL\d>)? ?\[?\Z")
_AFTER_LABEL = re.compile(r"[^\s=(\[,:{$>\"'`|]\[\Z")
_SMALLEST_BOX = 50  # Four numbers that enclose less area are data.
_LONGEST_TOKEN, _STRIDE = 48, 192  # In characters. The answer is looked at once in each stride.
_ROW_END = re.compile(r"</tr>|<nl>|\S[ \t]*+\n")
_REST_OF_ROW = re.compile(r"[^\n]{0,400}?(?:</tr>|<nl>)")


class _Counts:
    """Finds numbers that go up or down in equal steps, alone or as one column of rows."""

    def __init__(self) -> None:
        # Each recent number and, for each count of columns, the step and length of its run.
        self._recent: deque[tuple[int, list[tuple[int, int]]]] = deque(maxlen=_MOST_COLUMNS)

    def add(self, text: str) -> int:
        """Take a number, and return the length of the longest run that it continues."""
        number, runs = int(re.sub(r"\D", "", text)), []
        for column, (earlier, theirs) in enumerate(reversed(self._recent)):
            step, length = theirs[column] if column < len(theirs) else (0, 0)
            goes_on = step != 0 and number - earlier == step
            runs.append((step, length + 1) if goes_on else (number - earlier, 2))
        self._recent.append((number, runs))
        return max((length for _, length in runs), default=0)


class _Copies:
    """Finds runs of blocks that have the same words as one of the last few."""

    def __init__(self) -> None:
        self.words: list[str] = []  # Since the last box.
        self.loop_start: int | None = None
        self._before, self._box, self._position = Box(0, 0, 0, 0), Box(0, 0, 0, 0), 0
        self._recent: deque[list[str]] = deque(maxlen=_LONGEST_CYCLE)
        # For each length of cycle: where its run began, and how often each trait has come in it.
        self._runs: dict[int, tuple[int, Counter[tuple[str, int]]]] = {}

    def start_block(self, box: Box, position: int) -> None:
        """Judge the block that has just ended, and begin the next."""
        words = list(dict.fromkeys(self.words))  # A loop within the block may vary in length.
        traits, self.loop_start = self._traits(words), None
        # Figures have only their label, and boxes in one tag nothing, so most are not copies.
        may_be_copy = words not in ([], ["image"]) or ("creeping", 0) in traits
        for cycle, earlier in enumerate(reversed(self._recent)):
            if earlier != words or not may_be_copy:
                self._runs.pop(cycle, None)
                continue
            start, counts = self._runs.setdefault(cycle, (self._position, Counter()))
            counts.update(traits)
            if any(count > _MOST_COPIES[name] for (name, _), count in counts.items()):
                self.loop_start = start
        self._recent.append(words)
        self.words, self._before, self._box, self._position = [], self._box, box, position

    def _traits(self, words: list[str]) -> list[tuple[str, int]]:
        """List what would make this block a suspicious copy. Two traits are counted by column."""
        (left, top, *_), before, column = self._box, self._before, self._box.left // _COLUMN_WIDTH
        is_touching = before.top <= top < before.bottom + _LEAST_GAP and left < before.right
        traits = {
            ("any", 0): True,
            ("touching", column): is_touching,
            ("sentence", column): len("".join(words).encode()) > _SENTENCE_BYTES,
            ("creeping", 0): max(abs(left - before.left), abs(top - before.top)) < _LEAST_STEP,
            ("crammed", 0): self._box.area < _LEAST_AREA_A_LETTER * sum(map(len, self.words)),
        }
        return [trait for trait, holds in traits.items() if holds]


@dataclass(frozen=True)
class Loop:
    kind: str  # In words, for the page's reason.
    start: int  # The output is good up to here.


def is_loop(problem: str | None) -> bool:
    """Whether an attempt's problem is the `kind` of a loop."""
    return (problem or "").startswith(("repeated", "kept counting"))


@dataclass
class _Stretch:
    """A stale part of the output: where it began, and where a phrase in it first came again."""

    began: int | None = None
    repeated: int | None = None

    def extend(self, position: int, repeated: int | None) -> None:
        self.began = position if self.began is None else self.began
        self.repeated = repeated if self.repeated is None else self.repeated

    @property
    def start(self) -> int | None:
        return self.began if self.repeated is None else self.repeated


class LoopDetector:
    """A listener that stops an answer in a loop, once it has more than the page's known letters."""

    def __init__(self, known_letters: int = 0) -> None:
        self._allowance = known_letters * _KNOWN_LETTERS_MARGIN
        self.restart()

    def restart(self) -> None:
        self.text = ""
        self.loop: Loop | None = None
        self._read = self._written = self._staleness = self._numbered_staleness = 0
        self._since_fresh, self._since_anything_new = _Stretch(), _Stretch()
        self._words: deque[tuple[str, int]] = deque(maxlen=_PHRASE_WORDS)
        self._seen: set[int] = set()
        self._boxes: deque[Box] = deque(maxlen=_REMEMBERED_BOXES)
        self._counts, self._copies = _Counts(), _Copies()
        self._box_end = -3
        self._is_in_new_cell = False

    def add(self, text: str) -> bool:
        """Take more of the output, and say whether to stop."""
        self.text += text
        if not self.loop and len(self.text) - self._read >= _STRIDE:
            self.loop = self._look()
        return self.loop is not None or len(self.text) > _MOST_CHARACTERS

    @property
    def good_part(self) -> str:
        """The whole output or, after a loop, what came before it, with its last row whole."""
        if self.loop is None:
            return self.text
        row = _REST_OF_ROW.match(self.text, self.loop.start)
        return self.text[: row.end() if row else self.loop.start]

    def _look(self) -> Loop | None:
        # A token that starts after `last` may not be whole yet.
        start, last = self._read, len(self.text) - _LONGEST_TOKEN
        self._read = last
        for token in _TOKEN.finditer(self.text, start):
            if token.start() >= last:
                break
            self._read = max(last, token.end())
            for kind, text in self._classified(token):
                problem = self._take(kind, text, token.start())
                if self._written >= self._allowance and (
                    loop := self._loop(problem, token.start())
                ):
                    return loop
        return self._stutter(start)

    def _classified(self, token: re.Match[str]) -> list[tuple[str, str]]:
        """Return a token's kind and text. Four numbers in brackets are a box, or four tokens."""
        if token.lastgroup != "four":
            return [(token.lastgroup, token[0])] if token.lastgroup else []
        start = token.start()
        follows_box = self._box_end >= start - 2 and self.text[self._box_end] == ","
        before, numbers = self.text[max(0, start - 40) : start], re.findall(r"\d+", token[0])
        is_labelled = _AFTER_LABEL.search(before) and Box(*map(int, numbers)).area >= _SMALLEST_BOX
        if not (follows_box or is_labelled or _AFTER_TAG.search(before)):
            return [("number", number) for number in numbers]
        self._box_end = token.end()
        return [("box", token[0])]

    def _loop(self, problem: str | None, position: int) -> Loop | None:
        """Return the loop, if there is one, with the place where it began."""
        if self._copies.loop_start is not None:
            return Loop("repeated itself", self._copies.loop_start)
        if not problem:
            return None
        exact, reworded = self._since_anything_new.start, self._since_fresh.start
        if exact is not None and position - exact > _EXACT_LOOP:
            return Loop(problem, exact)
        return Loop(problem, position if reworded is None else reworded)

    def _take(self, kind: str, text: str, position: int) -> str | None:
        """Count one token, and return the kind of loop if a limit has been passed."""
        count = self._counts.add(text) if kind == "number" else 0
        repeated, is_new_number = None, kind == "number" and self._is_new(text)
        if kind in ("word", "number"):
            self._written += len(text)
            self._copies.words.append(text)
            # All serial numbers are one word, so that they make no phrase new.
            self._words.append(("#" if count > 2 else text.lower(), position))
            is_new = self._is_new(tuple(word for word, _ in self._words))
            repeated = None if is_new else self._words[0][1]
            stale = min(len(text), _FIRST_WORD_OF_CELL) if self._is_in_new_cell else len(text)
            weight = len(text) * _NEW_LETTER if is_new else stale
        else:
            is_new = False
            weight = _CELL if kind == "cell" else _LINE
            weight = self._weigh_box(text, position) if kind == "box" else weight
            self._written += abs(weight)
        self._is_in_new_cell = kind == "cell"

        self._staleness = max(0, self._staleness + (_NEW_NUMBER if is_new_number else weight))
        self._numbered_staleness = max(0, self._numbered_staleness + weight)
        self._since_fresh.extend(position, repeated)
        self._since_anything_new.extend(position, repeated)
        if not self._staleness:
            self._since_fresh = _Stretch()
        if is_new:
            self._since_anything_new = _Stretch()

        if self._staleness > _MOST_STALENESS or self._numbered_staleness > _MOST_NUMBERED_STALENESS:
            return "repeated itself"
        return "kept counting" if count >= _LONGEST_COUNT else None

    def _is_new(self, thing: object) -> bool:
        before = len(self._seen)
        self._seen.add(hash(thing))
        return len(self._seen) > before

    def _weigh_box(self, text: str, position: int) -> int:
        box = Box(*map(int, re.findall(r"\d+", text)))
        factor = 2 if text.startswith("<loc_") else 1  # DocTags count only to 500.
        self._copies.start_block(Box(*(factor * edge for edge in box)), position)
        on_others = (box.overlap_share(one) > _SAME_BOX for one in self._boxes if box.overlaps(one))
        is_wrong = max(box) > _SCALE or not box.area or any(on_others)
        self._boxes.append(box)
        return _BOX_ON_A_BOX if is_wrong else _NEW_BOX

    def _stutter(self, start: int) -> Loop | None:
        for end in reversed(range(len(self.text), max(start, _LONGEST_STUTTER), -_STRIDE)):
            tail = self.text[end - _LONGEST_STUTTER : end]
            unit = tail.find(tail[:-_LONGEST_UNIT], 1)
            if unit > 0 and tail[unit:] == tail[:-unit] and not _ROW_END.search(tail):
                first = end - _LONGEST_STUTTER
                while first and self.text[first - 1] == self.text[first - 1 + unit]:
                    first -= 1
                return Loop("repeated one thing along a line", first)
        return None
