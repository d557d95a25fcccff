"""Steps of alignment for short texts that have no matched neighbour to go by."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from rapidfuzz import fuzz, process

from vllm_deepseek_ocr.checking.alignment import Alignment, free_runs

_FEW = 3
_SPREAD = 6  # A source may list the lines of so many columns in turn.
_NEAREST, _MOST_LINES = 8, 300  # Of the candidates, these many are tried.


def match_anywhere(alignment: Alignment) -> None:
    """Short cells and headings, which the page may list in quite another order."""
    model, page = alignment.model, alignment.page
    places = defaultdict(list)
    for run in free_runs(alignment.page_taken):
        for token in run:
            places[page.keys[token]].append(token)

    def nearest(token: int, to: int) -> Iterator[int]:
        free = places[model.keys[token]]
        middle = bisect_left(free, to)
        near = sorted(
            free[max(0, middle - _NEAREST) : middle + _NEAREST], key=lambda t: abs(t - to)
        )
        return (token for token in near if not alignment.page_taken[token])

    def is_edge(token: int, outside: int) -> bool:
        return page.starts_line(token) or bool(alignment.page_taken[outside])

    def as_one(run: range, expected: int) -> list[int]:
        for start in nearest(run.start, expected):
            stop = start + len(run)
            is_same = model.keys[run.start : run.stop] == page.keys[start:stop]
            is_free = is_same and 1 not in alignment.page_taken[start:stop]
            if is_free and is_edge(start, start - 1) and is_edge(stop, stop):
                return list(range(start, stop))
        return []

    def scrambled(run: range, expected: int) -> list[int]:
        rarest = min(run, key=lambda token: len(places[model.keys[token]]) or len(page))
        centre, found = next(nearest(rarest, expected), expected), {}
        for token in run:
            near = (t for t in nearest(token, centre) if abs(t - centre) <= _SPREAD * len(run))
            found[next((t for t in near if t not in found), -1 - token)] = token
        return list(found) if sum(t >= 0 for t in found) >= max(2, 0.8 * len(run)) else []

    for whole in alignment.unmatched():
        for run in model.by_segment(whole):
            expected = alignment.to_page[run.start - 1] + 1 if run.start else 0
            partners = as_one(run, expected)
            if not partners and not any(token in model.formulas for token in run):
                partners = scrambled(run, expected)
            for token, partner in zip(run, partners, strict=False):
                if partner >= 0:
                    alignment.match(range(token, token + 1), range(partner, partner + 1))
                    places[page.keys[partner]].remove(partner)


def pair_lone_lines(alignment: Alignment) -> None:
    """A misread heading has no neighbour to go by."""
    model, page = alignment.model, alignment.page
    lines: dict[range, str] = {}
    for run in free_runs(alignment.page_taken):
        edges = [token for token in range(run.start, run.stop + 1) if page.starts_line(token)]
        for start, stop in pairwise(edges[:_MOST_LINES]):
            if len(lines) < _MOST_LINES and stop - start <= 3 * _FEW:
                lines[range(start, stop)] = " ".join(page.keys[start:stop])
    for whole in alignment.unmatched() if lines else ():
        for run in model.by_segment(whole):
            text = " ".join(model.keys[run.start : run.stop])
            if run == model.of(model.owners[run.start]) and sum(map(str.isalpha, text)) > _FEW:
                found = process.extractOne(text, lines, scorer=fuzz.ratio, score_cutoff=75)
                if found:
                    alignment.pair(run, found[2])
                    del lines[found[2]]
