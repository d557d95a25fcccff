"""Findings with the edits that would mend them, and making those edits."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Block, Finding
from vllm_deepseek_ocr.core.text.tables import cell_html, unescaped
from vllm_deepseek_ocr.reading.checking.tokens import ModelText, plain, printed_length, word_count

PASSAGE_WORDS = 4
_EMPTIED = "\0"  # Marks where text was taken out, until its row or line has been tidied.
_EMPTIED_ROW = re.compile(
    r"<tr>(?=[^\0/]*+(?:/t[dh]>[^\0/]*+)*+\0)(?:<t[dh]>[\0\s]*+</t[dh]>)++</tr>"
)
_SAME = 80  # Of 100, between two readings of the same print.
_MOST_LOST = 15  # Characters.
_INK_ERROR = 2.2  # By this factor the letters may differ from those that the ink seems to hold.
_ENDS = re.compile(r"((?:<br>|&\w+;|\W)*+)(.*\w)(\W*)", re.DOTALL)


@dataclass(frozen=True)
class Splice:
    """New text for a part of a block's."""

    block: int
    start: int
    end: int
    text: str = ""
    box: Box | None = None  # The block's own box grows to hold this.

    @classmethod
    def at(
        cls,
        model: ModelText,
        block: int,
        start: int,
        end: int,
        text: str = "",
        box: Box | None = None,
    ) -> "Splice":
        """From positions in the text of all blocks."""
        return cls(block, start - model.offsets[block], end - model.offsets[block], text, box)


@dataclass(frozen=True)
class NewBlock:
    before: int  # The block that it goes in front of, or the count of all.
    block: Block


Edit = Splice | NewBlock


@dataclass(frozen=True)
class Gap:
    """What the model could read again, where the reference text is not good enough to put back."""

    box: Box
    edit: Edit  # Says where the text goes. One that empties a block has it replaced.
    letters: tuple[float, float] = (0, 0)  # The fewest and the most that its ink seems to hold.


@dataclass(frozen=True)
class Proposal:
    finding: Finding
    edits: tuple[Edit, ...] = ()  # There are none if there is any doubt.
    gap: Gap | None = None


def is_passage(finding: Finding) -> bool:
    """Only these change a page's status."""
    text = finding.model_text if finding.kind == "invented" else finding.reference_text
    return finding.kind != "misread" and (not text or word_count(text) >= PASSAGE_WORDS)


def repair(
    blocks: Sequence[Block], proposals: Sequence[Proposal]
) -> tuple[tuple[Block, ...], tuple[Finding, ...]]:
    splices, added = defaultdict(list), defaultdict(list)
    for edit in (edit for proposal in proposals for edit in proposal.edits):
        if isinstance(edit, Splice):
            splices[edit.block].append(edit)
        else:
            added[edit.before].append(edit.block)
    repaired = []
    for index, block in enumerate(blocks):
        repaired += added[index]
        block = _spliced(block, splices[index]) if splices[index] else block
        if block.text or not splices[index]:
            repaired.append(block)
    findings = (replace(one.finding, repaired=bool(one.edits)) for one in proposals)
    return (*repaired, *added[len(blocks)]), tuple(findings)


def _spliced(block: Block, splices: list[Splice]) -> Block:
    pieces, position, boxes = [], 0, block.boxes
    for splice in sorted(splices, key=lambda splice: splice.start):
        pieces += [block.text[position : splice.start], splice.text or _EMPTIED]
        position = max(position, splice.end)
        if splice.box and len(boxes) == 1:
            boxes = (Box.around([boxes[0], splice.box]),)
    text = "".join([*pieces, block.text[position:]])
    if block.type == "table":
        text = _EMPTIED_ROW.sub("", text).replace("<table></table>", "")
    return replace(block, text=text.replace(_EMPTIED, "").strip(), boxes=boxes)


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
