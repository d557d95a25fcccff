"""Finds text in a reading for which the page has neither words nor ink."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, groupby

import numpy as np
from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Finding
from vllm_deepseek_ocr.core.text.letters import count_letters
from vllm_deepseek_ocr.core.text.spans import LINE_BREAK, may_cut_markup
from vllm_deepseek_ocr.core.text.tables import plain
from vllm_deepseek_ocr.core.words import Flags
from vllm_deepseek_ocr.reading.checking.comparison import Comparison
from vllm_deepseek_ocr.reading.checking.repair import INK_ERROR, PASSAGE_WORDS, Proposal
from vllm_deepseek_ocr.reading.checking.tokens import word_count

_SPARE_LETTERS = 24  # On a scan, text may exceed its ink by this many letters more: a few words.
_BLANK = 0.1  # Paper is blank if it has room for less than this share of a text.
_ALIKE = 75  # Above this likeness, of 100, unread print may be what the model misread.
_COMPARED = 200  # Only this many letters of a passage are compared, to bound the time.
_COMMON_WORD = 3  # A word of this many letters or fewer may be in any two passages.
_WIDEST_SPACE = 0.7  # In heights of a line. A wider space might hide a short word.
_SPACE = re.compile(rf"(?:\s|{LINE_BREAK.pattern})+")


def find_invented(comparison: Comparison) -> Iterator[tuple[range, Proposal]]:
    """Yield the tokens of each invented passage or word, with its proposal."""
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
    # A box may be wrong, so print outside all boxes may be its text.
    is_outside = ~comparison.are_in([box for block in model.blocks for box in block.boxes])
    elsewhere = coverage.letters[coverage.owners < 0].sum()
    elsewhere += comparison.words.lengths[is_outside & ~comparison.is_matched & ~is_other].sum()
    totals: Counter[tuple[Box, ...]] = Counter()
    for run, letters in passages.items():
        totals[model.blocks[model.block_of(run.start)].boxes] += letters
    spare = 0 if is_exact else _SPARE_LETTERS
    for run, letters in passages.items():
        block, keys = model.block_of(run.start), model.keys_in(run)
        boxes = model.blocks[block].boxes
        room = comparison.room_in(boxes or [Box.whole(comparison.size)], is_other)
        if not comparison.is_pdf:  # Tesseract may pass over a line, and stretch the next over it.
            is_at_edge = comparison.are_in(boxes) & ~comparison.are_in(boxes, 0)
            room += comparison.words.lengths[is_at_edge].sum()
        is_too_long = totals[boxes] > INK_ERROR * room + spare
        # Where a block repeats itself, the words that lack a partner may not be those that it adds.
        if not _are_mostly_in(keys, printed) and (band := _lines_around(comparison, run)):
            is_too_long |= letters > INK_ERROR * comparison.room_in([band], is_other) + spare
        if not is_too_long or _is_spanning_cell(comparison, run) or coverage.is_on_picture(boxes):
            continue
        is_printed = any(comparison.has_unread(block, k) for k in keys if len(k) > _COMMON_WORD)
        is_blank = room < _BLANK * letters and INK_ERROR * elsewhere < letters and not is_printed
        yield run, _proposal(comparison, run, may_remove=is_exact and is_blank)


def _by_block(comparison: Comparison) -> Iterator[range]:
    """Yield the unmatched runs of tokens, cut at the ends of blocks."""
    for whole in comparison.alignment.unmatched():
        for _, group in groupby(whole, comparison.model.block_of):
            tokens = list(group)
            yield range(tokens[0], tokens[-1] + 1)


def _prose(comparison: Comparison, run: range) -> str:
    """Return a run's words outside formulas, whose letters the page may show as other signs."""
    model = comparison.model
    if model.is_plain(run):
        return model.printed[model.starts[run.start] : model.ends[run[-1]]]
    return " ".join(model.keys[token] for token in run if not model.is_formula(token))


def _are_other_words(comparison: Comparison, passages: Iterable[range]) -> Flags:
    """Return which unread words are surely not these passages: vouched for, and unlike them."""
    page, is_other = comparison.page, np.zeros(len(comparison.words), bool)
    unread = np.flatnonzero(~comparison.is_matched).tolist()
    theirs = page.keys_of(unread)
    printed, known = " ".join(theirs), set(theirs)
    for ours in (comparison.model.keys_in(run) for run in passages):
        text = " ".join(ours)[:_COMPARED]
        is_alike = len(printed) > len(text) / 2 and fuzz.partial_ratio(text, printed) > _ALIKE
        if is_alike or _are_mostly_in(ours, known):
            return is_other
    # Only a PDF's words count, since Tesseract is confident of its misreadings too.
    is_other[unread] = comparison.is_pdf and comparison.is_vouched_for(unread)
    return is_other


def _are_mostly_in(keys: Sequence[str], known: set[str]) -> bool:
    """Whether most of these tokens' letters are in known tokens."""
    return 2 * sum(len(key) for key in keys if key in known) > sum(map(len, keys))


def _lines_around(comparison: Comparison, run: range) -> Box | None:
    """Return the lines of a passage's block from the word before it to the word after it."""
    model, page = comparison.model, comparison.page
    block, ends = model.block_of(run.start), model.neighbours(run)
    if not ends or model.blocks[block].type == "table":
        return None
    box = comparison.box_of_block(block)
    sides = {t: comparison.box_of([page.owners[comparison.alignment.to_page[t]]]) for t in ends}
    top, bottom = sides.get(run.start - 1, box).top, sides.get(run.stop, box).bottom
    return box._replace(top=top, bottom=bottom) if top < bottom else None


def _is_spanning_cell(comparison: Comparison, run: range) -> bool:
    """Whether a run only repeats cells, as a model does for one that spans rows or columns."""
    model = comparison.model
    block = model.block_of(run.start)
    is_row = all(model.break_before(token) == model.ROW for token in (run.start, run.stop))
    if is_row or model.blocks[block].type != "table":
        return False
    cells = (model.text_of(i) for i, one in enumerate(model.segments) if one.block == block)
    counts = Counter(text for cell in cells for text in {cell, *LINE_BREAK.split(cell)})
    return all(counts[model.text_of(model.owners[token])] > 1 for token in run)


def _has_no_room(comparison: Comparison, run: range) -> bool:
    """Whether a run is one word whose two neighbours stand side by side on the page."""
    model, page, key = comparison.model, comparison.page, comparison.model.keys[run.start]
    is_word = re.fullmatch(" [A-Za-z]{2,} ", model.text[slice(*model.around(run))])
    if not (is_word and model.share_row(run.start - 1, run.stop)) or model.is_formula(run.start):
        return False
    before, after = (comparison.alignment.to_page[token] for token in (run.start - 1, run.stop))
    words = [page.owners[before], page.owners[after]]
    if after != before + 1 or words[1] != words[0] + 1 or page.starts_line(after):
        return False
    if not 0 < comparison.space_after(words[0]) < _WIDEST_SPACE:
        return False
    # The word may be printed elsewhere in the block, above the line or in a picture.
    is_in_block = comparison.are_in([comparison.box_of_block(model.block_of(run.start))])
    unread = compress(comparison.words.texts, comparison.is_unread & is_in_block)
    is_elsewhere = any(fuzz.ratio(key, text.lower()) > _ALIKE for text in unread)
    return not is_elsewhere and comparison.coverage.is_blank(comparison.box_of(words))


def _proposal(comparison: Comparison, run: range, may_remove: bool) -> Proposal:
    model, block = comparison.model, comparison.model.block_of(run.start)
    spans = [_span(comparison, part) for part in model.by_segment(run)]
    text = plain(model.text[spans[0][0] : spans[-1][1]])
    finding = Finding("invented", comparison.box_of_block(block), model_text=text)
    is_clean = not any(may_cut_markup(model.text[a:b]) for a, b in spans)
    if not (may_remove and (is_clean or run == model.of(model.owners[run.start]))):
        return Proposal(finding)
    return Proposal(finding, tuple(comparison.splice(block, *span) for span in spans))


def _span(comparison: Comparison, run: range) -> tuple[int, int]:
    """Return the stretch of text to remove for a run: with its punctuation, and one space."""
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
