"""Text for which the page has neither words nor ink."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress

import numpy as np
from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Finding
from vllm_deepseek_ocr.core.words import Flags
from vllm_deepseek_ocr.reading.checking.comparison import Comparison
from vllm_deepseek_ocr.reading.checking.repair import PASSAGE_WORDS, Proposal, Splice
from vllm_deepseek_ocr.reading.checking.tokens import has_markup, plain, word_count
from vllm_deepseek_ocr.reading.pdf.reference import count_letters

# Text is too long for its ink at this many times what that seems to hold, and on a scan some more.
_TOO_LONG, _SPARE_LETTERS = 2.2, 24
_BLANK = 0.1  # Paper is blank that has room for less than this share of a text.
_ALIKE, _COMPARED = 75, 200  # Of 100, in so many letters of a passage.
_COMMON = 3  # A word of so few letters may be in any two passages.
_WIDEST_SPACE = 0.7  # In heights of a line.
_SPACE = re.compile(r"(?:\s|<br>)+")
_WHOLE_MARKUP = re.compile(r"(\*\*?)[^*]+\1|<(\w+)>[^<]*</\2>|<br>|\n|&#?\w{1,8};")


def find_invented(comparison: Comparison) -> Iterator[tuple[range, Proposal]]:
    """Each with its tokens."""
    model, coverage = comparison.model, comparison.coverage
    is_exact = comparison.is_pdf and not comparison.is_scan and bool(comparison.is_matched.any())
    passages = {}
    for run in _by_block(comparison):
        if word_count(text := _prose(comparison, run)) >= PASSAGE_WORDS:
            passages[run] = count_letters(text)
        elif is_exact and _has_no_room(comparison, run):
            yield run, _proposal(comparison, run, may_remove=True)
    if not passages:
        return
    is_other, printed = _are_other_words(comparison, passages), set(comparison.page.keys)
    # A box may be wrong, and its text stand where no block is.
    is_outside = ~comparison.are_in([box for block in model.blocks for box in block.boxes])
    elsewhere = coverage.letters[coverage.owners < 0].sum()
    elsewhere += comparison.words.lengths[is_outside & ~comparison.is_matched & ~is_other].sum()
    totals: Counter[tuple[Box, ...]] = Counter()
    for run, letters in passages.items():
        totals[model.blocks[model.segment_of(run.start).block].boxes] += letters
    spare = 0 if is_exact else _SPARE_LETTERS
    for run, letters in passages.items():
        block, keys = model.segment_of(run.start).block, model.keys[run.start : run.stop]
        boxes = model.blocks[block].boxes
        room = comparison.room_in(boxes or [Box.whole(comparison.size)], is_other)
        if not comparison.is_pdf:  # Tesseract may pass over a line, and stretch the next over it.
            is_at_edge = comparison.are_in(boxes) & ~comparison.are_in(boxes, 0)
            room += comparison.words.lengths[is_at_edge].sum()
        is_too_long = totals[boxes] > _TOO_LONG * room + spare
        # Where a block repeats itself, the words that lack a partner may not be those that it adds.
        if not _are_among(keys, printed) and (band := _band(comparison, run)):
            is_too_long |= letters > _TOO_LONG * comparison.room_in([band], is_other) + spare
        if not is_too_long or _is_spanning_cell(comparison, run) or coverage.is_on_picture(boxes):
            continue
        is_printed = any(len(key) > _COMMON and comparison.has_unread(block, key) for key in keys)
        is_blank = room < _BLANK * letters and _TOO_LONG * elsewhere < letters and not is_printed
        yield run, _proposal(comparison, run, may_remove=is_exact and is_blank)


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
    """Its words outside formulas, whose letters the page may show as other signs."""
    model = comparison.model
    if model.is_plain(run):
        return model.printed[model.starts[run.start] : model.ends[run[-1]]]
    return " ".join(model.keys[token] for token in run if not model.is_formula(token))


def _are_other_words(comparison: Comparison, passages: Iterable[range]) -> Flags:
    """The unread words that are surely none of these passages: vouched for, and unlike them."""
    page, is_other = comparison.page, np.zeros(len(comparison.words), bool)
    unread = np.flatnonzero(~comparison.is_matched).tolist()
    theirs = [page.keys[token] for word in unread for token in page.of(word)]
    printed, known = " ".join(theirs), set(theirs)
    for ours in (comparison.model.keys[run.start : run.stop] for run in passages):
        text = " ".join(ours)[:_COMPARED]
        is_alike = 2 * len(printed) > len(text) and fuzz.partial_ratio(text, printed) > _ALIKE
        if is_alike or _are_among(ours, known):
            return is_other
    # Tesseract is sure of its misreadings too.
    is_other[unread] = comparison.is_pdf and comparison.is_vouched_for(unread)
    return is_other


def _are_among(keys: Sequence[str], known: set[str]) -> bool:
    """Whether most of their letters are in known words."""
    return 2 * sum(len(key) for key in keys if key in known) > sum(map(len, keys))


def _band(comparison: Comparison, run: range) -> Box | None:
    """The lines of its block from the word before a passage to the word after it."""
    model, page = comparison.model, comparison.page
    block = model.segment_of(run.start).block
    ends = [token for token in (run.start - 1, run.stop) if model.share_row(token, run.start)]
    if not ends or model.blocks[block].type == "table":
        return None
    box = comparison.box_of_block(block)
    sides = {t: comparison.box_of([page.owners[comparison.alignment.to_page[t]]]) for t in ends}
    top, bottom = sides.get(run.start - 1, box).top, sides.get(run.stop, box).bottom
    return box._replace(top=top, bottom=bottom) if top < bottom else None


def _is_spanning_cell(comparison: Comparison, run: range) -> bool:
    """A model may write a cell that spans rows or columns once for each of them."""
    model = comparison.model
    block = model.blocks[model.segment_of(run.start).block]
    cells = [model.text_of(model.owners[part.start]) for part in model.by_segment(run)]
    is_row = all(model.break_before(token) == model.ROW for token in (run.start, run.stop))
    return (
        block.type == "table" and not is_row and all(block.text.count(f">{c}<") > 1 for c in cells)
    )


def _has_no_room(comparison: Comparison, run: range) -> bool:
    """Of a single word, whose two neighbours stand side by side on the page."""
    model, page, key = comparison.model, comparison.page, comparison.model.keys[run.start]
    is_word = re.fullmatch(" [A-Za-z]{2,} ", model.text[slice(*model.around(run))])
    if not (is_word and model.share_row(run.start - 1, run.stop)) or model.is_formula(run.start):
        return False
    before, after = (comparison.alignment.to_page[token] for token in (run.start - 1, run.stop))
    words = page.words_of(range(before, after + 1)) if after == before + 1 else range(0)
    if len(words) != 2 or page.starts_line(after):
        return False
    left, right = comparison.words.boxes[words]
    is_close = 0 < right[0] - left[2] < _WIDEST_SPACE * (left[3] - left[1])
    # It may be printed elsewhere in the block, above the line or in a picture.
    is_unread = comparison.has_tokens & ~comparison.is_matched
    is_unread &= comparison.are_in([comparison.box_of_block(model.segment_of(run.start).block)])
    is_elsewhere = any(
        fuzz.ratio(key, text.lower()) > _ALIKE
        for text in compress(comparison.words.texts, is_unread)
    )
    return bool(
        is_close and not is_elsewhere and comparison.coverage.is_blank(comparison.box_of(words))
    )


def _proposal(comparison: Comparison, run: range, may_remove: bool) -> Proposal:
    model, block = comparison.model, comparison.model.segment_of(run.start).block
    spans = [_span(comparison, part) for part in model.by_segment(run)]
    text = plain(model.text[spans[0][0] : spans[-1][1]])
    finding = Finding("invented", comparison.box_of_block(block), model_text=text)
    is_clean = not any(has_markup(_WHOLE_MARKUP.sub("", model.text[a:b])) for a, b in spans)
    if not (may_remove and (is_clean or run == model.of(model.owners[run.start]))):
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
