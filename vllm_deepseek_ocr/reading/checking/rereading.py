"""Repairs in the model's own words, from its reading of just the region that it left out."""

import re
from collections.abc import Sequence
from dataclasses import replace

from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.text.tables import cell_html, unescaped
from vllm_deepseek_ocr.reading.checking.model_text import plain
from vllm_deepseek_ocr.reading.checking.repair import Edit, NewBlock, Proposal, Splice
from vllm_deepseek_ocr.reading.checking.tokens import printed_length

_SAME = 80  # Of 100, between two readings of the same print.
_MOST_LOST = 15  # Characters.
_INK_ERROR = 2.2  # By this factor the letters may differ from those that the ink seems to hold.
_ENDS = re.compile(r"((?:<br>|&\w+;|\W)*+)(.*\w)(\W*)", re.DOTALL)


def with_second_reading(
    proposal: Proposal, blocks: Sequence[Block], reading: Sequence[Block]
) -> Proposal:
    """With edits, if the reading has what was missing. Tesseract's words only vouch for it."""
    gap, finding = proposal.gap, proposal.finding
    reading = [block for block in reading if block.text and block.type != "figure"]
    if gap is None or not reading:
        return proposal
    reading = [replace(block, boxes=(gap.box,)) for block in reading]
    text, edit = _text(reading), gap.edit
    if finding.reference_text:
        if not (part := _matching_part(text, finding.reference_text)):
            return proposal
    elif gap.letters[0] / _INK_ERROR < printed_length(text) < gap.letters[1] * _INK_ERROR:
        part = text
    else:
        return proposal

    edits: tuple[Edit, ...] = ()
    if isinstance(edit, NewBlock):
        if len(text) > 1.2 * len(part):
            reading = [replace(edit.block, text=part, type="text", level=None, label=None)]
        if edit.block.type == "footnote":
            reading = [replace(b, type="footnote") if b.type == "text" else b for b in reading]
        if finding.reference_text or not _matching_part(_text(blocks), text):
            edits = tuple(NewBlock(edit.before, block) for block in reading)
    elif not edit.text:  # The whole block was read again.
        old = _text(blocks[edit.block : edit.block + 1])
        if len(text) > len(old) and _holds_words_of(text, old):
            edits = (edit, *(NewBlock(edit.block, block) for block in reading))
    else:
        edits = _spliced_in(edit, part, is_cell=blocks[edit.block].type == "table")
    return replace(proposal, edits=edits)


def _text(blocks: Sequence[Block]) -> str:
    return "\n".join(unescaped(plain(b.text)) if b.type == "table" else b.text for b in blocks)


def _matching_part(text: str, wanted: str) -> str:
    """In whole words. A region's first and last lines may hold more than was missing."""
    if len(text) < min(0.95 * len(wanted), len(wanted) - _MOST_LOST):
        return ""
    if len(text) <= len(wanted):
        return text if fuzz.ratio(text, wanted, score_cutoff=_SAME) else ""
    if not (found := fuzz.partial_ratio_alignment(wanted, text, score_cutoff=_SAME)):
        return ""
    words = list(re.finditer(r"[^\W\u2e80-\U0003ffff]+[^\s\w]*|\S", text))
    starts = sorted((word.start() for word in words), key=lambda at: abs(at - found.dest_start))
    ends = sorted((word.end() for word in words), key=lambda at: abs(at - found.dest_end))
    parts = (text[start:end] for start in starts[:3] for end in ends[:3])
    return max(parts, key=lambda part: fuzz.ratio(part, wanted))


def _holds_words_of(text: str, old: str) -> bool:
    words, old_words = (re.findall(r"\w+", one.casefold()) for one in (text, old))
    return sum(map(set(words).__contains__, old_words)) >= 0.7 * len(old_words)


def _spliced_in(splice: Splice, text: str, is_cell: bool) -> tuple[Edit, ...]:
    """Only the marks that join it to its neighbours stay as the reference text has them."""
    own, around = _ENDS.fullmatch(text), _ENDS.fullmatch(splice.text)
    if not (own and around) or own[2].count("\\(") != own[2].count("\\)"):
        return ()
    words = cell_html(own[2]) if is_cell else own[2]
    return (replace(splice, text=around[1] + words + around[3]),)
