"""Finding each finding's place in a page's text, so that a person can see it and turn it round."""

import re
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from rapidfuzz import fuzz
from rapidfuzz.distance import Postfix, Prefix

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import PDF_TEXT, Block, Finding, PageResult, digest
from vllm_deepseek_ocr.core.text import spans, tables
from vllm_deepseek_ocr.core.text.letters import UNSPACED_LETTER, ems
from vllm_deepseek_ocr.core.words import Words
from vllm_deepseek_ocr.documents.assembly.elements import lines_to_fill

_CONTEXT_WORDS = 40  # The printed words on either side, which tell a text from its twins.
_ANCHOR_LETTERS = 16  # How much of the text around a gap is looked for.
_FEWEST_LETTERS = 4  # Fewer are found anywhere.
_ALIKE = 85  # Of 100. A passage that was read again may be spelled in another way.
_WHOLE = 0.9  # A passage with this share of a block's letters is that block.
_NEAR = 0.02  # How far a finding may lie outside its block's box, as a share of the page.
_CELL_GAP = 1.0  # Words that are further apart than this many times their height are in two cells.
_TABLE_TAG = re.compile(r"</?t(?:able|[dhr])\b[^<>]*>")
_NOT_PRINTED = re.compile(rf"{_TABLE_TAG.pattern}|{spans.TAG}|&\w+;|\\[A-Za-z]+")
_CLOSING_TAG = f"</(?:{tables.STYLES})>"
_WORD_END = re.compile(rf"(?:{_CLOSING_TAG}|&\w+;|[^\w\s<])*")
_COLUMN = re.compile(r" \(column \d+\)$")  # It ends both texts if words are under another column.
Stretch = tuple[int, int]


@dataclass(frozen=True)
class Spot:
    """A finding's place in a block. Its texts are as the block spells them, markup and all."""

    block: str  # The block's id. If `is_new`, the block is yet to be added.
    start: int = 0  # In the block's text as it was read, counted in UTF-16 as a browser does.
    now: str = ""  # What the reading has there.
    other: str | None = None  # The other version, if it can be put there.
    is_new: bool = False


def spot_of(finding: Finding, page: PageResult, printed: Callable[[], Words]) -> Spot:
    """Place a finding on a page that has no corrections. `printed` gives the PDF's own words."""
    now, other = _versions(finding)
    blocks = _blocks_at(finding.box, page)
    for block in blocks:
        if twins := _exact(now, block):
            found = twins[0] if len(twins) == 1 else _one_of(twins, finding, block, printed())
            return _spot(block, *found, other) if found else Spot(str(block.id))
        found = _gap(finding, block, page, printed()) if other and not now else _alike(now, block)
        if found:
            return _spot(block, *found, other)
    if blocks and (now or (finding.repaired and not other)):
        return Spot(str(blocks[0].id))
    for block in blocks:  # A block of its own would be out of place for a part of these.
        is_around = any(box.holds(*finding.box.centre) for box in block.boxes)
        if is_around and (not other or block.type in ("table", "formula")):
            return Spot(str(block.id))
    name = digest(finding.box, finding.model_text, finding.reference_text)[:8]
    return Spot(f"p{page.number}-a{name}", other=other or None, is_new=True)


def _versions(finding: Finding) -> tuple[str, str | None]:
    """Return the text that the reading has, and the one that could replace it, if there is one."""
    read, printed = finding.model_text, finding.reference_text
    if _COLUMN.search(read) and _COLUMN.search(printed):
        return _COLUMN.sub("", read), None
    if not printed and finding.kind != "invented":  # Only the ink shows it.
        return read, None
    return (printed, read) if finding.repaired else (read, printed)


def _blocks_at(box: Box, page: PageResult) -> list[Block]:
    """List the blocks that may hold a box's text, the likeliest first."""
    near = box.grown(_NEAR * max(page.width, page.height))

    def shared(block: Block) -> float:
        return sum(one.intersection(box).area + one.overlap_share(box) for one in block.boxes)

    own = (b for b in page.blocks if b.text and (not b.boxes or any(map(near.overlaps, b.boxes))))
    return sorted(own, key=shared, reverse=True)


def _spot(block: Block, start: int, end: int, other: str | None) -> Spot:
    text = block.text
    if other is not None and _is_replaceable(block, start, end, other):
        start, end, other = _fitted(block, start, end, other)
    else:
        other = None
    units = len(text[:start].encode("utf-16-le", "surrogatepass")) // 2
    return Spot(str(block.id), units, text[start:end], other)


def _is_replaceable(block: Block, start: int, end: int, other: str) -> bool:
    """Whether another text can replace a stretch, and leave cells, formulas and markup whole."""
    piece = block.text[start:end]
    if other and block.type == "table" and _TABLE_TAG.search(piece):
        return False
    if piece == block.text:
        return True
    is_word_for_word = all(re.fullmatch(r"[^\s{}\\^_$]+", one) for one in (piece, other))
    formulas = (s for part in spans.parts_of(block) for s in part.spans if s.kind == "formula")
    is_cut = any(one.start < at < one.end for one in formulas for at in (start, end))
    return (is_word_for_word or not is_cut) and _open_marks(piece) == _open_marks(other)


def _open_marks(text: str) -> list[int]:
    """Count the marks of each kind of emphasis that a piece of a text opens and does not close."""
    tags = len(re.findall(f"<(?:{tables.STYLES})>", text)) - len(re.findall(_CLOSING_TAG, text))
    return [tags, text.count("**") % 2, (text.count("*") - text.count("\\*")) % 2]


def _fitted(block: Block, start: int, end: int, other: str) -> tuple[int, int, str]:
    """Return the stretch and the other version with the spaces and the markup that each needs."""
    text = block.text
    other = tables.cell_html(other) if block.type == "table" else other
    if start == end:  # It follows a word.
        return start, end, other if UNSPACED_LETTER.match(other) else f" {other}"
    if other or end - start == len(text):
        return start, end, other
    while text[start - 1 : start] == text[end : end + 1] == "*":  # No empty emphasis stays.
        start, end = start - 1, end + 1
    end += text[end : end + 1] == " " and text[start - 1 : start] in " >\n"
    return start, end, "".join(_TABLE_TAG.findall(text[start:end]))  # A table keeps its cells.


def _exact(text: str, block: Block) -> list[Stretch]:
    """Find each place where a block has a text, other than within a word, a tag or a command."""
    source, own = tables.cell_html(text) if block.type == "table" else text, block.text
    markup = {at for one in _NOT_PRINTED.finditer(own) for at in range(one.start() + 1, one.end())}

    def is_edge(at: int) -> bool:
        pair = own[max(0, at - 1) : at + 1]
        is_in_word = len(pair) == 2 and pair.isalnum() and not UNSPACED_LETTER.search(pair)
        return at not in markup and not is_in_word

    found = [one.span() for one in re.finditer(re.escape(source), own)] if text else []
    return [(start, end) for start, end in found if is_edge(start) and is_edge(end)]


def _one_of(twins: list[Stretch], finding: Finding, block: Block, words: Words) -> Stretch | None:
    """Choose the finding's among several places with its text, by what is printed around it."""
    letters, offsets = _letters(block.text)
    sides = {
        (start, end): (letters[: bisect_left(offsets, start)], letters[bisect_left(offsets, end) :])
        for start, end in twins
    }
    if finding.kind == "invented":  # Its box is the block's, and its two neighbours meet in print.
        printed, half = _letters(" ".join(words.texts))[0], _ANCHOR_LETTERS // 2
        met = (one for one, (a, b) in sides.items() if a[-half:] + b[:half] in printed)
        return next(met, None)
    before, after = _printed_around(finding.box, words)
    expected = _estimate(finding.box, block)

    def fit(one: Stretch) -> tuple[int, float]:
        counts = Postfix.similarity(sides[one][0], before), Prefix.similarity(sides[one][1], after)
        return sum(count for count in counts if count >= _FEWEST_LETTERS), -abs(one[0] - expected)

    return max(twins, key=fit)


def _alike(text: str, block: Block) -> Stretch | None:
    """Find a passage by its letters, whatever its spaces, markup and cells."""
    (wanted, _), (letters, offsets) = _letters(text), _letters(block.text)
    if len(wanted) < _FEWEST_LETTERS or len(letters) < _WHOLE * len(wanted):
        return None
    found = fuzz.partial_ratio_alignment(wanted, letters, score_cutoff=_ALIKE)
    if not found:
        return None
    share = (found.dest_end - found.dest_start) / len(letters)
    if share == 1 or (block.label == PDF_TEXT and share > _WHOLE):
        return 0, len(block.text)
    start, end = offsets[found.dest_start], offsets[found.dest_end - 1] + 1
    opening, closing = re.split(r"\w.*\w", text, flags=re.DOTALL)
    start -= len(opening) * block.text.endswith(opening, 0, start)
    return start, end + len(closing) * block.text.startswith(closing, end)


def _gap(finding: Finding, block: Block, page: PageResult, words: Words) -> Stretch | None:
    """Find where a text that the reading lacks belongs in a block: after the words before it."""
    if block.boxes and not any(box.holds(*finding.box.centre) for box in block.boxes):
        return None
    if finding.kind == "invented":
        head, is_there, _ = page.raw.partition(finding.model_text)
        before = _letters(head)[0] if is_there else ""
    elif block.type == "table" and not _continues_cell(finding.box, words):
        return None
    else:
        before, _ = _printed_around(finding.box, words)
    anchor, (letters, offsets) = before[-_ANCHOR_LETTERS:], _letters(block.text)
    if len(anchor) < _FEWEST_LETTERS or letters.count(anchor) != 1:
        return None
    last = offsets[letters.index(anchor) + len(anchor) - 1]
    rest = _WORD_END.match(block.text, last + 1)
    return (rest.end(), rest.end()) if rest else None


def _continues_cell(box: Box, words: Words) -> bool:
    """Whether the words in a box are in the same cell of a table as the word before them."""
    inside = np.flatnonzero(words.are_in([box]))
    if not len(inside) or not inside[0]:
        return False
    boxes = [Box(*one) for one in words.boxes[inside[0] - 1 : inside[-1] + 1]]
    reach = _CELL_GAP * boxes[0].height
    is_spread = any(b.left - a.right > reach for a, b in pairwise(boxes))
    return not is_spread and boxes[0].left < box.right + reach


def _printed_around(box: Box, words: Words) -> tuple[str, str]:
    """Return the letters that are printed before the words in a box, and those after them."""
    inside = np.flatnonzero(words.are_in([box]))
    if not len(inside):
        return "", ""
    sides = (
        words.texts[: inside[0]][-_CONTEXT_WORDS:],
        words.texts[inside[-1] + 1 :][:_CONTEXT_WORDS],
    )
    before, after = (_letters(" ".join(side))[0] for side in sides)
    return before, after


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
