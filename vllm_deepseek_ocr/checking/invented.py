"""Text for which the page has neither words nor ink."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from vllm_deepseek_ocr.checking.comparison import Comparison
from vllm_deepseek_ocr.checking.model_text import has_markup, plain
from vllm_deepseek_ocr.checking.repair import PASSAGE_WORDS, Proposal, Splice
from vllm_deepseek_ocr.checking.tokens import word_count
from vllm_deepseek_ocr.pages.areas import share_under
from vllm_deepseek_ocr.pages.reference import count_letters
from vllm_deepseek_ocr.schema.blocks import Box
from vllm_deepseek_ocr.schema.findings import Finding

# Text is far too long for its ink at this many times what that seems to hold, and some more.
_TOO_LONG, _SPARE_LETTERS = 2.2, 30
_SPACE = re.compile(r"(?:\s|<br>)+")
_WHOLE_MARKUP = re.compile(r"\\\(.*?\\\)|(\*\*?)[^*]+\1|<(\w+)>[^<]*</\2>|<br>|\n|&#?\w{1,8};")


def find_invented(comparison: Comparison) -> Iterator[tuple[range, Proposal]]:
    """Each with its tokens."""
    model, coverage, page = comparison.model, comparison.coverage, Box.whole(comparison.size)
    places: dict[tuple[Box, ...], list[range]] = defaultdict(list)
    for run in _by_block(comparison):
        places[model.blocks[model.segment_of(run.start).block].boxes].append(run)
    # A box may be wrong, and its text stand where no block is.
    elsewhere = float(coverage.letters[coverage.owners < 0].sum())
    for boxes, runs in places.items():
        texts = {run: _prose(comparison, run) for run in runs}
        passages = [run for run in runs if word_count(texts[run]) >= PASSAGE_WORDS]
        letters = sum(count_letters(texts[run]) for run in passages)
        room = coverage.room_in(boxes or [page]) if passages else 0
        disputed = _disputed_letters(comparison, boxes or [page]) if passages else 0
        room += 0 if comparison.is_pdf else disputed
        is_exact = comparison.is_pdf and bool(comparison.is_matched.any())
        if letters > _TOO_LONG * room + (0 if is_exact else _SPARE_LETTERS):
            may_remove = is_exact and letters > 2 * _TOO_LONG * (room + elsewhere + disputed)
            yield from ((run, _proposal(comparison, run, may_remove)) for run in passages)
        elif boxes:
            seen: Counter[str] = Counter()
            for run in passages:  # The same block twice.
                seen[texts[run]] += 1
                if seen[texts[run]] > 1 and letters > 1.3 * room:
                    yield run, _proposal(comparison, run, may_remove=False)
        for run in runs if is_exact else ():
            if run not in passages and texts[run].isalpha() and _has_no_room(comparison, run):
                yield run, _proposal(comparison, run, may_remove=True)


def _disputed_letters(comparison: Comparison, boxes: Sequence[Box]) -> int:
    """Of the words there that neither the model nor their font vouches for. Either may be wrong."""
    words, is_vouched_for = comparison.words, comparison.is_matched | comparison.trust.is_confirmed
    is_inside = share_under(np.array(boxes, float), words.boxes, comparison.size) > 0.5
    if not comparison.is_pdf:
        is_inside &= comparison.trust.is_sure | comparison.is_on_print
    return sum(compress(map(len, words.texts), is_inside & ~is_vouched_for))


def _by_block(comparison: Comparison) -> Iterator[range]:
    model = comparison.model
    for whole in comparison.alignment.unmatched():
        start = whole.start
        for part in model.by_segment(whole):
            block = model.segment_of(part.start).block
            if part.stop == whole.stop or model.segment_of(part.stop).block != block:
                yield range(start, part.stop)
                start = part.stop


def _prose(comparison: Comparison, run: range) -> str:
    """Without formulas, whose letters the page may show as other signs."""
    model = comparison.model
    if not any(token in model.formulas for token in run):
        return plain(model.source(run))
    return " ".join(model.keys[token] for token in run if token not in model.formulas)


def _has_no_room(comparison: Comparison, run: range) -> bool:
    """Of a single word, whose two neighbours stand side by side on the page."""
    model, page, words = comparison.model, comparison.page, comparison.words
    if len(run) > 1 or len(model.keys[run.start]) < 2 or not model.keys[run.start].isascii():
        return False
    if model.break_before(run.start) > 1 or model.break_before(run.stop) > 1:
        return False
    before, after = (comparison.alignment.to_page[token] for token in (run.start - 1, run.stop))
    if after != before + 1 or page.starts_line(after):
        return False
    if page.owners[after] != page.owners[before] + 1:
        return False
    left, right = words.boxes[page.owners[before]], words.boxes[page.owners[after]]
    around = model.text[model.starts[run.start] - 1] + model.text[model.ends[run.start]]
    return around == "  " and 0 < right[0] - left[2] < 0.7 * (left[3] - left[1])


def _proposal(comparison: Comparison, run: range, may_remove: bool) -> Proposal:
    model, block = comparison.model, comparison.model.segment_of(run.start).block
    spans = [_span(comparison, part) for part in model.by_segment(run)]
    text = plain(model.text[spans[0][0] : spans[-1][1]])
    finding = Finding("invented", comparison.box_of_block(block), model_text=text)
    is_clean = not any(has_markup(_WHOLE_MARKUP.sub("", model.text[a:b])) for a, b in spans)
    is_cut = any(t in model.formulas for t in (run.start, run[-1])) and len(spans) == 1
    is_whole = run == model.of(model.owners[run.start])
    if not (may_remove and (is_whole or (is_clean and not is_cut))):
        return Proposal(finding)
    return Proposal(finding, tuple(Splice.at(model, block, *span) for span in spans))


def _span(comparison: Comparison, run: range) -> tuple[int, int]:
    """With its punctuation, and the space on one side."""
    model = comparison.model
    segment, own = model.segment_of(run.start), model.of(model.owners[run.start])
    start, end = model.starts[run.start], model.ends[run[-1]]
    if run.start == own.start:
        start = segment.start
    elif space := _SPACE.search(model.text, model.ends[run.start - 1], start):
        start = space.start()
    if run.stop == own.stop:
        return start, segment.end
    if space := _SPACE.search(model.text, end, model.starts[run.stop]):
        return start, space.end() if run.start == own.start else space.start()
    return start, model.starts[run.stop]
