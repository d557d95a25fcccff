"""Restating a correction for the document as it is today.

Since the correction was made, its page may have moved, been checked again or been read again.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz import fuzz

from vllm_deepseek_ocr.core.schema import Block, PageResult, from_json
from vllm_deepseek_ocr.core.text.letters import UNSPACED
from vllm_deepseek_ocr.documents.corrections.ledger import Correction, on_its_block
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.documents.storage.manifest import encoded_record
from vllm_deepseek_ocr.documents.storage.pages import DAMAGED, stored_page
from vllm_deepseek_ocr.documents.storage.versions import Versions, block_on, replacements_path

_TAG = re.compile(r"</?[a-z]+(?: [^<>]*)?>\s*")
_WORD = re.compile(rf"{_TAG.pattern}|(?:[{UNSPACED}<]|[^\s<{UNSPACED}]+)\s*|\s+")
_DISTINCTIVE_PART = re.compile(r"\w{3,}|\d{2,}")
_ALIKE = 60  # The similarity, out of 100, from which two texts count as the same block.


@dataclass(frozen=True)
class Replacement:
    """What a new check made of a block.

    Of the old text only the length is kept, since that text may quote what the page hides.
    """

    block: str
    length: int
    new_block: str
    text: str


class Restater:
    """Finds today's page, block and text for the corrections of one folder."""

    def __init__(self, files: Directory, versions: Versions) -> None:
        self._files, self._versions = files, versions
        self._stored = lru_cache(64)(self._read)

    def restated(self, one: Correction, version: str, is_sure: bool = False) -> Correction:
        """Restate a correction whose page is counted in this version of the input.

        With `is_sure`, the page number is trusted even if the file's name disagrees.
        """
        one = self._on_its_page(one, one.version or version, is_sure and not one.version)
        page, replaced = self._stored(one.page)
        if page is None or one.version:
            return one
        if one.is_added or one.is_mark:
            return on_its_block(one, page) or one
        if one.made_on is not None:
            made_on = carried_over(replace(one, text=one.made_on), page, replaced).text
            one = replace(one, made_on=made_on)
        one = carried_over(one, page, replaced)
        return on_its_block(one, page) or one

    def fits(self, one: Correction) -> bool:
        page, _ = self._stored(one.page)
        return bool(page and on_its_block(one, page))

    def _on_its_page(self, one: Correction, version: str, is_sure: bool) -> Correction:
        moves = self._versions.moves(version)
        move = (moves or {}).get(one.page)
        # No text shows whether an added block belongs on a page, so the file must be the same.
        is_same_file = (
            move.is_unchanged if move else moves is None and version == self._versions.now
        )
        if one.is_added and not is_same_file:
            return replace(one, version=version)
        if move and (is_sure or one.file in (None, "", move.file, move.old_file)):
            number, file = move.number, move.file
        elif not is_sure and one.file and (only := self._versions.only_page_of(one.file)):
            number, file = only, one.file
        else:
            is_placed = moves is None and version in self._versions.all
            return replace(one, version=None if is_placed else version)
        block, after = block_on(number, one.block), one.after and block_on(number, one.after)
        return replace(one, page=number, block=block, after=after, file=file, version=None)

    def _read(self, number: int) -> tuple[PageResult | None, list[Replacement]]:
        page, replaced = None, []
        with suppress(*DAMAGED):
            page = stored_page(self._files, number)
            blocks = json.loads(self._files.read(replacements_path(number)))["blocks"]
            replaced = from_json(list[Replacement], blocks)
        return page, replaced


def note_replacements(files: Directory, number: int, blocks: Sequence[Replacement]) -> None:
    """Record what a new check made of a page's blocks, for corrections that name the old ones."""
    if blocks:
        files.write(replacements_path(number), encoded_record({"blocks": [*map(asdict, blocks)]}))


def replacements(old: PageResult, new: PageResult, shown: str) -> list[Replacement]:
    """List the blocks that a check has changed. `shown` is the text that the page shows."""
    same = {(b.id, b.text) for b in old.blocks} & {(b.id, b.text) for b in new.blocks}
    before, after = ([b for b in p.blocks if (b.id, b.text) not in same] for p in (old, new))
    pairs = [(_likeness(one, other), one, other) for one in before for other in after]
    became: dict[str | None, Block] = {}
    for likeness, one, other in sorted(pairs, key=lambda pair: -pair[0]):
        if likeness >= _ALIKE and one.id not in became and other not in became.values():
            became[one.id] = other
    # A deleted block keeps its text only if the page shows it or the model has read it.
    seen = _letters(" ".join([shown, *(one.raw for one in old.attempts)]))
    found = []
    for one in before:
        gone = Block(one.type, text=one.text * (_letters(one.text) in seen), id=f"{one.id}-removed")
        now = became.get(one.id, gone)
        found.append(Replacement(str(one.id), _length(one.text), str(now.id), now.text))
    return found


def _likeness(old: Block, new: Block) -> float:
    if old.boxes and new.boxes and not old.boxes[0].overlaps(new.boxes[0]):
        return 0
    return fuzz.ratio(old.text, new.text) + _ALIKE * ((old.id, old.label) == (new.id, new.label))


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, _TAG.sub("", text)))


def _length(text: str) -> int:
    return len("".join(text.split()))


def carried_over(one: Correction, page: PageResult, changed: Sequence[Replacement]) -> Correction:
    """Restate a correction of a block's old text as one of its new text."""
    was = one.was.split()
    if any(block.id == one.block and block.text.split() == was for block in page.blocks):
        return one
    if any(now.new_block == one.block and now.text.split() == was for now in changed):
        return one
    fitting = [now for now in changed if now.length == _length(one.was)]
    own = [now for now in fitting if now.block == one.block]
    for now in own or [now for now in fitting if fuzz.ratio(now.text, one.was) >= _ALIKE]:
        text = merged(one.was, now.text, one.text)
        return replace(one, block=now.new_block, was=now.text, text=text)
    return one


class _Change(NamedTuple):
    """New words for those from `start` to `end` of the old text."""

    start: int
    end: int
    text: str

    def meets(self, other: "_Change") -> bool:
        return (self.start < other.end and other.start < self.end) or self[:2] == other[:2]


def merged(old: str, new: str, corrected: str) -> str:
    """Make a person's changes to `old` in `new`. Where both changed a word, the person's stands."""
    if old == corrected or not corrected.strip():
        return new if old == corrected else corrected
    words = _WORD.findall(f"{old} ")
    ours = _changes(words, new)  # The check's changes, and then the person's.
    theirs = _joined_over_small_words(words, _changes(words, corrected))
    kept, added = list(words), [""] * (len(words) + 1)
    for change in ours:
        met = [one for one in theirs if one.meets(change)]
        for index in range(change.start, change.end):  # A person's cell needs its table's tags.
            kept[index] *= bool(met and _TAG.fullmatch(words[index]))
        if not any(one.start <= change.start and change.end <= one.end for one in met):
            added[change.start] += _TAG.sub("", change.text) if met else change.text
    for change in theirs:
        text = change.text
        for one in filter(change.meets, ours):
            if one.end - one.start == 1:
                text = _without_removed(text, words[one.start], one.text)
        kept[change.start : change.end] = [""] * (change.end - change.start)
        added[change.start] += text
    return "".join(before + word for before, word in zip(added, [*kept, ""], strict=True)).strip()


def _changes(words: list[str], text: str) -> list[_Change]:
    others, changes = _WORD.findall(f"{text} "), list[_Change]()
    for kind, start, end, first, last in SequenceMatcher(None, words, others, False).get_opcodes():
        if kind == "replace" and end - start == last - first:
            changes += [_Change(i, i + 1, one) for i, one in enumerate(others[first:last], start)]
        elif kind != "equal":
            changes.append(_Change(start, end, "".join(others[first:last])))
    return changes


def _joined_over_small_words(words: list[str], changes: list[_Change]) -> list[_Change]:
    """Join changes with only a word such as "of" between them, which is part of the rewording."""
    joined = changes[:1]
    for change in changes[1:]:
        between = "".join(words[(last := joined[-1]).end : change.start])
        if re.fullmatch(r"(?:[a-z]{1,4} ){0,2}", between):
            joined[-1] = _Change(last.start, change.end, last.text + between + change.text)
        else:
            joined.append(change)
    return joined


def _without_removed(text: str, old: str, new: str) -> str:
    """Remove from a person's text any part of the word `old` that the check has deleted."""
    for kind, start, end, *_ in SequenceMatcher(None, old, new, False).get_opcodes():
        for part in _DISTINCTIVE_PART.findall(old[start:end]) if kind == "delete" else ():
            if text.count(part) > new.count(part):
                text = text.replace(part, "", 1)
    return text
