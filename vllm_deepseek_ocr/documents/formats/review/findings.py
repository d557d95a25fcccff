"""Finding each finding's place in a page's text, so that a person can see it and turn it round."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import PDF_TEXT, Block, Finding, PageResult, digest
from vllm_deepseek_ocr.core.text import spans, tables
from vllm_deepseek_ocr.core.text.letters import UNSPACED_LETTER, ems
from vllm_deepseek_ocr.core.words import Words
from vllm_deepseek_ocr.documents.assembly.elements import lines_to_fill

_CONTEXT = 40  # Characters on either side, by which the page finds a place again after edits.
_ANCHOR_WORDS, _ANCHOR_LETTERS = 6, 16  # How much of the text before a gap is looked for.
_FEWEST_LETTERS = 4  # Fewer are found anywhere.
_ALIKE = 85  # Of 100. A passage that was read again may be spelled in another way.
_WHOLE = 0.9  # A passage with this share of a block's letters is that block.
_NEAR = 0.02  # How far a finding may lie outside its block's box, as a share of the page.
_TABLE_TAG = re.compile(r"</?t(?:able|[dhr])\b[^<>]*>")
_NOT_PRINTED = re.compile(rf"{_TABLE_TAG.pattern}|{spans.TAG}|&\w+;|\\[A-Za-z]+")


@dataclass(frozen=True)
class Spot:
    """A finding's place in a block. Its texts are as the block spells them, markup and all."""

    block: str  # The block's id. If `is_new`, the block is yet to be added.
    now: str = ""  # What the reading has there.
    other: str | None = None  # The other version, if it can be put there.
    before: str = ""
    after: str = ""
    is_new: bool = False


def spot_of(finding: Finding, page: PageResult, printed: Callable[[], Words]) -> Spot:
    """Place a finding on a page that has no corrections. `printed` gives the PDF's own words."""
    texts = finding.model_text, finding.reference_text
    now, other = texts[::-1] if finding.repaired else texts
    blocks = _blocks_at(finding.box, page)
    for block in blocks:
        if now:
            found = _exact(now, block, finding.box, printed) or _alike(now, block)
        else:
            found = _gap(finding, block, page, printed) if other else None
        if found:
            return _spot(block, *found, other)
    if blocks and (now or (finding.repaired and not other)):
        return Spot(str(blocks[0].id))
    name = f"p{page.number}-a{digest(finding.box, *texts)[:8]}"
    return Spot(name, other=other or None, is_new=True)


def _blocks_at(box: Box, page: PageResult) -> list[Block]:
    """List the blocks that may hold a box's text, the likeliest first."""
    near = box.grown(_NEAR * max(page.width, page.height))

    def shared(block: Block) -> float:
        return sum(one.intersection(box).area + one.overlap_share(box) for one in block.boxes)

    own = (b for b in page.blocks if b.text and (not b.boxes or any(map(near.overlaps, b.boxes))))
    return sorted(own, key=shared, reverse=True)


def _spot(block: Block, start: int, end: int, other: str) -> Spot:
    text = block.text
    other = tables.cell_html(other) if block.type == "table" else other
    if start == end:  # It goes between two words.
        is_first = not start or text[start - 1] == ">"
        space = "" if UNSPACED_LETTER.match(other) else " "
        other = other + space * (text[end : end + 1] not in "<") if is_first else space + other
    elif not other:  # A space goes with it, and a table keeps its cells.
        end += text[end : end + 1] == " " and text[start - 1 : start] in " >\n"
        other = "".join(_TABLE_TAG.findall(text[start:end])) * (end - start < len(text))
    is_whole = end - start == len(text)
    is_safe = is_whole or not spans.cuts_formula(text[start:end])
    before, after = text[max(0, start - _CONTEXT) : start], text[end : end + _CONTEXT]
    return Spot(str(block.id), text[start:end], other if is_safe else None, before, after)


def _exact(
    text: str, block: Block, box: Box, printed: Callable[[], Words]
) -> tuple[int, int] | None:
    """Find a text in a block. Of several places, take the one that is printed at the box."""
    source = re.escape(tables.cell_html(text) if block.type == "table" else text)
    tags = [tag.span() for tag in _TABLE_TAG.finditer(block.text)]
    found = [
        one.span()
        for one in re.finditer(rf"(?<![A-Za-z\d]){source}(?![A-Za-z\d])", block.text)
        if not any(start < one.start() < end for start, end in tags)
    ]
    if len(found) <= 1:
        return next(iter(found), None)
    expected = next(_ends_of(_printed_before(box, printed()), block), None) or _estimate(box, block)
    return min(found, key=lambda span: abs(span[0] - expected))


def _alike(text: str, block: Block) -> tuple[int, int] | None:
    """Find a passage by its letters, whatever its spaces, markup and cells."""
    (wanted, _), (letters, offsets) = _letters(text), _letters(block.text)
    if len(wanted) < _FEWEST_LETTERS or len(letters) < _WHOLE * len(wanted):
        return None
    found = fuzz.partial_ratio_alignment(wanted, letters, score_cutoff=_ALIKE)
    if not found:
        return None
    if block.label == PDF_TEXT and found.dest_end - found.dest_start > _WHOLE * len(letters):
        return 0, len(block.text)
    start, end = offsets[found.dest_start], offsets[found.dest_end - 1] + 1
    opening, closing = re.split(r"\w.*\w", text, flags=re.DOTALL)
    start -= len(opening) * block.text.endswith(opening, 0, start)
    return start, end + len(closing) * block.text.startswith(closing, end)


def _gap(
    finding: Finding, block: Block, page: PageResult, printed: Callable[[], Words]
) -> tuple[int, int] | None:
    """Find where a text that the reading lacks belongs in a block: after the words before it."""
    if block.boxes and not any(box.holds(*finding.box.centre) for box in block.boxes):
        return None
    if finding.kind == "invented":
        before, is_there, _ = page.raw.partition(finding.model_text)
        before *= bool(is_there)
    else:
        before = _printed_before(finding.box, printed())
    if len(ends := list(_ends_of(before, block))) != 1:
        return None
    rest = re.compile(r"(?:</su[bp]>|[^\w\s<])*").match(block.text, ends[0])
    return (end := rest.end() if rest else ends[0]), end


def _printed_before(box: Box, words: Words) -> str:
    inside = np.flatnonzero(words.are_in([box]))
    return (
        " ".join(words.texts[max(0, inside[0] - _ANCHOR_WORDS) : inside[0]]) if len(inside) else ""
    )


def _ends_of(text: str, block: Block) -> Iterator[int]:
    """Yield each offset in a block at which the last letters of a text end."""
    wanted, (letters, offsets) = _letters(text)[0][-_ANCHOR_LETTERS:], _letters(block.text)
    if len(wanted) >= _FEWEST_LETTERS:
        yield from (offsets[one.end() - 1] + 1 for one in re.finditer(re.escape(wanted), letters))


def _estimate(box: Box, block: Block) -> float:
    """Estimate the offset in a block's text of what is printed at a box."""
    around = Box.around([*block.boxes, box])
    lines = len(tables.find_rows(block.text)) or lines_to_fill(around, ems(block.text))
    line = int((box.centre[1] - around.top) / max(1, around.height) * lines)
    return len(block.text) * (line + (box.left - around.left) / max(1, around.width)) / lines


def _letters(text: str) -> tuple[str, list[int]]:
    """Return the printed letters and digits of a text, and the offset of each."""
    blanked = _NOT_PRINTED.sub(lambda found: " " * len(found[0]), text)
    offsets = [offset for offset, letter in enumerate(blanked) if letter.isalnum()]
    return "".join(blanked[offset] for offset in offsets), offsets
