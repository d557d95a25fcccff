"""Which of the model's tokens are which of the page's. The two may be in any order.

Each step works on what the surer ones have left. A block is matched with the print in its own box
before anything else is tried, since a page may say the same thing in two places.
"""

import heapq
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
from rapidfuzz import fuzz, process
from rapidfuzz.distance import Indel

from vllm_deepseek_ocr.core.words import Flags
from vllm_deepseek_ocr.reading.checking.tokens import ModelText, PageText

_FREE = re.compile(rb"\0+")
# Lengths of equal runs, in tokens: the least that counts, and one that is no stock phrase.
_SHORTEST, _SURE = 3, 8
_MOST_PLACES = 12  # A phrase that the page has more often than this starts no run.
_LOOSE_END = 6  # So many tokens at a run's end may belong to a neighbour that begins the same.
_FEW = 3  # Tokens that may be one misreading.
_ALIKE, _NEARLY = 60, 75  # Of 100: beside a matched word, and without one.
_MOST_LINES = 500  # With more short lines left over, a likeness is chance.
_MOST_PARTS = 40  # Of a word, which may be spaced out letter by letter.
_NEAREST = 8  # So many places of a word are tried on either side of where it is expected.
_SPREAD = 6  # A source may list the lines of so many columns in turn.


class Pair(NamedTuple):
    """Tokens that stand for each other, and are not the same."""

    model: range
    page: range


class Alignment:
    def __init__(self, model: ModelText, page: PageText, is_in_box: Flags) -> None:
        """`is_in_box` has a row for each block, and a column for each of the page's words."""
        self.model, self.page, self._is_in_box = model, page, is_in_box
        # Each token's partner, or -1.
        self.to_page, self.to_model = [-1] * len(model), [-1] * len(page)
        # The same as bytes, which can be searched quickly.
        self.model_taken, self.page_taken = bytearray(len(model)), bytearray(len(page))
        self.pairs: list[Pair] = []
        self._blocks = np.array([one.block for one in model.segments], np.int64)[model.owners]
        self._words = np.array(page.owners, np.int64)
        runs = list(_equal_runs(model.keys, page.keys))
        # A passage that is written twice waits, or each copy might get a part of the page's one.
        for repeats in ([*_repeats(model)], []):
            for run in repeats:
                self.model_taken[run.start : run.stop] = b"\1" * len(run)
            self._align(runs)
            for run in repeats:
                self.model_taken[run.start : run.stop] = bytes(len(run))
            if not repeats:
                break
        for run in self.unmatched():
            self._extend(run, alike=True)
        self._pair_by_place()

    def _align(self, runs: list[tuple[int, int, int]]) -> None:
        for self._anywhere in (False, True):
            if self.model_taken.count(0) and self.page_taken.count(0):
                self._match_runs(runs)
                for step in (self._extend, self._match_between, self._extend, self._pair_between):
                    for run in self.unmatched():
                        step(run)
                self._match_scattered()

    def unmatched(self) -> list[range]:
        """The runs of the model's tokens that have no partner."""
        return list(free_runs(self.model_taken))

    def _match(self, written: range, printed: range) -> None:
        _set(self.to_page, self.model_taken, written, printed)
        _set(self.to_model, self.page_taken, printed, written)
        keys = self.model.keys[written.start : written.stop]
        if keys != self.page.keys[printed.start : printed.stop]:
            self.pairs.append(Pair(written, printed))

    def _may_match(self, written: int, printed: int) -> bool:
        return self._anywhere or self._is_in_box[self._blocks[written], self._words[printed]]

    def _after(self, run: range) -> range:
        """The page's free tokens that follow the partner of the token before this run."""
        start = self.to_page[run.start - 1] + 1 if run.start else 0
        stop = self.page_taken.find(1, start) if start or not run.start else 0
        return range(start, len(self.page) if stop < 0 else stop)

    def _before(self, run: range) -> range:
        """Likewise, those that lead up to the partner of the token after it."""
        stop = self.to_page[run.stop] if run.stop < len(self.model) else len(self.page)
        return range(self.page_taken.rfind(1, 0, stop) + 1, stop) if stop >= 0 else range(0)

    def _between(self, run: range) -> range:
        """The free tokens in this run's very place, if it has the same neighbours on the page."""
        after = self._after(run)
        return after if after == self._before(run) else range(0)

    def _match_runs(self, runs: list[tuple[int, int, int]]) -> None:
        """The longest first. What a longer one leaves of another waits its turn again."""
        waiting = [(start - stop, start, shift) for start, stop, shift in runs]
        heapq.heapify(waiting)
        is_extended = False
        while waiting:
            length, start, shift = heapq.heappop(waiting)
            if -length < _SURE and not is_extended:  # Before any stock phrase is matched.
                is_extended = True
                for run in self.unmatched():
                    self._extend(run, in_sentence=True)
            own, there = slice(start, start - length), slice(start + shift, start + shift - length)
            if 0 not in self.model_taken[own] or 0 not in self.page_taken[there]:
                continue
            is_barred = np.frombuffer(self.model_taken[own], bool)
            is_barred = is_barred | np.frombuffer(self.page_taken[there], bool)
            if not self._anywhere:
                is_barred |= ~self._is_in_box[self._blocks[own], self._words[there]]
            if is_barred.any():
                for part in free_runs(is_barred.tobytes()):
                    if len(part) >= _SHORTEST:
                        heapq.heappush(waiting, (-len(part), start + part.start, shift))
            elif written := self._trimmed(range(own.start, own.stop), shift):
                self._match(written, range(written.start + shift, written.stop + shift))

    def _trimmed(self, run: range, shift: int) -> range:
        """A run from break to break, or nothing if it is only a stock phrase.

        A dropped row often begins as the next one does, and must stay whole.
        """
        model, reach = self.model, min(_LOOSE_END, len(run) // 2)
        start = max(range(run.start, run.start + reach + 1), key=model.break_before)
        stop = max(range(run.stop, run.stop - reach - 1, -1), key=model.break_before)
        if len(run) >= _SURE or min(map(model.break_before, (start, stop))) >= model.LINE:
            return range(start, stop)
        around = slice(max(0, start - _SURE), stop + _SURE)
        is_near = any(p >= 0 and abs(p - start - shift) <= 3 * _SURE for p in self.to_page[around])
        ours = set(model.keys[around])
        theirs = set(self.page.keys[max(0, start + shift - _SURE) : stop + shift + _SURE])
        is_alike = len(ours & theirs) >= 0.6 * min(len(ours), len(theirs))
        # Of a phrase that is said twice, only the neighbours can tell which is which.
        beside = (model.keys[max(0, at) : at + len(run)] for at in (run.start - len(run), run.stop))
        is_twice = model.keys[run.start : run.stop] in beside
        return range(start, stop) if (is_near or is_alike) and not is_twice else range(0)

    def _extend(self, run: range, alike: bool = False, in_sentence: bool = False) -> None:
        """From both ends, for as long as the letters are the same, however they are split."""
        for direction, neighbours in ((1, self._after), (-1, self._before)):
            own, others = run[::direction], neighbours(run)[::direction]
            while own and others and self._may_match(own[0], others[0]):
                if in_sentence and self.model.break_before(own[0] + (direction < 0)):
                    break
                counts = self._same_letters(own, others)
                if alike and not counts:
                    counts = self._similar_letters(own, others)
                if not counts:
                    break
                self._match(own[: counts[0]][::direction], others[: counts[1]][::direction])
                own, others = own[counts[0] :], others[counts[1] :]
            if not (run := own[::direction]):
                return

    def _same_letters(self, own: range, others: range) -> tuple[int, int] | None:
        """How many tokens of each spell the same."""
        sides = (self.model.keys, own), (self.page.keys, others)
        spelled, counts = ["", ""], [0, 0]
        while True:
            keys, tokens = sides[side := int(len(spelled[1]) < len(spelled[0]))]
            if counts[side] == min(len(tokens), _MOST_PARTS):
                return None
            spelled[side] += "".join(filter(str.isalnum, keys[tokens[counts[side]]]))[:: own.step]
            counts[side] += 1
            if not max(spelled, key=len).startswith(min(spelled, key=len)):
                return None
            if spelled[0] == spelled[1] and all(counts):
                is_one_cell = self.model.owners[own[0]] == self.model.owners[own[counts[0] - 1]]
                return (counts[0], counts[1]) if is_one_cell else None

    def _similar_letters(self, own: range, others: range) -> tuple[int, int] | None:
        """Likewise, for a misreading that goes on from a matched token in its block or cell."""
        model, page, anchor = self.model, self.page, own[0] - own.step
        if not (0 <= anchor < len(model) and model.owners[anchor] == model.owners[own[0]]):
            return None
        is_level = page.are_level(others[0] - own.step, others[0])
        is_plain = model.is_plain(own[:1])
        is_last = model.break_before(own[0] + (own.step > 0)) >= model.LINE
        if is_last and is_level and is_plain and page.starts_line(others[0] + (own.step > 0)):
            return 1, 1

        def likeness(counts: tuple[int, int]) -> float:
            written, printed = sorted(own[: counts[0]]), sorted(others[: counts[1]])
            text = "".join(model.keys[token] for token in written)
            is_apart = model.owners[written[0]] != model.owners[written[-1]]
            is_apart |= text.isdigit() and not is_level
            return 0 if is_apart else fuzz.ratio(text, "".join(page.keys[t] for t in printed))

        splits = [(1, min(2, len(others))), (min(2, len(own)), 1)] if is_plain else []
        best = max([(1, 1), *splits], key=likeness)
        return best if likeness(best) >= _ALIKE else None

    def _match_between(self, run: range) -> None:
        """Single tokens in their order, where a good share of them is the same."""
        there = self._between(run)
        ours = self.model.keys[run.start : run.stop]
        theirs = self.page.keys[there.start : there.stop]
        if Indel.normalized_similarity(ours, theirs) >= 0.4:
            for same in Indel.editops(ours, theirs).as_matching_blocks()[:-1]:
                if self._may_match(run[same.a], there[same.b]):
                    self._match(run[same.a :][: same.size], there[same.b :][: same.size])

    def _pair_between(self, run: range) -> None:
        """Other words in the same place, and level with a neighbour from their block or row.

        This comes early, or a misread number might be matched with its like elsewhere.
        """
        model, page, there = self.model, self.page, self._between(run)
        parts = list(model.by_segment(run))
        if len(parts) == 1 and 0 < len(there) <= _FEW >= len(run):
            pairs = [(run, there)] if len(run) == len(there) or model.is_plain(run) else []
        elif len(run) == len(there) and max(map(len, parts)) <= _FEW:
            pairs = [(part, there[part.start - run.start :][: len(part)]) for part in parts]
        else:
            return
        for own, others in pairs:
            anchors = [at for at in (run.start - 1, run.stop) if model.share_row(at, own.start)]
            if any(page.are_level(self.to_page[at], t) for at in anchors for t in others):
                self._pair_each(own, others)

    def _pair_each(self, own: range, others: range) -> None:
        """Token by token if they go together that way, so that each is judged by itself."""
        ours = self.model.keys[own.start : own.stop]
        theirs = self.page.keys[others.start : others.stop]
        if len(own) > 1 and set(ours) & set(theirs) and sorted(ours) == sorted(theirs):
            return  # The same words in another order.
        go_together = len(own) == len(others) and all(
            len(a) == len(b) or fuzz.ratio(a, b) >= _ALIKE
            for a, b in zip(ours, theirs, strict=True)
        )
        for index in range(len(own)) if go_together else ():
            self._match(own[index : index + 1], others[index : index + 1])
        if not go_together:
            self._match(own, others)

    def _match_scattered(self) -> None:
        """Short cells, headings and formulas, which the page may list in quite another order."""
        model, page = self.model, self.page
        free = np.flatnonzero(~np.frombuffer(self.page_taken, bool))

        @cache
        def places_for(block: int) -> dict[str, list[int]]:
            places = defaultdict(list)
            for token in free[self._anywhere | self._is_in_box[block, self._words[free]]].tolist():
                places[page.keys[token]].append(token)
            return places

        def places(token: int) -> list[int]:
            return places_for(0 if self._anywhere else self._blocks[token])[model.keys[token]]

        def nearest(token: int, to: int) -> Iterator[int]:
            middle = bisect_left(own := places(token), to)
            near = sorted(
                own[max(0, middle - _NEAREST) : middle + _NEAREST], key=lambda t: abs(t - to)
            )
            return (other for other in near if not self.page_taken[other])

        def as_one(run: range, expected: int) -> list[int]:
            for start in nearest(run.start, expected):
                stop, taken = start + len(run), self.page_taken
                is_same = model.keys[run.start : run.stop] == page.keys[start:stop]
                ends = (start, start - 1), (stop, stop)
                is_whole = is_same and all(page.starts_line(at) or taken[by] for at, by in ends)
                if is_whole and 1 not in taken[start:stop]:
                    return list(range(start, stop))
            return []

        def scrambled(run: range, expected: int) -> list[int]:
            rarest = min(run, key=lambda token: len(places(token)) or len(page))
            centre, found = next(nearest(rarest, expected), expected), dict[int, int]()
            block, expected = model.blocks[self._blocks[run.start]], centre
            is_bounded = block.boxes and block.type != "table" and not self._anywhere
            reach = len(page) if is_bounded else _SPREAD * len(run)
            # The words of a sentence in any order are another sentence. Those of cells are not.
            is_prose = len(set(model.keys[run.start : run.stop])) > _SURE and model.is_plain(run)
            for token in run:
                near = (t for t in nearest(token, expected) if abs(t - centre) <= reach)
                near = (t for t in near if not (is_prose and page.is_in_sentence(t)))
                found[partner := next((t for t in near if t not in found), -1 - token)] = token
                expected = partner if partner >= 0 else centre
            return list(found) if sum(t >= 0 for t in found) >= max(2, 0.8 * len(run)) else []

        for run in (run for whole in self.unmatched() for run in model.by_segment(whole)):
            if self._anywhere and not model.is_plain(run):  # Its letters are all over the page.
                continue
            expected = max(0, self.to_page[run.start - 1] + 1) if run.start else 0
            partners = as_one(run, expected) or scrambled(run, expected)
            for token, partner in zip(run, partners, strict=False):
                if partner >= 0:
                    self._match(range(token, token + 1), range(partner, partner + 1))
                    with suppress(ValueError):  # The end of a run may be outside the box.
                        places(token).remove(partner)

    def _pair_by_place(self) -> None:
        """A misread heading, or a form's value, has no neighbour in the page's order to go by."""
        model, page = self.model, self.page
        places = {
            there: " ".join(page.keys[there.start : there.stop])
            for whole in free_runs(self.page_taken)
            for there in page.by_line(whole)
            if len(there) <= _FEW
        }
        for run in (run for whole in self.unmatched() for run in model.by_segment(whole)):
            if len(run) > _FEW or not model.is_plain(run) or len(places) > _MOST_LINES:
                continue
            text = " ".join(model.keys[run.start : run.stop])
            is_in_box = self._is_in_box[self._blocks[run.start]]
            anchors = [
                self.to_page[at]
                for at in (run.start - 1, run.stop)
                if model.share_row(at, run.start)
            ]
            for _, _, there in process.extract(
                text, places, scorer=fuzz.ratio, score_cutoff=_NEARLY
            ):
                is_level = any(at >= 0 and page.are_level(at, there.start) for at in anchors)
                is_alone = run == model.of(model.owners[run.start]) and not text[0].isdigit()
                if is_in_box[self._words[there.start]] and (is_level or is_alone):
                    self._pair_each(run, there)
                    del places[there]
                    break


def free_runs(taken: bytes | bytearray) -> Iterator[range]:
    return (range(*run.span()) for run in _FREE.finditer(taken))


def _set(partners: list[int], taken: bytearray, own: range, others: range) -> None:
    """Where the two differ in length, their first tokens are partners, and so are their last."""
    head = others[: len(own) - 1]
    partners[own.start : own.stop] = [*head, *[others[-1]] * (len(own) - len(head))]
    taken[own.start : own.stop] = b"\1" * len(own)


def _repeats(model: ModelText) -> Iterator[range]:
    """The blocks that say what an earlier one says, in the same box."""
    seen = set()
    for index, segment in enumerate(model.segments):
        block, run = model.blocks[segment.block], model.of(index)
        if len(run) >= _SHORTEST and block.type != "table":
            if (said := (block.boxes, *model.keys[run.start : run.stop])) in seen:
                yield run
            seen.add(said)


def _equal_runs(model: Sequence[str], page: Sequence[str]) -> Iterator[tuple[int, int, int]]:
    """Each one's start and stop in the model's tokens, and how much later it is in the page's."""
    places = defaultdict(list)
    for there, phrase in enumerate(_phrases(page)):
        places[phrase].append(there)
    reached: dict[int, int] = {}
    for at, candidates in enumerate(map(places.get, _phrases(model))):
        for there in candidates if candidates and len(candidates) <= _MOST_PLACES else ():
            if reached.get(shift := there - at, 0) > at:
                continue
            start, stop, end = at, at + _SHORTEST, min(len(model), len(page) - shift)
            while start > max(0, -shift) and model[start - 1] == page[start - 1 + shift]:
                start -= 1
            while stop < end and model[stop] == page[stop + shift]:
                stop += 1
            reached[shift] = stop
            yield start, stop, shift


def _phrases(keys: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(keys[skip:] for skip in range(_SHORTEST)), strict=False)
