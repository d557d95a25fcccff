"""Matches the model's tokens with the page's, although the two texts may be in different orders.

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
# Equal runs, in tokens: a shorter one may be chance, and one this long is no stock phrase.
_SHORTEST_RUN, _SURE_RUN = 3, 8
# A short run needs support: matches within this many tokens of it, or this share of its context.
_NEARBY, _SAME_CONTEXT = 3 * _SURE_RUN, 0.6
_MOST_PLACES = 12  # A phrase that the page has more often starts no run, which bounds the search.
_LOOSE_END = 6  # This many tokens at a run's end may belong to a neighbour that begins the same.
_MISREAD_TOKENS = 3  # One misreading spans at most this many. More are another text.
# The least likeness of a misread word, of 100: beside a matched word, and with none to support it.
_ALIKE, _ALIKE_ALONE = 60, 75
# The share of tokens that two readings of one text have in common: in order, and in any order.
_SAME_IN_ORDER, _SAME_SCRAMBLED = 0.4, 0.8
_MOST_LINES = 500  # With more short lines left over, a likeness to one of them is chance.
_MOST_PARTS = 40  # The most tokens of one word, which may be spaced out letter by letter.
_NEAREST = 8  # This many places of a word are tried on either side of where it is expected.
_SPREAD = 6  # A PDF may list the lines of this many columns in turn, which spreads a cell's words.


class Pair(NamedTuple):
    """Tokens of the model and of the page that are matched, but spelled differently."""

    model: range
    page: range


class Alignment:
    def __init__(self, model: ModelText, page: PageText, is_in_box: Flags) -> None:
        """`is_in_box` has a row for each block, and a column for each of the page's words."""
        self.model, self.page, self._is_in_box = model, page, is_in_box
        # Each token's partner in the other text, or -1.
        self.to_page, self.to_model = [-1] * len(model), [-1] * len(page)
        # Whether each has a partner, as bytes, which can be searched quickly.
        self.model_taken, self.page_taken = bytearray(len(model)), bytearray(len(page))
        self.pairs: list[Pair] = []
        self._blocks, self._words = model.token_blocks, np.array(page.owners, np.int64)
        runs = list(_equal_runs(model.keys, page.keys))
        # The second copy of a doubled block is matched last, or the two might share the print.
        repeats = list(_repeats(model))
        for is_held_back in (True, False) if repeats else (False,):
            for run in repeats:
                self.model_taken[run.start : run.stop] = [is_held_back] * len(run)
            self._align(runs)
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
        """Return the runs of the model's tokens that have no partner."""
        return list(free_runs(self.model_taken))

    def unmatched_by_segment(self) -> list[range]:
        return [run for whole in self.unmatched() for run in self.model.by_segment(whole)]

    def _match(self, written: range, printed: range) -> None:
        _set_partners(self.to_page, self.model_taken, written, printed)
        _set_partners(self.to_model, self.page_taken, printed, written)
        if self.model.keys_in(written) != self.page.keys_in(printed):
            self.pairs.append(Pair(written, printed))

    def _may_match(self, written: int, printed: int) -> bool:
        return self._anywhere or self._is_in_box[self._blocks[written], self._words[printed]]

    def _after(self, run: range) -> range:
        """Return the page's free tokens that follow the partner of the token before this run."""
        start = self.to_page[run.start - 1] + 1 if run.start else 0
        stop = self.page_taken.find(1, start) if start or not run.start else 0
        return range(start, len(self.page) if stop < 0 else stop)

    def _before(self, run: range) -> range:
        """Return the page's free tokens that lead up to the partner of the token after this run."""
        stop = self.to_page[run.stop] if run.stop < len(self.model) else len(self.page)
        return range(self.page_taken.rfind(1, 0, stop) + 1, stop) if stop >= 0 else range(0)

    def _between(self, run: range) -> range:
        """Return the page's free tokens that lie between the partners of a run's neighbours."""
        after = self._after(run)
        return after if after == self._before(run) else range(0)

    def _match_runs(self, runs: list[tuple[int, int, int]]) -> None:
        """Match equal runs, longest first. One that is partly taken is cut and queued again."""
        waiting = [(start - stop, start, shift) for start, stop, shift in runs]
        heapq.heapify(waiting)
        is_extended = False
        while waiting:
            length, start, shift = heapq.heappop(waiting)
            if -length < _SURE_RUN and not is_extended:  # Before any stock phrase is matched.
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
                    if len(part) >= _SHORTEST_RUN:
                        heapq.heappush(waiting, (-len(part), start + part.start, shift))
            elif written := self._trimmed(range(own.start, own.stop), shift):
                self._match(written, range(written.start + shift, written.stop + shift))

    def _trimmed(self, run: range, shift: int) -> range:
        """Cut a run back to the breaks near its ends, or to nothing if it is a stock phrase.

        A dropped row often begins as the next one does, and must stay unmatched as a whole.
        """
        model, reach = self.model, min(_LOOSE_END, len(run) // 2)
        start = max(range(run.start, run.start + reach + 1), key=model.break_before)
        stop = max(range(run.stop, run.stop - reach - 1, -1), key=model.break_before)
        if len(run) >= _SURE_RUN or min(map(model.break_before, (start, stop))) >= model.LINE:
            return range(start, stop)
        around = slice(max(0, start - _SURE_RUN), stop + _SURE_RUN)
        is_near = any(p >= 0 and abs(p - start - shift) <= _NEARBY for p in self.to_page[around])
        ours = set(model.keys[around])
        theirs = set(self.page.keys[max(0, start + shift - _SURE_RUN) : stop + shift + _SURE_RUN])
        is_alike = len(ours & theirs) >= _SAME_CONTEXT * min(len(ours), len(theirs))
        # Of a phrase that is said twice, only the neighbours can tell which is which.
        beside = (model.keys[max(0, at) : at + len(run)] for at in (run.start - len(run), run.stop))
        is_twice = model.keys_in(run) in beside
        return range(start, stop) if (is_near or is_alike) and not is_twice else range(0)

    def _extend(self, run: range, alike: bool = False, in_sentence: bool = False) -> None:
        """Match a run from both ends, while the letters are the same, however they are split."""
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
        """Return how many of the first tokens of each side spell the same, if any do."""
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
        """Return how many tokens of each side are a misreading that follows a matched token."""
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
        """Match single tokens in order, if enough of a run is like the print in its place."""
        there = self._between(run)
        ours, theirs = self.model.keys_in(run), self.page.keys_in(there)
        if Indel.normalized_similarity(ours, theirs) >= _SAME_IN_ORDER:
            for same in Indel.editops(ours, theirs).as_matching_blocks()[:-1]:
                if self._may_match(run[same.a], there[same.b]):
                    self._match(run[same.a :][: same.size], there[same.b :][: same.size])

    def _pair_between(self, run: range) -> None:
        """Pair a short run with other words in its place, if they are level with a neighbour.

        This comes early, or a misread number might be matched with the same number elsewhere.
        """
        model, page, there = self.model, self.page, self._between(run)
        parts = list(model.by_segment(run))
        if len(parts) == 1 and 0 < len(there) <= _MISREAD_TOKENS >= len(run):
            pairs = [(run, there)] if len(run) == len(there) or model.is_plain(run) else []
        elif len(run) == len(there) and max(map(len, parts)) <= _MISREAD_TOKENS:
            pairs = [(part, there[part.start - run.start :][: len(part)]) for part in parts]
        else:
            return
        for own, others in pairs:
            anchors = [at for at in (run.start - 1, run.stop) if model.share_row(at, own.start)]
            if any(page.are_level(self.to_page[at], t) for at in anchors for t in others):
                self._pair_each(own, others)

    def _pair_each(self, own: range, others: range) -> None:
        """Pair two runs token by token where that fits, so that each token is judged alone."""
        ours, theirs = self.model.keys_in(own), self.page.keys_in(others)
        if len(own) > 1 and set(ours) & set(theirs) and sorted(ours) == sorted(theirs):
            return  # The same words in another order.
        both = zip(ours, theirs, strict=False)
        are_alike = all(len(a) == len(b) or fuzz.ratio(a, b) >= _ALIKE for a, b in both)
        if len(own) == len(others) and are_alike:
            for index in range(len(own)):
                self._match(own[index : index + 1], others[index : index + 1])
        else:
            self._match(own, others)

    def _match_scattered(self) -> None:
        """Match short cells, headings and formulas, which the page may list in another order."""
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
            near = own[max(0, middle - _NEAREST) : middle + _NEAREST]
            return (t for t in sorted(near, key=lambda t: abs(t - to)) if not self.page_taken[t])

        def as_one(run: range, expected: int) -> list[int]:
            for start in nearest(run.start, expected):
                stop, taken = start + len(run), self.page_taken
                is_same = model.keys_in(run) == page.keys[start:stop]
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
            is_prose = len(set(model.keys_in(run))) > _SURE_RUN and model.is_plain(run)
            for token in run:
                near = (t for t in nearest(token, expected) if abs(t - centre) <= reach)
                near = (t for t in near if not (is_prose and page.is_in_sentence(t)))
                found[partner := next((t for t in near if t not in found), -1 - token)] = token
                expected = partner if partner >= 0 else centre
            count = sum(partner >= 0 for partner in found)
            return list(found) if count > 1 and count >= _SAME_SCRAMBLED * len(run) else []

        for run in self.unmatched_by_segment():
            if self._anywhere and not model.is_plain(run):  # A formula's letters occur anywhere.
                continue
            expected = max(0, self.to_page[run.start - 1] + 1) if run.start else 0
            partners = as_one(run, expected) or scrambled(run, expected)
            for token, partner in zip(run, partners, strict=False):
                if partner >= 0:
                    self._match(range(token, token + 1), range(partner, partner + 1))
                    with suppress(ValueError):  # The end of a run may be outside the box.
                        places(token).remove(partner)

    def _pair_by_place(self) -> None:
        """Pair misread headings and values of forms, which have no matched neighbour, by place."""
        model, page = self.model, self.page
        places = {
            there: " ".join(page.keys_in(there))
            for whole in free_runs(self.page_taken)
            for there in page.by_line(whole)
            if len(there) <= _MISREAD_TOKENS
        }
        for run in self.unmatched_by_segment():
            if len(run) > _MISREAD_TOKENS or not model.is_plain(run) or len(places) > _MOST_LINES:
                continue
            text = " ".join(model.keys_in(run))
            is_in_box = self._is_in_box[self._blocks[run.start]]
            anchors = [self.to_page[at] for at in model.neighbours(run)]
            alike = process.extract(text, places, scorer=fuzz.ratio, score_cutoff=_ALIKE_ALONE)
            for _, _, there in alike:
                is_level = any(at >= 0 and page.are_level(at, there.start) for at in anchors)
                is_alone = run == model.of(model.owners[run.start]) and not text[0].isdigit()
                if is_in_box[self._words[there.start]] and (is_level or is_alone):
                    self._pair_each(run, there)
                    del places[there]
                    break


def free_runs(taken: bytes | bytearray) -> Iterator[range]:
    return (range(*run.span()) for run in _FREE.finditer(taken))


def _set_partners(partners: list[int], taken: bytearray, own: range, others: range) -> None:
    """Record partners. In runs of unequal length, the first tokens pair and so do the last."""
    head = others[: len(own) - 1]
    partners[own.start : own.stop] = [*head, *[others[-1]] * (len(own) - len(head))]
    taken[own.start : own.stop] = b"\1" * len(own)


def _repeats(model: ModelText) -> Iterator[range]:
    """Yield the tokens of each block that repeats an earlier one with the same box."""
    seen = set()
    for index, segment in enumerate(model.segments):
        block, run = model.blocks[segment.block], model.of(index)
        if len(run) >= _SHORTEST_RUN and block.type != "table":
            if (said := (block.boxes, *model.keys_in(run))) in seen:
                yield run
            seen.add(said)


def _equal_runs(model: Sequence[str], page: Sequence[str]) -> Iterator[tuple[int, int, int]]:
    """Yield each equal run's start and stop in `model`, and how much later it is in `page`."""
    places = defaultdict(list)
    for there, phrase in enumerate(_phrases(page)):
        places[phrase].append(there)
    reached: dict[int, int] = {}
    for at, candidates in enumerate(map(places.get, _phrases(model))):
        for there in candidates if candidates and len(candidates) <= _MOST_PLACES else ():
            if reached.get(shift := there - at, 0) > at:
                continue
            start, stop, end = at, at + _SHORTEST_RUN, min(len(model), len(page) - shift)
            while start > max(0, -shift) and model[start - 1] == page[start - 1 + shift]:
                start -= 1
            while stop < end and model[stop] == page[stop + shift]:
                stop += 1
            reached[shift] = stop
            yield start, stop, shift


def _phrases(keys: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(keys[skip:] for skip in range(_SHORTEST_RUN)), strict=False)
