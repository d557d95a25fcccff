"""Passages of the page that are not in the reading, and whether each belongs in it."""

import re
from collections.abc import Container, Iterator
from itertools import groupby, pairwise

import numpy as np
from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.schema import Finding
from vllm_deepseek_ocr.core.words import FORMULA, GLUED, LOWERED, RAISED, RIGHT_TO_LEFT, SIDEWAYS
from vllm_deepseek_ocr.reading.checking.comparison import Comparison
from vllm_deepseek_ocr.reading.checking.layout import (
    SENTENCE_END,
    is_in_margin,
    is_outermost,
    reads_as_body,
)
from vllm_deepseek_ocr.reading.checking.placement import Passage, Placer
from vllm_deepseek_ocr.reading.checking.repair import PASSAGE_WORDS, Edit, Gap, Proposal, Splice
from vllm_deepseek_ocr.reading.checking.table_repairs import restore_in_tables
from vllm_deepseek_ocr.reading.checking.tokens import word_count

_SECOND_READERS_WORDS = 5  # Fewer may be Tesseract's own reading of dirt or of a formula.
_READABLE = 0.6  # With this share of its letters vouched for, a passage is no garbled font's.
_LONGER = 2.2  # So many times as long as the model's stray text, a passage cannot be that text.
_AGREEMENT = 0.9  # The share of the model's words that Tesseract must have too.
_ALIKE = 70  # Of 100.
_MANY_WORDS = 8  # So many are no label, and no stray part of a formula.
# Text in a figure is prose if it has so many longer words in all, and in each line.
_PARAGRAPH, _LONG_LINE = 14, 4.5
_LONGEST_CELL = 6  # Words. Longer lines side by side are columns of text.
_REGION_GAP, _TALLEST_ROW = 1.6, 5  # In heights of the text.
_SMALLEST, _LARGEST = 0.62, 2.5  # Beyond these sizes, a few words are ruby or an ornament.
_TITLE, _TITLE_OF_PAGE = 1.3, 0.016  # The least size of a title, beside the text and the page.
_MARK = 0.85  # A word that is smaller than this, beside its neighbours, is a footnote's mark.
_BY_DRAWING = 0.01  # With this share of drawings around them, a few words are a label.
_NAME = re.compile(r"[^\W\d_]{3}|[^\W\d_a-zA-Z\xb5\u0370-\u03ff\u2100-\u214f\U0001d400-\U0001d7ff]")
_FIGURE = re.compile(r"\d[\d.,]")
_SIGN = re.compile(r"^[+/\u2212]$|[=^\\{}|<>\xb1\xd7]|^[\u0370-\u03ff]$")


def find_omitted(comparison: Comparison, removed: Container[int]) -> Iterator[Proposal]:
    """`removed` are the model's tokens that are to be taken out."""
    if not (pieces := _missing_pieces(comparison)):
        return
    placer, scraps = Placer(comparison, removed), list[int]()
    in_tables, pieces = restore_in_tables(placer, pieces)
    others = (
        passage for passage in _gather(placer, pieces) if _belongs_in_text(comparison, passage)
    )
    for passage, edits in (*in_tables, *((passage, None) for passage in others)):
        words = passage.words
        is_sure = comparison.is_vouched_for(words)
        lengths = comparison.words.lengths[words] * comparison.has_tokens[words]
        is_readable = lengths[is_sure].sum() > _READABLE * lengths.sum()
        if not _is_missing(placer, words, is_readable):
            continue
        is_alone = edits is None and passage.is_alone
        if is_alone and not _stands_alone(comparison, passage):
            scraps += [] if _is_by_figure(comparison, words) else words
            continue
        text = comparison.page.written(words)
        finding = Finding(
            "omitted", comparison.box_of(words), reference_text=text if is_readable else ""
        )
        edits = placer.edits_for(passage) if edits is None else edits
        if comparison.is_pdf and edits and is_sure.all() and _reads_in_a_line(comparison, words):
            yield Proposal(finding, edits)
        elif word_count(text) >= PASSAGE_WORDS:
            yield Proposal(finding, gap=_gap(comparison, finding, edits, words))
        elif is_readable and not _is_formula(comparison, words):
            yield Proposal(finding)
    # A chart's labels, or a formula's parts. With boxes, the model had its chance to mark them.
    if len(scraps) >= _MANY_WORDS and any(block.boxes for block in comparison.blocks):
        text = comparison.page.written(scraps) if comparison.is_vouched_for(scraps).all() else ""
        yield Proposal(Finding("omitted", comparison.box_of(scraps), reference_text=text))


def _missing_pieces(comparison: Comparison) -> list[range]:
    """The runs of words that have no partner, cut at the ends of lines."""
    words, has_tokens, lines = comparison.words, comparison.has_tokens, comparison.words.lines
    is_missing = has_tokens & ~comparison.is_matched
    for word in np.flatnonzero(is_missing & comparison.coverage.are_formula(words.boxes)).tolist():
        is_missing[word] = comparison.page.is_in_sentence(comparison.page.of(word)[0])
    # Bullets and dashes go with the words around them in their line.
    marks = np.flatnonzero(~has_tokens & np.isin(lines, lines[is_missing]))
    worded = np.flatnonzero(has_tokens)
    for mark, place in zip(marks.tolist(), np.searchsorted(worded, marks).tolist(), strict=True):
        sides = [w for w in worded[max(0, place - 1) : place + 1] if lines[w] == lines[mark]]
        is_attached = mark and words.traits[mark - 1] & GLUED and is_missing[mark - 1]
        is_missing[mark] = is_missing[sides].all() or is_attached
    for line in np.unique(lines[is_missing & words.starts_line]).tolist():
        if line and comparison.layout.is_marker(line - 1):
            marker = comparison.layout.words_in(line - 1)[0]
            is_missing[marker] |= not has_tokens[marker]
    chosen = np.flatnonzero(is_missing)
    ends = np.flatnonzero((np.diff(chosen) > 1) | (np.diff(lines[chosen]) > 0)) + 1
    return [range(piece[0], piece[-1] + 1) for piece in np.split(chosen, ends) if len(piece)]


def _gather(placer: Placer, pieces: list[range]) -> Iterator[Passage]:
    """The pieces as gaps in the model's blocks, and as paragraphs and tables of their own."""
    comparison, passages, rest = placer.comparison, list[Passage](), list[range]()
    layout, lines = comparison.layout, comparison.words.lines
    for sides, group in groupby(pieces, placer.gap_around):
        if sides:
            yield Passage(list(group), before=sides[0], after=sides[1])
        else:
            rest += group
    ending_in: dict[int | None, Passage] = {}
    for is_table, rows in _rows(comparison, rest):
        own = [piece for row in rows for piece in row]
        if is_table:
            passages.append(Passage(own, rows))
            continue
        for piece in own:
            line, passage = lines[piece[0]], None
            if piece[0] == layout.words_in(line)[0]:
                passage = ending_in.pop(layout.in_paragraph(line, -1), None)
            if passage is None:
                passages.append(passage := Passage([]))
            passage.pieces.append(piece)
            if piece[-1] == layout.words_in(line)[-1]:
                ending_in[line] = passage
    for passage in (passage for passage in passages if not passage.rows):
        passage.before = _neighbour(comparison, passage.pieces[0][0], -1)
        passage.after = _neighbour(comparison, passage.pieces[-1][-1], 1)
        if _is_own_paragraph(comparison, passage):
            passage.before = passage.after = None
    yield from passages if comparison.is_pdf else _in_regions(comparison, passages)


def _rows(comparison: Comparison, pieces: list[range]) -> Iterator[tuple[bool, list[list[range]]]]:
    """Runs of rows, and whether each run is a table."""
    layout, lines = comparison.layout, comparison.words.lines
    rows: list[list[range]] = []
    for piece in pieces:
        line = lines[piece[0]]
        if not (rows and rows[-1][-1].stop == piece.start and layout.are_level(line - 1, line)):
            rows.append([])
        rows[-1].append(piece)

    def is_tabular(row: list[range]) -> bool:
        cells = row[layout.is_marker(lines[row[0][0]]) :]
        return len(cells) > 1 and min(map(len, cells)) <= _LONGEST_CELL

    def follows(upper: list[range], lower: list[range]) -> bool:
        step = layout.boxes[lines[lower[0][0]]][1] - layout.boxes[lines[upper[0][0]]][1]
        return lower[0].start == upper[-1].stop and 0 < step < _TALLEST_ROW * layout.usual_height

    for is_table, group in groupby(rows, is_tabular):
        run: list[list[range]] = []
        for row in group:
            if is_table and run and not follows(run[-1], row):
                yield len(run) > 1, run
                run = []
            run.append(row)
        yield is_table and len(run) > 1, run


def _neighbour(comparison: Comparison, word: int, direction: int) -> int | None:
    """The nearest word that the model has, in the same line or the next one of the paragraph."""
    layout, line = comparison.layout, comparison.words.lines[word]
    row = layout.words_in(line)
    candidates = [*range(word + direction, row.stop if direction > 0 else row.start - 1, direction)]
    if (other := layout.in_paragraph(line, direction)) is not None:
        candidates += layout.words_in(other)[::direction]
    if (placed := next((one for one in candidates if comparison.is_placed[one]), None)) is None:
        return None
    # A box may be too narrow for its block's line, whose last words are then nearer.
    own = comparison.is_matched & (comparison.segments == comparison.segments[placed])
    return next(one for one in candidates if own[one])


def _is_own_paragraph(comparison: Comparison, passage: Passage) -> bool:
    """Whether it is whole lines outside its neighbours' boxes, and no sentence runs on to them."""
    words, texts, lines = passage.words, comparison.words.texts, comparison.words.lines
    body = comparison.words.boxes[comparison.is_placed]
    is_aside = is_in_margin(comparison.box_of(words), comparison.size, body)
    for side, edge in ((passage.before, words[0]), (passage.after, words[-1])):
        if side is None:
            continue
        block = comparison.model.segments[comparison.segments[side]].block
        last, first = (edge - 1, edge) if side < edge else (edge, side)
        runs_on = not SENTENCE_END.search(texts[last]) and (
            texts[first][0].islower() or not is_aside
        )
        if runs_on or lines[side] == lines[edge] or comparison.is_in_place(block, [edge]):
            return False
    return True


def _in_regions(comparison: Comparison, passages: list[Passage]) -> Iterator[Passage]:
    """Whole paragraphs and headings that follow each other, as one. The model will part them."""
    reach, merged, last = _REGION_GAP * comparison.layout.usual_height, [], None
    for passage in passages:
        is_whole = passage.is_alone and not passage.rows
        if last and is_whole:
            above, box = comparison.box_of(last.words), comparison.box_of(passage.words)
            if above.shares_columns(box) and abs(box.top - above.bottom) < reach:
                last.pieces += passage.pieces
                continue
        merged.append(passage)
        last = passage if is_whole else None
    yield from merged


def _belongs_in_text(comparison: Comparison, passage: Passage) -> bool:
    """Whether it is neither a figure's label, a footnote's mark nor a running header."""
    chosen, text = passage.words, comparison.page.written(passage.words)
    if comparison.coverage.are_figure(comparison.words.boxes[chosen]).mean() > 0.5:
        if not passage.rows:
            return _names(text) >= max(_PARAGRAPH, _LONG_LINE * len(passage.pieces))
        is_grid = len({*map(len, passage.rows)}) == 1 and len(passage.pieces) >= _MANY_WORDS
        is_drawn = comparison.coverage.drawings_in(comparison.box_of(chosen))
        return is_grid and len(passage.rows) > 2 and not is_drawn
    may_be_formula = passage.is_alone and comparison.is_by_formula(chosen)
    is_word = word_count(text) >= PASSAGE_WORDS or _is_plain(comparison, passage, text)
    return (is_word or may_be_formula) and not _is_running_header(comparison, passage, text)


def _is_running_header(comparison: Comparison, passage: Passage, text: str) -> bool:
    """Or a footer, or a stamp in the margin."""
    words, chosen, layout = comparison.words, passage.words, comparison.layout
    box, lines = comparison.box_of(chosen), words.lines[[piece[0] for piece in passage.pieces]]
    rows = 1 + sum(not layout.are_level(*two) for two in pairwise(lines))
    is_at_edge = is_outermost(box, comparison.size)
    if is_at_edge and rows == 1 and not comparison.is_pdf:
        return True
    in_line = {words.lines[w] for w in (passage.before, passage.after) if w is not None}
    is_inside = len(in_line) > 1 or in_line & {words.lines[chosen[0]], words.lines[chosen[-1]]}
    body = words.boxes[comparison.is_placed & ~words.are(SIDEWAYS)]
    if is_inside or not is_in_margin(box, comparison.size, body):
        return False
    is_note = box.top > comparison.size[1] / 2 and layout.starts_note(chosen[0]) and len(chosen) > 2
    if is_at_edge and rows < PASSAGE_WORDS:
        runs_on = in_line and word_count(text) >= PASSAGE_WORDS
        return not (runs_on or (is_note and reads_as_body(text, 1)))
    least = max(_TITLE * layout.usual_height, _TITLE_OF_PAGE * max(comparison.size))
    is_title = np.median(words.heights[chosen]) > least and not text.isdigit()
    if not comparison.is_pdf:  # Tesseract may take a header's rule for a line, and misjudge sizes.
        rows, is_title = 1 if rows == 2 else rows, is_title and word_count(text) <= _PARAGRAPH
    return not (in_line or is_note or is_title or reads_as_body(text, rows))


def _is_plain(comparison: Comparison, passage: Passage, text: str) -> bool:
    """Of a word or two. It may be a line's number, a footnote's mark or a symbol."""
    words, first, last = comparison.words, passage.pieces[0][0], passage.pieces[-1][-1]
    if words.are(RAISED | LOWERED | FORMULA)[passage.words].any():
        return False
    if first and words.traits[first - 1] & GLUED and text.isascii() and text[0].isalnum():
        return False
    beside = [word for word in (passage.before, passage.after) if word is not None]
    if beside and words.heights[first] < _MARK * words.heights[beside].min():
        return False
    is_at_edge = words.starts_line[first] or last + 1 == len(words) or words.starts_line[last + 1]
    return not ((text.isdigit() or len(text) == 1) and is_at_edge and text.isascii())


def _is_missing(placer: Placer, words: list[int], is_readable: bool) -> bool:
    """Whether the model has nothing for these words: no formula, and no other spelling."""
    comparison, page = placer.comparison, placer.comparison.page
    rivals, formulas = placer.rivals(words)
    keys = [page.keys[token] for word in words for token in page.of(word)]
    letters = "".join(keys)
    is_longer = len(letters) > _LONGER * sum(map(len, rivals)) + len(formulas)
    if not is_readable:  # Only its length tells.
        return comparison.is_pdf and is_longer
    if placer.is_written_elsewhere(letters) or fuzz.ratio(letters, "".join(rivals)) > _ALIKE:
        return False
    same = set(rivals) if len(keys) < 2 * _PARAGRAPH or formulas else set()
    keys = [key for key in keys if not (key in same or key in formulas)]
    if 2 * sum(map(len, keys)) < len(letters):
        return False
    if formulas:  # Its symbols are on the page in any order, and some of them look like words.
        return _names(" ".join(keys)) >= PASSAGE_WORDS - 1
    if comparison.is_pdf:
        return True
    # In a language that it lacks, Tesseract is sure of words that are not the model's.
    is_agreed = comparison.alignment.model_taken.count(1) > _AGREEMENT * len(comparison.model)
    count = word_count(" ".join(key for key in keys if len(key) > 1 or not key.isascii()))
    is_long = min(count, comparison.is_vouched_for(words).sum()) >= _SECOND_READERS_WORDS
    return (is_longer or is_agreed) and is_long and not _is_formula(comparison, words)


def _names(text: str) -> float:
    """How many words it has that are no symbols or numbers."""
    return word_count(" ".join(filter(_NAME.search, text.split())))


def _is_formula(comparison: Comparison, words: list[int]) -> bool:
    texts = [comparison.words.texts[word] for word in words]
    in_font = comparison.words.are(FORMULA)[words]
    plain = [text for text, flag in zip(texts, in_font, strict=True) if not flag]
    signs = len(texts) - len(plain) + sum(bool(_SIGN.search(text)) for text in plain)
    names = sum(bool(_NAME.search(text) or _FIGURE.search(text)) for text in plain)
    return signs > names and 4 * signs > len(words)


def _reads_in_a_line(comparison: Comparison, words: list[int]) -> bool:
    """A formula's words, and those of two directions, may be listed in any order."""
    text = comparison.page.written(words)
    is_mixed = re.search(f"[{RIGHT_TO_LEFT}]", text) and re.search(r"[A-Za-z()\[\]]", text)
    is_sideways = comparison.words.are(SIDEWAYS)[words].any()
    return not (is_mixed or is_sideways or _is_formula(comparison, words))


def _is_by_figure(comparison: Comparison, words: list[int]) -> bool:
    height = np.median(comparison.words.heights[words])
    is_small = height < _SMALLEST * comparison.layout.usual_height
    return bool(is_small or comparison.coverage.are_by_figure(comparison.words.boxes[words]).any())


def _stands_alone(comparison: Comparison, passage: Passage) -> bool:
    """Whether it is a block in its own right, and not a chart's label."""
    words, layout = passage.words, comparison.layout
    has_boxes = any(block.boxes for block in comparison.blocks)
    text = comparison.page.written(words)
    if passage.rows:
        return has_boxes or (len(set(map(len, passage.rows))) == 1 and len(passage.rows) > 2)
    if comparison.is_by_formula(words) and _names(text) < PASSAGE_WORDS - 1:
        return False
    size = np.median(comparison.words.heights[words]) / layout.usual_height
    if word_count(text) < _MANY_WORDS and not _SMALLEST < size < _LARGEST:
        tops = comparison.words.boxes[comparison.is_matched, 1]
        return size > 1 and not (tops < comparison.box_of(words).top).any()  # A title.
    if word_count(text) >= _MANY_WORDS and (_names(text) >= 2 or len(passage.pieces) == 1):
        return True
    if _names(text) >= PASSAGE_WORDS and SENTENCE_END.search(text):
        return True
    around = comparison.box_of(words).grown(3 * layout.usual_height)
    if _is_by_figure(comparison, words) or comparison.coverage.drawings_in(around) > _BY_DRAWING:
        return False
    return len(words) >= _MANY_WORDS or _names(text) >= (1 if has_boxes else PASSAGE_WORDS)


def _gap(
    comparison: Comparison, finding: Finding, edits: tuple[Edit, ...], words: list[int]
) -> Gap | None:
    """The region that the model is to read again."""
    letters = float(comparison.words.lengths[words].sum())
    splice = edits[0] if edits and isinstance(edits[0], Splice) else None
    # A row, or a part of a block that has no text to be found by, is read with all of its block.
    if edits and not (splice and (splice.text.startswith("<tr>") or not finding.reference_text)):
        return Gap(finding.box, edits[0], (letters, letters))
    block = int(comparison.coverage.blocks_at(np.array([finding.box], float))[0])
    letters += len(comparison.blocks[block].text) if block >= 0 else 0
    return comparison.gap_for_block(block, finding.box, (letters, letters)) if block >= 0 else None
