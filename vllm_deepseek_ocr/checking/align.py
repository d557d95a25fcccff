"""Alignment, from the surest step to the least. Each works on what the others have left."""

from collections.abc import Iterator

from vllm_deepseek_ocr.checking.alignment import Alignment
from vllm_deepseek_ocr.checking.far_matches import match_anywhere, pair_lone_lines
from vllm_deepseek_ocr.checking.long_matches import match_long_runs
from vllm_deepseek_ocr.checking.model_text import ModelText
from vllm_deepseek_ocr.checking.near_matches import (
    extend,
    match_in_place,
    pair_at_ends,
    pair_in_row,
    pair_in_sentence,
)
from vllm_deepseek_ocr.checking.page_text import PageText

_SHORTEST_REPEAT = 7


def align(model: ModelText, page: PageText) -> Alignment:
    alignment = Alignment(model, page)
    if not len(page):
        return alignment
    # A passage that is written twice waits, or each copy might get a part of the page's one.
    repeats = list(_repeats(model))
    for run in repeats:
        alignment.model_taken[run.start : run.stop] = b"\1" * len(run)
    _align_the_rest(alignment)
    for run in repeats:
        alignment.model_taken[run.start : run.stop] = bytes(len(run))
    if repeats:
        _align_the_rest(alignment)
    return alignment


def _repeats(model: ModelText) -> Iterator[range]:
    seen = set()
    for index, segment in enumerate(model.segments):
        if (
            len(run := model.of(index)) >= _SHORTEST_REPEAT
            and model.blocks[segment.block].type != "table"
        ):
            if (keys := tuple(model.keys[run.start : run.stop])) in seen:
                yield run
            seen.add(keys)


def _align_the_rest(alignment: Alignment) -> None:
    def extend_sentences() -> None:
        for run in alignment.unmatched():
            extend(alignment, run, in_sentence=True)

    match_long_runs(alignment, extend_sentences)
    for step in (extend, match_in_place, extend, pair_in_sentence):
        for run in alignment.unmatched():
            step(alignment, run)
    match_anywhere(alignment)
    for step in (extend, pair_in_row, pair_at_ends):
        for run in alignment.unmatched():
            step(alignment, run)
    pair_lone_lines(alignment)
