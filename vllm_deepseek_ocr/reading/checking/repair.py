"""Findings with the edits that would mend them, and making those edits."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Block, Finding
from vllm_deepseek_ocr.reading.checking.model_text import ModelText
from vllm_deepseek_ocr.reading.checking.tokens import word_count

PASSAGE_WORDS = 4
_EMPTIED = "\0"  # Marks where text was taken out, until its row or line has been tidied.
_EMPTIED_ROW = re.compile(
    r"<tr>(?=[^\0/]*+(?:/t[dh]>[^\0/]*+)*+\0)(?:<t[dh]>[\0\s]*+</t[dh]>)++</tr>"
)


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
