"""Passages of the page that are not in the reading, and where each belongs."""

import re
from collections.abc import Container, Iterator
from dataclasses import replace

import numpy as np

from vllm_deepseek_ocr.checking import margins
from vllm_deepseek_ocr.checking.cells import restore_in_tables
from vllm_deepseek_ocr.checking.comparison import Comparison
from vllm_deepseek_ocr.checking.passages import Passage, gather, in_regions, missing_pieces
from vllm_deepseek_ocr.checking.placement import Placer
from vllm_deepseek_ocr.checking.repair import PASSAGE_WORDS, Edit, Gap, Proposal, Splice, is_passage
from vllm_deepseek_ocr.checking.tokens import word_count
from vllm_deepseek_ocr.pages.words import FORMULA, GLUED, LOWERED, RAISED, RIGHT_TO_LEFT, SIDEWAYS
from vllm_deepseek_ocr.schema.blocks import Box
from vllm_deepseek_ocr.schema.findings import Finding

_SECOND_READERS_WORDS = 5  # Fewer may be Tesseract's own reading of dirt or of a formula.
_MANY_LABELS = 8
_SMALLEST, _LARGEST = 0.62, 2.5  # Beyond these sizes, a few words are ruby or a watermark.
_NAME = re.compile(r"[^\W\d_]{3}|[^\W\d_a-zA-Z\u0370-\u03ff\U0001d400-\U0001d7ff]")
_FIGURE = re.compile(r"\d[\d.,]")
_SIGN = re.compile(r"^[+/]$|[=^\\{}|<>\xb1\xd7\u0370-\u03ff]")


def find_omitted(comparison: Comparison, removed: Container[int]) -> Iterator[Proposal]:
    """`removed` are the model's tokens that are to be taken out."""
    if not (pieces := missing_pieces(comparison)):
        return
    placer = Placer(comparison, removed)
    in_tables, pieces = restore_in_tables(placer, pieces)
    placed: list[tuple[Passage, tuple[Edit, ...] | None]] = [*in_tables]
    passages = list(gather(comparison, pieces))
    passages = passages if comparison.is_pdf else list(in_regions(comparison, passages))
    placed += [(passage, None) for passage in passages]
    strays = {comparison.model.keys[t] for run in comparison.alignment.unmatched() for t in run}
    labels: list[int] = []
    for passage, edits in placed:
        words = passage.words
        text = comparison.page.written(words)
        is_sure = comparison.trust.is_sure[words]
        if is_sure.mean() < 0.5 or _is_formula(comparison, words):
            continue
        if edits is None and not _belongs_in_text(comparison, passage, text):
            continue
        if not comparison.is_pdf and not _is_long(comparison, words, strays):
            continue
        is_alone = edits is None and passage.before is None and passage.after is None
        if is_alone and not _stands_alone(comparison, passage, text):
            is_label = comparison.coverage.are_by_figure(comparison.words.boxes[words]).any()
            is_label |= (
                np.median(comparison.words.heights[words])
                < _SMALLEST * comparison.layout.usual_height
            )
            labels += [] if is_label else words
            continue
        finding = Finding("omitted", comparison.box_of(words), reference_text=text)
        edits = placer.edits_for(passage) if edits is None else edits
        if comparison.is_pdf and is_sure.all() and edits and not _has_two_directions(text):
            yield Proposal(finding, edits)
        else:
            yield Proposal(finding, gap=_gap(comparison, finding, edits))
    # With boxes, the model had its chance to call them a figure.
    if len(labels) >= _MANY_LABELS and any(block.boxes for block in comparison.blocks):
        finding = Finding("omitted", comparison.box_of(labels))
        yield Proposal(replace(finding, reference_text=comparison.page.written(labels)))


def _has_two_directions(text: str) -> bool:
    """Then the PDF may have its brackets mirrored, and its words out of order."""
    return bool(re.search(f"[{RIGHT_TO_LEFT}]", text) and re.search(r"[A-Za-z()\[\]]", text))


def _gap(comparison: Comparison, finding: Finding, edits: tuple[Edit, ...]) -> Gap | None:
    if not is_passage(finding):
        return None
    if edits and not (isinstance(edits[0], Splice) and edits[0].text.startswith("<tr>")):
        return Gap(finding.box, edits[0])
    block = int(comparison.coverage.blocks_at(np.array([finding.box], float))[0])
    return comparison.gap_for_block(block, finding.box) if block >= 0 else None


def _is_formula(comparison: Comparison, words: list[int]) -> bool:
    texts = [comparison.words.texts[word] for word in words]
    in_font = comparison.words.are(FORMULA)[words]
    plain = [text for text, flag in zip(texts, in_font, strict=True) if not flag]
    signs = len(texts) - len(plain) + sum(bool(_SIGN.search(text)) for text in plain)
    names = sum(bool(_NAME.search(text) or _FIGURE.search(text)) for text in plain)
    return signs > names and 4 * signs > len(words)


def _is_long(comparison: Comparison, words: list[int], strays: set[str]) -> bool:
    """Tesseract may jumble a table's lines, so words that the model has to spare do not count."""
    page, is_sure = comparison.page, comparison.trust.is_sure
    texts = [
        comparison.words.texts[word]
        for word in words
        if is_sure[word] and not strays.issuperset(page.keys[token] for token in page.of(word))
    ]
    long_ones = (text for text in texts if len(text) > 1 or not text.isascii())
    return word_count(" ".join(long_ones)) >= _SECOND_READERS_WORDS


def _belongs_in_text(comparison: Comparison, passage: Passage, text: str) -> bool:
    words, chosen, layout = comparison.words, passage.words, comparison.layout
    box, size = comparison.box_of(chosen), comparison.size
    is_short = word_count(text) < PASSAGE_WORDS
    if is_short and not _is_plain(comparison, passage, text):
        return False
    in_line = {words.lines[w] for w in (passage.before, passage.after) if w is not None}
    if in_line & {words.lines[chosen[0]], words.lines[chosen[-1]]}:
        return True
    is_body = comparison.is_matched & ~words.are(SIDEWAYS)
    if not margins.is_in_margin(box, size, words.boxes[is_body]):
        return True
    is_note = box[1] > size[1] / 2 and layout.starts_note(chosen[0]) and len(chosen) > 2
    if margins.is_outermost(box, size) and len(passage.pieces) < 4:
        return (bool(in_line) and not is_short) or (is_note and margins.reads_as_body(text, 1))
    is_title = np.median(words.heights[chosen]) > 1.3 * layout.usual_height and not text.isdigit()
    rows = len(passage.rows) or len(passage.pieces)
    return bool(in_line or is_note or is_title or margins.reads_as_body(text, rows))


def _is_plain(comparison: Comparison, passage: Passage, text: str) -> bool:
    """Of a word or two. It may be a line's number, a footnote's mark or a symbol."""
    words, first, last = comparison.words, passage.pieces[0][0], passage.pieces[-1][-1]
    if words.are(RAISED | LOWERED | FORMULA)[passage.words].any():
        return False
    if first and words.traits[first - 1] & GLUED and text.isascii() and text[0].isalnum():
        return False
    beside = [word for word in (passage.before, passage.after) if word is not None]
    if beside and words.heights[first] < 0.85 * words.heights[beside].min():
        return False
    is_at_edge = words.starts_line[first] or last + 1 == len(words) or words.starts_line[last + 1]
    return not (text.isdigit() and is_at_edge)


def _stands_alone(comparison: Comparison, passage: Passage, text: str) -> bool:
    """Whether it is a block in its own right, and not a chart's label."""
    has_boxes = any(block.boxes for block in comparison.blocks)
    if passage.rows:
        is_even = len(set(map(len, passage.rows))) == 1
        return has_boxes or (is_even and len(passage.rows) > 2)
    size = np.median(comparison.words.heights[passage.words]) / comparison.layout.usual_height
    if word_count(text) < _MANY_LABELS and not _SMALLEST < size < _LARGEST:
        tops = comparison.words.boxes[comparison.is_matched, 1]
        return size > 1 and not (tops < comparison.box_of(passage.words)[1]).any()  # A title.
    named = word_count(" ".join(filter(_NAME.search, text.split())))
    if word_count(text) >= _MANY_LABELS and (named >= 2 or len(passage.pieces) == 1):
        return True
    if comparison.coverage.are_by_figure(comparison.words.boxes[passage.words]).any():
        return False
    reach = round(3 * comparison.layout.usual_height)
    left, top, right, bottom = comparison.box_of(passage.words)
    around = left - reach, top - reach, right + reach, bottom + reach
    is_by_drawing = comparison.coverage.drawings_in(Box(*around)) > 0.01
    return not is_by_drawing and named >= (1 if has_boxes else PASSAGE_WORDS)
