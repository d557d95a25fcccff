"""Finds passages of the page's text that the reading lacks, and decides which belong in it."""

import re
from collections.abc import Container, Iterator
from itertools import groupby, pairwise

import numpy as np
from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.schema import Finding
from vllm_deepseek_ocr.core.text.letters import RIGHT_TO_LEFT_LETTER
from vllm_deepseek_ocr.core.text.roles import PAGE_NUMBER
from vllm_deepseek_ocr.core.text.tables import find_rows
from vllm_deepseek_ocr.core.words import FORMULA, GLUED, LOWERED, RAISED, SIDEWAYS
from vllm_deepseek_ocr.reading.checking.comparison import Comparison
from vllm_deepseek_ocr.reading.checking.layout import HEADER_ROWS, LARGE_PRINT, ends_clause
from vllm_deepseek_ocr.reading.checking.placement import Passage, Placer
from vllm_deepseek_ocr.reading.checking.repair import PASSAGE_WORDS, Edit, Gap, Proposal, Splice
from vllm_deepseek_ocr.reading.checking.table_repairs import restore_in_tables
from vllm_deepseek_ocr.reading.checking.tokens import SENTENCE_WORDS, word_count

_TESSERACT_WORDS = 5  # Fewer may be Tesseract's own reading of dirt or of a formula.
_READABLE = 0.6  # With this share of its letters vouched for, a passage is not in a garbled font.
_LONGER = 2.2  # A passage this many times as long as the model's stray text cannot be that text.
_AGREEMENT = 0.9  # If Tesseract has this share of the model's tokens, it knows the language.
_ALIKE = 70  # Above this likeness, of 100, the model's stray text is its reading of the passage.
_LONG_PASSAGE = 28  # From this many tokens on, a passage shares some with any text by chance.
# Text is prose, and no title or labels, if it has this many real words in all and in each line.
_PARAGRAPH, _LONG_LINE = 14, 4.5
_PHRASE = 3  # Among a formula's symbols, fewer real words than this may be names of its functions.
_FORMULA_SIGNS = 0.25  # A formula has more signs than this share of its words.
_FEWEST_WORDS = 2  # Many lines with fewer real words than this are the numbers on a chart's axes.
_FEWEST_ROWS = 3  # Fewer rows of equal length may be a chart's labels, and are no table.
_IN_FIGURE = 0.5  # With more of its words in a figure's box, a passage may be that figure's labels.
_HEADER_AND_RULE = 2  # Tesseract may read a header's rule as a line, so this many rows are one.
_SHORTEST_NOTE = 3  # In words, with the mark. Fewer are a page number and a label.
_LONGEST_CELL = 6  # In words. Longer lines side by side are columns of text.
# In heights of the text: paragraphs nearer than this are read again together, and rows further
# apart than this are not of one table.
_REGION_GAP, _TALLEST_ROW = 1.6, 5
_SMALLEST, _LARGEST = 0.62, 2.5  # Beyond these sizes, a few words are ruby text or an ornament.
_TITLE_OF_PAGE = 0.016  # A title is also this share of the page high, even above tiny print.
_MARK = 0.85  # A word smaller than this, relative to its neighbours, is a footnote's mark.
# A few words are a label if drawings fill this share of the area within this many heights of them.
_BY_DRAWING, _LABEL_REACH = 0.01, 3
_REAL_WORD = re.compile(
    r"[^\W\d_]{3}|[^\W\d_a-zA-Z\xb5\u0370-\u03ff\u2100-\u214f\U0001d400-\U0001d7ff]"
)
_NUMBER = re.compile(r"\d[\d.,]")
_SIGN = re.compile(r"^[+/\u2212]$|[=^\\{}|<>\xb1\xd7]|^[\u0370-\u03ff]$")


def find_omitted(comparison: Comparison, removed: Container[int]) -> Iterator[Proposal]:
    """Yield a proposal for each omission. `removed` are the model's tokens that will be deleted."""
    if not (pieces := _missing_pieces(comparison)):
        return
    placer, scraps = Placer(comparison, removed), list[int]()
    in_tables, pieces = restore_in_tables(placer, pieces)
    others = [(one, None) for one in _gather(placer, pieces) if _belongs_in_text(comparison, one)]
    for passage, edits in (*in_tables, *others):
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
        text, box = comparison.page.written(words), comparison.box_of(words)
        finding = Finding("omitted", box, reference_text=text if is_readable else "")
        edits = placer.edits_for(passage) if edits is None else edits
        if comparison.is_pdf and edits and is_sure.all() and _is_in_order(comparison, words):
            yield Proposal(finding, edits)
        elif word_count(text) >= PASSAGE_WORDS:
            yield Proposal(finding, gap=_gap(comparison, finding, edits, words))
        elif is_readable and not _is_formula(comparison, words):
            yield Proposal(finding)
    # Scraps are a chart's labels or a formula's parts. A model with boxes should have boxed them.
    if len(scraps) >= SENTENCE_WORDS and any(block.boxes for block in comparison.blocks):
        text = comparison.page.written(scraps) if comparison.is_vouched_for(scraps).all() else ""
        yield Proposal(Finding("omitted", comparison.box_of(scraps), reference_text=text))


def _missing_pieces(comparison: Comparison) -> list[range]:
    """Return the runs of printed words that have no partner, cut at the ends of lines."""
    words, has_tokens, lines = comparison.words, comparison.has_tokens, comparison.words.lines
    is_missing = comparison.is_unread.copy()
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
    """Group pieces into passages: gaps in the model's blocks, and whole paragraphs and tables."""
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
    """Group pieces into runs of rows, and say for each run whether it is a table."""
    layout, lines = comparison.layout, comparison.words.lines
    tops = comparison.words.line_boxes[:, 1]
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
        step = tops[lines[lower[0][0]]] - tops[lines[upper[0][0]]]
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
    """Return the nearest word that the model has, in this line or the paragraph's next."""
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
    """Whether a passage is whole lines outside its neighbours' boxes, and shares no sentence."""
    words, texts, lines = passage.words, comparison.words.texts, comparison.words.lines
    body = comparison.words.boxes[comparison.is_placed]
    is_aside = comparison.layout.is_in_margin(comparison.box_of(words), body)
    for side, edge in ((passage.before, words[0]), (passage.after, words[-1])):
        if side is None:
            continue
        block = comparison.word_blocks[side]
        last, first = (edge - 1, edge) if side < edge else (edge, side)
        runs_on = not ends_clause(texts[last]) and (texts[first][0].islower() or not is_aside)
        if runs_on or lines[side] == lines[edge] or comparison.is_in_place(block, [edge]):
            return False
    return True


def _in_regions(comparison: Comparison, passages: list[Passage]) -> Iterator[Passage]:
    """Join whole paragraphs that follow each other, so that they are read again as one region."""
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
    """Whether a passage is neither a figure's label, a footnote's mark nor a running header."""
    chosen, text = passage.words, comparison.page.written(passage.words)
    if comparison.coverage.are_figure(comparison.words.boxes[chosen]).mean() > _IN_FIGURE:
        if not passage.rows:
            return _real_words(text) >= max(_PARAGRAPH, _LONG_LINE * len(passage.pieces))
        is_table = _is_grid(passage) and len(passage.pieces) >= SENTENCE_WORDS
        return is_table and not comparison.coverage.drawings_in(comparison.box_of(chosen))
    may_be_formula = passage.is_alone and comparison.is_by_formula(chosen)
    is_word = word_count(text) >= PASSAGE_WORDS or _is_ordinary_word(comparison, passage, text)
    return (is_word or may_be_formula) and not _is_running_header(comparison, passage, text)


def _is_grid(passage: Passage) -> bool:
    return len(passage.rows) >= _FEWEST_ROWS and not passage.is_ragged


def _is_running_header(comparison: Comparison, passage: Passage, text: str) -> bool:
    """Whether a passage is a running header or footer, or a stamp in the margin."""
    words, chosen, layout = comparison.words, passage.words, comparison.layout
    box, lines = comparison.box_of(chosen), words.lines[[piece[0] for piece in passage.pieces]]
    rows = 1 + sum(not layout.are_level(*two) for two in pairwise(lines))
    if layout.is_at_edge(box) and rows == 1 and not comparison.is_pdf:
        return True
    in_line = {words.lines[w] for w in (passage.before, passage.after) if w is not None}
    is_inside = len(in_line) > 1 or in_line & {words.lines[chosen[0]], words.lines[chosen[-1]]}
    body = words.boxes[comparison.is_placed & ~words.are(SIDEWAYS)]
    if is_inside or not layout.is_in_margin(box, body):
        return False
    is_low = box.top > comparison.size[1] / 2
    is_note = is_low and layout.starts_note(chosen[0]) and len(chosen) >= _SHORTEST_NOTE
    if layout.is_at_edge(box) and rows <= HEADER_ROWS:
        runs_on = in_line and word_count(text) >= PASSAGE_WORDS
        return not (runs_on or (is_note and layout.reads_as_body(text, 1)))
    least = max(LARGE_PRINT * layout.usual_height, _TITLE_OF_PAGE * max(comparison.size))
    is_title = np.median(words.heights[chosen]) > least and not PAGE_NUMBER.fullmatch(text)
    if not comparison.is_pdf:  # Tesseract also misjudges sizes.
        rows = 1 if rows == _HEADER_AND_RULE else rows
        is_title = is_title and word_count(text) <= _PARAGRAPH
    return not (in_line or is_note or is_title or layout.reads_as_body(text, rows))


def _is_ordinary_word(comparison: Comparison, passage: Passage, text: str) -> bool:
    """Whether a very short passage is text, and no line number, footnote's mark or symbol."""
    words, first, last = comparison.words, passage.pieces[0][0], passage.pieces[-1][-1]
    if words.are(RAISED | LOWERED | FORMULA)[passage.words].any():
        return False
    if first and words.traits[first - 1] & GLUED and text.isascii() and text[0].isalnum():
        return False
    beside = [word for word in (passage.before, passage.after) if word is not None]
    if beside and words.heights[first] < _MARK * words.heights[beside].min():
        return False
    is_at_end = words.starts_line[first] or last + 1 == len(words) or words.starts_line[last + 1]
    return not ((text.isdigit() or len(text) == 1) and is_at_end and text.isascii())


def _is_missing(placer: Placer, words: list[int], is_readable: bool) -> bool:
    """Whether the model has nothing for these words: no formula, and no other spelling."""
    comparison, (rivals, formulas) = placer.comparison, placer.rivals(words)
    letters = "".join(keys := comparison.page.keys_of(words))
    is_longer = len(letters) > _LONGER * sum(map(len, rivals)) + len(formulas)
    if not is_readable:  # Garbled text can be compared only by its length.
        return comparison.is_pdf and is_longer
    if placer.is_written_elsewhere(letters) or fuzz.ratio(letters, "".join(rivals)) > _ALIKE:
        return False
    same = set(rivals) if len(keys) < _LONG_PASSAGE or formulas else set()
    keys = [key for key in keys if not (key in same or key in formulas)]
    if 2 * sum(map(len, keys)) < len(letters):
        return False
    if formulas:  # A formula's symbols are listed in any order, and some look like words.
        return _real_words(" ".join(keys)) >= _PHRASE
    if comparison.is_pdf:
        return True
    # In a language that it lacks, Tesseract is confident of words that are wrong.
    is_agreed = comparison.alignment.model_taken.count(1) > _AGREEMENT * len(comparison.model)
    count = word_count(" ".join(key for key in keys if len(key) > 1 or not key.isascii()))
    is_long = min(count, comparison.is_vouched_for(words).sum()) >= _TESSERACT_WORDS
    return (is_longer or is_agreed) and is_long and not _is_formula(comparison, words)


def _real_words(text: str) -> float:
    """Count the words of a text that are neither symbols nor numbers."""
    return word_count(" ".join(filter(_REAL_WORD.search, text.split())))


def _is_formula(comparison: Comparison, words: list[int]) -> bool:
    texts = [comparison.words.texts[word] for word in words]
    in_font = comparison.words.are(FORMULA)[words]
    plain = [text for text, flag in zip(texts, in_font, strict=True) if not flag]
    signs = len(texts) - len(plain) + sum(bool(_SIGN.search(text)) for text in plain)
    names = sum(bool(_REAL_WORD.search(text) or _NUMBER.search(text)) for text in plain)
    return signs > names and signs > _FORMULA_SIGNS * len(words)


def _is_in_order(comparison: Comparison, words: list[int]) -> bool:
    """Whether words are surely listed in reading order, unlike formulas and mixed directions."""
    text = comparison.page.written(words)
    is_mixed = RIGHT_TO_LEFT_LETTER.search(text) and re.search(r"[A-Za-z()\[\]]", text)
    is_sideways = comparison.words.are(SIDEWAYS)[words].any()
    return not (is_mixed or is_sideways or _is_formula(comparison, words))


def _is_by_figure(comparison: Comparison, words: list[int]) -> bool:
    height = np.median(comparison.words.heights[words])
    is_small = height < _SMALLEST * comparison.layout.usual_height
    return bool(is_small or comparison.coverage.are_by_figure(comparison.words.boxes[words]).any())


def _stands_alone(comparison: Comparison, passage: Passage) -> bool:
    """Whether a passage is a block in its own right, and not a chart's label."""
    words, layout = passage.words, comparison.layout
    has_boxes = any(block.boxes for block in comparison.blocks)
    text = comparison.page.written(words)
    if passage.rows:
        return has_boxes or _is_grid(passage)
    if comparison.is_by_formula(words) and _real_words(text) < _PHRASE:
        return False
    size = np.median(comparison.words.heights[words]) / layout.usual_height
    if word_count(text) < SENTENCE_WORDS and not _SMALLEST < size < _LARGEST:
        tops = comparison.words.boxes[comparison.is_matched, 1]
        return size > 1 and not (tops < comparison.box_of(words).top).any()  # A title.
    is_worded = _real_words(text) >= _FEWEST_WORDS or len(passage.pieces) == 1
    if is_worded and word_count(text) >= SENTENCE_WORDS:
        return True
    if _real_words(text) >= PASSAGE_WORDS and ends_clause(text):
        return True
    around = comparison.box_of(words).grown(_LABEL_REACH * layout.usual_height)
    if _is_by_figure(comparison, words) or comparison.coverage.drawings_in(around) > _BY_DRAWING:
        return False
    return len(words) >= SENTENCE_WORDS or _real_words(text) >= (1 if has_boxes else PASSAGE_WORDS)


def _gap(
    comparison: Comparison, finding: Finding, edits: tuple[Edit, ...], words: list[int]
) -> Gap | None:
    """Return the region that the model is to read again."""
    letters = float(comparison.words.lengths[words].sum())
    splice = edits[0] if edits and isinstance(edits[0], Splice) else None
    # The whole block is read again for a row, or for a part with no reference text to find it by.
    if edits and not (splice and (find_rows(splice.text) or not finding.reference_text)):
        return Gap(finding.box, edits[0], (letters, letters))
    block = int(comparison.coverage.blocks_at(np.array([finding.box], float))[0])
    letters += len(comparison.blocks[block].text) if block >= 0 else 0
    return comparison.gap_for_block(block, finding.box, (letters, letters)) if block >= 0 else None
