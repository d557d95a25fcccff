"""The first step of alignment: runs of equal tokens, the longest first, wherever they are."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import or_

from vllm_deepseek_ocr.checking.alignment import Alignment, free_runs
from vllm_deepseek_ocr.checking.model_text import ModelText

_SHORTEST = 3
# A more common phrase starts no match, which keeps the work linear. Matches still run through it.
_MOST_PLACES = 8
_LOOSE_END = 8  # So many tokens at a match's end may be equal by chance.
_LONG = 16
_SURE = 6  # A shorter match needs another near it.


def match_long_runs(alignment: Alignment, extend: Callable[[], None]) -> None:
    """`extend` is called once the long ones are matched, before any stock phrase is."""
    model = alignment.model
    waiting: list[tuple[int, int, int, int]] = []

    def add(at: int, there: int, length: int) -> None:
        if length >= _SHORTEST:
            is_there = _is_in_box(alignment, at + length // 2, there + length // 2)
            heapq.heappush(waiting, (-length * (1 + is_there), at, there, length))

    for start, stop, shift in _equal_runs(model.keys, alignment.page.keys):
        start, stop = _trimmed(model, start, stop)
        add(start, start + shift, stop - start)
    is_extended = False
    while waiting:
        if waiting[0][0] > -_LONG and not is_extended:
            extend()
            is_extended = True
        _, at, there, length = heapq.heappop(waiting)
        written, printed = range(at, at + length), range(there, there + length)
        own = alignment.model_taken[at : written.stop]
        others = alignment.page_taken[there : printed.stop]
        if 1 in own or 1 in others:
            for part in free_runs(bytes(map(or_, own, others))):
                add(at + part.start, there + part.start, len(part))
        elif not _is_chance(alignment, written, printed):
            alignment.match(written, printed)


def _is_in_box(alignment: Alignment, written: int, printed: int) -> bool:
    """This tells apart two places with the same words, such as two tables' heads."""
    model, page = alignment.model, alignment.page
    x, _, _, y = page.words.boxes[page.owners[printed]].tolist()
    boxes = model.blocks[model.segment_of(written).block].boxes
    return any(left <= x <= right and top <= y <= bottom for left, top, right, bottom in boxes)


def _equal_runs(model: Sequence[str], page: Sequence[str]) -> Iterator[tuple[int, int, int]]:
    """Each one's start and stop in the model's tokens, and how much later it is in the page's."""
    places = defaultdict(list)
    for there, phrase in enumerate(_phrases(page)):
        places[phrase].append(there)
    reached: dict[int, int] = {}
    for at, candidates in enumerate(map(places.get, _phrases(model))):
        if not candidates or len(candidates) > _MOST_PLACES:
            continue
        for there in candidates:
            if reached.get(shift := there - at, 0) > at:
                continue
            start, stop, end = at, at + _SHORTEST, min(len(model), len(page) - shift)
            while start > max(0, -shift) and model[start - 1] == page[start - 1 + shift]:
                start -= 1
            while stop < end and model[stop] == page[stop + shift]:
                stop += 1
            reached[shift] = stop
            if stop - start > _SHORTEST or len(candidates) == 1:
                yield start, stop, shift


def _phrases(keys: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(keys[skip:] for skip in range(_SHORTEST)), strict=False)


def _trimmed(model: ModelText, start: int, stop: int) -> tuple[int, int]:
    """To a break. A dropped row often begins as the next one does, and must stay whole."""
    reach = min(_LOOSE_END, (stop - start) // 2)
    return (
        max(range(start, start + reach + 1), key=model.break_before),
        max(range(stop, stop - reach - 1, -1), key=model.break_before),
    )


def _is_chance(alignment: Alignment, written: range, printed: range) -> bool:
    """A stock phrase, in a passage that is otherwise unlike the page."""
    model = alignment.model
    if len(written) >= _SURE or min(map(model.break_before, (written.start, written.stop))) >= 2:
        return False
    phrase, size = model.keys[written.start : written.stop], len(written)
    beside = (model.keys[max(0, at) : at + size] for at in (written.start - size, written.stop))
    if phrase in beside:  # It is said twice, and only its neighbours can tell which is which.
        return True
    for token in range(max(0, written.start - _SURE), min(len(model), written.stop + _SURE)):
        partner = alignment.to_page[token]
        if partner >= 0 and abs(partner - printed.start) <= 3 * _SURE:
            return False
    around = model.keys[max(0, written.start - _SURE) : written.stop + _SURE]
    there = alignment.page.keys[max(0, printed.start - _SURE) : printed.stop + _SURE]
    return len(set(around) & set(there)) < 0.6 * min(len(set(around)), len(set(there)))
