"""The edits that mend findings: applying them, and making them from a region that is read again."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Block, Finding
from vllm_deepseek_ocr.core.text.spans import BEFORE_WORD, cuts_formula
from vllm_deepseek_ocr.core.text.tables import cell_html, find_rows, from_html, plain, unescaped
from vllm_deepseek_ocr.reading.checking.tokens import TOKEN, Tokens, printed_length, word_count

PASSAGE_WORDS = 4  # A difference of this many words changes a page's status. Fewer raise a doubt.
INK_ERROR = 2.2  # Letters are estimated from ink, and may be this many times more, or fewer.
_SAME_PRINT = 80  # The least likeness, of 100, between two readings of the same print.
# A new reading is incomplete if it lacks both this share of the missing text and this many letters.
_LOST_SHARE, _LOST_LETTERS = 0.05, 15
_CUTS_TRIED = 3  # A fuzzy match may end inside a word, so this many cuts near each end are tried.
_SURPLUS = 1.2  # A reading this many times as long as the missing text has its neighbours' too.
_KEPT_TOKENS = 0.7  # A block's new reading replaces it only if it has this share of its tokens.
_EMPTIED = "\0"  # Marks where text was taken out, so that a row that this empties can be removed.
_ENDS = re.compile(rf"({BEFORE_WORD.pattern})(.*\w)(\W*)", re.DOTALL)
_UNCUT = re.compile(rf"{TOKEN.pattern}[^\s\w]*|\S")  # A token stays with the marks that follow it.


@dataclass(frozen=True)
class Splice:
    """An edit that replaces a stretch of one block's text."""

    block: int
    start: int
    end: int
    text: str = ""
    box: Box | None = None  # The block's own box grows to hold this.


@dataclass(frozen=True)
class NewBlock:
    before: int  # The index of the block that it goes before. The count of blocks means last.
    block: Block


Edit = Splice | NewBlock


@dataclass(frozen=True)
class Gap:
    """A region for the model to read again, since the reference text cannot be put back."""

    box: Box
    edit: Edit  # Where the text goes. A splice without text means that the block is replaced.
    letters: tuple[float, float] = (0, 0)  # The fewest and the most that the ink seems to hold.


@dataclass(frozen=True)
class Proposal:
    finding: Finding
    edits: tuple[Edit, ...] = ()  # What would mend the finding. Empty if there is any doubt.
    gap: Gap | None = None


def is_passage(finding: Finding) -> bool:
    """Whether a finding is a missing or invented passage. Only those change a page's status."""
    text = finding.model_text if finding.kind == "invented" else finding.reference_text
    return finding.kind != "misread" and (not text or word_count(text) >= PASSAGE_WORDS)


def repair(
    blocks: Sequence[Block], proposals: Sequence[Proposal]
) -> tuple[tuple[Block, ...], tuple[Finding, ...]]:
    """Apply the proposals' edits. Return the new blocks, and findings that say what was mended."""
    wholes = {Splice(index, 0, len(block.text)) for index, block in enumerate(blocks)}
    # The first proposal to replace a block as a whole takes the place of all its other edits.
    edits = [(n, e) for n, one in enumerate(proposals) for e in one.edits if isinstance(e, Splice)]
    replacing = {edit.block: number for number, edit in reversed(edits) if edit in wholes}
    overruled = {n: replacing[e.block] for n, e in edits if replacing.get(e.block, n) != n}
    splices, added, findings = defaultdict(list), defaultdict(list), []
    for number, one in enumerate(proposals):
        if number in overruled:
            new = [e.block for e in proposals[overruled[number]].edits if isinstance(e, NewBlock)]
            findings.append(replace(one.finding, repaired=_is_mended(one.finding, _text(new))))
            continue
        findings.append(replace(one.finding, repaired=bool(one.edits)))
        for edit in one.edits:
            if isinstance(edit, Splice):
                splices[edit.block].append(edit)
            else:
                added[edit.before].append(edit.block)
    repaired = []
    for index, block in enumerate(blocks):
        repaired += added[index]
        if not splices[index] or (block := _spliced(block, splices[index])).text:
            repaired.append(block)
    return (*repaired, *added[len(blocks)]), tuple(findings)


def _is_mended(finding: Finding, text: str) -> bool:
    """Whether a block's new text is free of the fault that was found in its old one."""
    if finding.kind == "invented":
        return not _matching_part(text, finding.model_text)
    wanted = finding.reference_text
    return wanted in text or (finding.kind != "misread" and bool(_matching_part(text, wanted)))


def _spliced(block: Block, splices: list[Splice]) -> Block:
    pieces, position, boxes = [], 0, block.boxes
    for splice in sorted(splices, key=lambda splice: splice.start):
        pieces += [block.text[position : splice.start], splice.text or _EMPTIED]
        position = max(position, splice.end)
        if splice.box and len(boxes) == 1:
            boxes = (Box.around([boxes[0], splice.box]),)
    text = "".join([*pieces, block.text[position:]])
    if block.type == "table":
        for start, end in reversed(find_rows(text)):
            if _EMPTIED in (row := text[start:end]) and _is_blank(row.replace(_EMPTIED, "")):
                text = text[:start] + text[end:]
        text = text if find_rows(text) or plain(text) else ""
    return replace(block, text=text.replace(_EMPTIED, "").strip(), boxes=boxes)


def _is_blank(row: str) -> bool:
    """Whether a row has no text, and no spanning cell that other rows may depend on."""
    return all(not c.text and c.rows == c.columns == 1 for cells in from_html(row) for c in cells)


def with_second_reading(
    proposal: Proposal, blocks: Sequence[Block], reading: Sequence[Block]
) -> Proposal:
    """Add edits to a proposal, if the model's reading of its gap has what was missing."""
    gap, finding = proposal.gap, proposal.finding
    reading = [block for block in reading if block.text and block.type != "figure"]
    if gap is None or not reading:
        return proposal
    reading = [replace(block, boxes=(gap.box,)) for block in reading]
    text, edit = _text(reading), gap.edit
    if finding.reference_text:
        if not (part := _matching_part(text, finding.reference_text)):
            return proposal
    elif gap.letters[0] / INK_ERROR < printed_length(text) < gap.letters[1] * INK_ERROR:
        part = text
    else:
        return proposal

    edits: tuple[Edit, ...] = ()
    if isinstance(edit, NewBlock):
        if len(text) > _SURPLUS * len(part):
            reading = [replace(edit.block, text=part, type="text", level=None, label=None)]
        if edit.block.type == "footnote":
            reading = [replace(b, type="footnote") if b.type == "text" else b for b in reading]
        if finding.reference_text or not _matching_part(_text(blocks), text):
            edits = tuple(NewBlock(edit.before, block) for block in reading)
    elif not edit.text:  # The whole block was read again.
        old = _text(blocks[edit.block : edit.block + 1])
        if len(text) > len(old) and _has_tokens_of(text, old):
            edits = (edit, *(NewBlock(edit.block, block) for block in reading))
    else:
        edits = _spliced_in(edit, part, is_cell=blocks[edit.block].type == "table")
    return replace(proposal, edits=edits)


def _text(blocks: Sequence[Block]) -> str:
    return "\n".join(unescaped(plain(b.text)) if b.type == "table" else b.text for b in blocks)


def _matching_part(text: str, wanted: str) -> str:
    """Return the part of a region's text that is `wanted`. Its edges may hold other words."""
    if len(text) < len(wanted) - max(_LOST_SHARE * len(wanted), _LOST_LETTERS):
        return ""
    if len(text) <= len(wanted):
        return text if fuzz.ratio(text, wanted, score_cutoff=_SAME_PRINT) else ""
    if not (found := fuzz.partial_ratio_alignment(wanted, text, score_cutoff=_SAME_PRINT)):
        return ""
    words = list(_UNCUT.finditer(text))
    starts = sorted((word.start() for word in words), key=lambda at: abs(at - found.dest_start))
    ends = sorted((word.end() for word in words), key=lambda at: abs(at - found.dest_end))
    parts = (text[start:end] for start in starts[:_CUTS_TRIED] for end in ends[:_CUTS_TRIED])
    return max(parts, key=lambda part: fuzz.ratio(part, wanted))


def _has_tokens_of(text: str, old: str) -> bool:
    keys, old_keys = (Tokens(one, [0]).keys for one in (text, old))
    return sum(map(set(keys).__contains__, old_keys)) >= _KEPT_TOKENS * len(old_keys)


def _spliced_in(splice: Splice, text: str, is_cell: bool) -> tuple[Edit, ...]:
    """Put the model's words into a splice, which keeps the punctuation at its own ends."""
    own, around = _ENDS.fullmatch(text), _ENDS.fullmatch(splice.text)
    if not (own and around) or cuts_formula(own[2]):
        return ()
    words = cell_html(own[2]) if is_cell else own[2]
    return (replace(splice, text=around[1] + words + around[3]),)
