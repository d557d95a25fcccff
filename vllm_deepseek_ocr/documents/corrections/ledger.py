"""Corrections: their file format, applying them to a page, and adding up several people's.

Each correction names the text that it replaces, and applies only to a block with that text. Two
kinds of entry have no block of the model's: one adds a block, and one marks a page as checked.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any, cast, get_args

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import FORMAT_VERSION, Block, BlockType, PageResult, digest
from vllm_deepseek_ocr.core.text import tables

CORRECTIONS = "corrections.json"
_DISTINCTIVE_LENGTH = 12  # A text of fewer characters may well be that of another block too.
_FIELDS = {"page": int, "block": str, "was": str, "text": str}
_OPTIONAL = ("file", "made_on", "id", "version", "type", "made_on_type", "after")
# The types that a person may give a block. A figure would need a picture.
TYPES = [kind for kind in get_args(BlockType) if kind not in ("figure", "line")]
CHECKED = "checked"  # The text of a page's mark, and the end of its `block`.
_ADDED = re.compile(r"p\d+-a[0-9a-z]{1,32}")
_MOST_PIXELS = 10**6
_SPANNING = 1.5  # A block that is this many times as wide as another spans several columns.
Place = tuple[str | None, int, str, str]


class CorrectionsError(Exception):
    """A corrections file cannot be used."""


@dataclass(frozen=True)
class Correction:
    page: int
    block: str  # The block's id, which a new reading may change.
    was: str  # The model's text.
    text: str
    file: str | None = None  # The page's file, in a folder that is one document.
    made_on: str | None = None  # The text that the person saw: `was`, or somebody's correction.
    id: str | None = None  # Tells a change from the same one made again.
    version: str | None = None  # The input's SHA-256, if `page` is counted in an earlier version.
    type: BlockType | None = None  # The block's new type, if it gets one.
    made_on_type: str | None = None  # The `type` of the correction that the person saw.
    box: Box | None = None  # Of an added block.
    after: str | None = None  # The id of the block that an added one follows, or "" for none.

    @property
    def is_added(self) -> bool:
        return bool(_ADDED.fullmatch(self.block))

    @property
    def is_mark(self) -> bool:
        """Whether it checks a page or undoes that. Its `was` is then a `reading_digest`."""
        return self.block.endswith(f"-{CHECKED}")

    @property
    def is_undo(self) -> bool:
        return self.text == self.was and (self.type is None or self.is_added)

    @property
    def state(self) -> tuple[str, str | None]:
        """What it makes of its block."""
        return self.text, None if self.is_undo else self.type

    @property
    def place(self) -> Place:
        return self.version, self.page, self.block, " ".join(self.was.split())

    def as_json(self) -> dict[str, Any]:
        return {k: v for k, v in asdict(self).items() if v is not None or k == "file"}


class Corrections:
    """The corrections that are in force, and the conflicting ones that are not.

    `ids` are those of all changes that have been taken, and `versions` the SHA-256s of the inputs
    for which a change may have been made.
    """

    def __init__(
        self,
        corrections: Iterable[Correction] = (),
        conflicts: Iterable[Correction] = (),
        ids: Iterable[str] = (),
        versions: Iterable[str] = (),
    ) -> None:
        self.all, self.conflicts = list(corrections), list(conflicts)
        self.ids, self.versions = list(ids), list(versions)
        self.by_page: dict[int, list[Correction]] = defaultdict(list)
        self._checked: set[tuple[int, str]] = set()
        for one in (one for one in self.all if not one.is_undo):
            if not one.is_mark:
                self.by_page[one.page].append(one)
            elif not one.version:
                self._checked.add((one.page, one.was))

    def has_checked(self, page: PageResult) -> bool:
        """Whether a person has marked this very reading of a page as checked."""
        return bool(self._checked) and (page.number, reading_digest(page)) in self._checked

    def applied(self, page: PageResult) -> tuple[PageResult, list[Correction]]:
        """Return the corrected page, and its corrections that do not fit."""
        blocks, unfit, added = list(page.blocks), [], []
        for one in self.by_page.get(page.number, ()):
            if one.is_added and _is_of(one, page):
                added.append(one)
            elif (index := _block_index(one, page)) is None:
                unfit.append(one)
            elif not _same(blocks[index].text, one.text) or _same(one.text, one.was) or one.type:
                blocks[index] = _corrected(page.blocks[index], one)
        for one in added:
            _add(one, blocks, page)
        return replace(page, blocks=tuple(blocks), checked=self.has_checked(page)), unfit

    def as_json(self) -> dict[str, Any]:
        corrections = [one.as_json() for one in self.all]
        conflicts = [one.as_json() for one in self.conflicts]
        record = {"format_version": FORMAT_VERSION, "corrections": corrections}
        return record | ({"conflicts": conflicts} if conflicts else {})


class Ledger:
    """The sum of people's corrections, as a list of texts for each block. The first is in force.

    A block has several if people changed it in different ways, without knowing of each other.
    """

    def __init__(self) -> None:
        self._texts: dict[Place, list[Correction]] = {}

    def __iter__(self) -> Iterator[Correction]:
        """Yield the corrections in force, and then those in conflict."""
        return chain((own := self.corrections()).all, own.conflicts)

    def __contains__(self, one: Correction) -> bool:
        return one.place in self._texts

    def has_text(self, one: Correction) -> bool:
        return any(other.state == one.state for other in self._texts.get(one.place, ()))

    def corrections(self) -> Corrections:
        texts = self._texts.values()
        return Corrections((own[0] for own in texts), (x for own in texts for x in own[1:]))

    def put(self, one: Correction, index: int = 0) -> None:
        """Replace one of a block's texts, by default that in force."""
        texts = self._texts.get(one.place, [])
        distinct: dict[object, Correction] = {}
        for text in (
            *texts[:index],
            replace(one, made_on=None, made_on_type=None),
            *texts[index + 1 :],
        ):
            distinct.setdefault(text.state, text)
        self._texts[one.place] = list(distinct.values())

    def put_as_conflict(self, one: Correction) -> None:
        self.put(one, len(self._texts.get(one.place, ())))

    def has_named_change(self, one: Correction) -> bool:
        """Whether the text in force for this one's block is from a change that has an id."""
        return one in self and bool(self._texts[one.place][0].id)

    def change(self, one: Correction, is_old_text: bool) -> None:
        """Replace the text that a change was made on, or else record a conflict.

        `is_old_text` says that the block has had this text before, in which case it is no conflict.
        """
        seen = replace(one, text=one.made_on or "", type=cast(BlockType, one.made_on_type))
        if one.state == seen.state:
            return
        texts = self._texts.get(one.place, [])
        alike = [(i, other) for i, other in enumerate(texts) if other.state[1] == seen.state[1]]
        own = [i for i, other in enumerate(texts) if one.id and other.id == one.id]
        own += [i for i, other in alike if other.text == seen.text]
        own += [i for i, other in alike if _same(other.text, seen.text)]
        if own or not texts or one.is_mark:
            self.put(one, own[0] if own else 0)
        elif not is_old_text or one.is_undo:
            self.put_as_conflict(one)

    def forget_neighbours(self, pages: Container[int]) -> None:
        """Place the blocks added to these pages by their boxes, since a new reading has new ids."""
        for texts in self._texts.values():
            texts[:] = (replace(x, after=None) if x.box and x.page in pages else x for x in texts)

    def drop_marks(self, is_stale: Callable[[Correction], bool]) -> None:
        for place, (one, *_) in list(self._texts.items()):
            if one.is_mark and is_stale(one):
                del self._texts[place]


@dataclass(frozen=True)
class Save:
    """What a corrections file holds."""

    corrections: list[Correction]
    conflicts: Sequence[Correction] = ()
    sha256: str | None = None  # The digest of the input that it was saved for, if it has one.
    source: str = ""


def read_save(content: bytes, file: str = CORRECTIONS) -> Save:
    try:
        record = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise CorrectionsError(f"{file} is not JSON in Unicode: {error}.") from None
    if not isinstance(record, dict) or not isinstance(record.get("corrections"), list):
        raise CorrectionsError(f'{file} has no list named "corrections".')
    if record.get("format_version", FORMAT_VERSION) not in range(FORMAT_VERSION + 1):
        raise CorrectionsError(f"{file} is from a newer release. Upgrade to use it.")
    conflicts = record["conflicts"] if isinstance(record.get("conflicts"), list) else []
    sha256, source = (str(record.get(name) or "") for name in ("sha256", "source"))
    corrections = _entries(record["corrections"], file)
    return Save(corrections, _entries(conflicts, file), sha256 or None, source)


def _entries(entries: list[Any], file: str) -> list[Correction]:
    found = []
    for number, one in enumerate(entries, 1):
        one = one if isinstance(one, dict) else {}
        given = [name for name in _OPTIONAL if one.get(name) is not None]
        kinds = _FIELDS | dict.fromkeys(given, str)
        for name, kind in kinds.items():
            if type(one.get(name)) is not kind:
                what = "number" if kind is int else "text"
                raise CorrectionsError(f'Entry {number} of {file} needs a {what} as "{name}".')
        if one.get("type") not in (None, *TYPES):
            raise CorrectionsError(f'The "type" of entry {number} of {file} is none of {TYPES}.')
        if not (one.get("box") is None or _is_box(one["box"])):
            raise CorrectionsError(f'Entry {number} of {file} needs four whole numbers as "box".')
        box = one.get("box") and Box(*one["box"])
        found.append(Correction(**{name: one[name] for name in kinds}, box=box))
    return found


def _is_box(value: object) -> bool:
    if not (isinstance(value, list) and len(value) == len(Box._fields)):
        return False
    return all(type(edge) is int and abs(edge) < _MOST_PIXELS for edge in value)


def reading_digest(page: PageResult) -> str:
    """Identify a page's reading before any correction. It does not depend on the page's number."""
    blocks = [(block.type, block.boxes, block.text) for block in page.blocks]
    return digest(page.status, page.width, page.height, blocks)[:16]


def on_its_block(one: Correction, page: PageResult) -> Correction | None:
    """Give a correction its block's present id and text, or return None if it does not fit."""
    if one.is_added:
        return one if _is_of(one, page) else None
    if one.is_mark:  # One that is written by hand names no reading, and is for the present one.
        now = reading_digest(page)
        own = replace(one, was=now, text=CHECKED if one.text == CHECKED else now)
        return own if _is_of(one, page) and one.was in ("", now) else None
    if (index := _block_index(one, page)) is None:
        return None
    block = page.blocks[index]
    if not _same(block.text, one.was):  # The model now reads the corrected text.
        return one
    text = one.text if one.text != one.was else block.text
    return replace(one, block=str(block.id), was=block.text, text=text)


def _block_index(correction: Correction, page: PageResult) -> int | None:
    """Find the index of a correction's block, which may already have the corrected text."""
    if not _is_of(correction, page):
        return None
    texts = correction.was, correction.text
    for index, block in enumerate(page.blocks):
        if block.id == correction.block and any(_same(block.text, text) for text in texts):
            return index
    for text in texts:
        own = [index for index, block in enumerate(page.blocks) if _same(block.text, text)]
        if len(own) == 1 and len(text) >= _DISTINCTIVE_LENGTH:
            return own[0]
    return None


def _same(one: str, other: str) -> bool:
    return one.split() == other.split()


def _is_of(one: Correction, page: PageResult) -> bool:
    return not one.version and one.file in (None, "", page.file)


def _corrected(block: Block, one: Correction) -> Block:
    text, kind = one.text.replace("\r\n", "\n"), one.type or block.type
    if kind == "table":
        text = tables.to_html(tables.from_html(text))
    if kind != block.type:
        block = replace(block, type=kind, level=2 if kind == "heading" else None, images=())
    return replace(block, text=text, corrected_from=block.text)


def _add(one: Correction, blocks: list[Block], page: PageResult) -> None:
    """Insert an added block, unless a new reading of the page has the same one there."""
    boxes = (one.box.inside((page.width, page.height)),) if one.box and page.width else ()
    new = _corrected(Block("text", boxes, id=one.block), one)
    there = (block for block in blocks for box in block.boxes if boxes and box.overlaps(boxes[0]))
    if any(block.corrected_from is None and _same(block.text, new.text) for block in there):
        return
    ids = ["", *(block.id for block in blocks)]
    index = ids.index(one.after) if one.after in ids else _index_by_box(boxes, blocks)
    blocks.insert(index, new)


def _index_by_box(own: Sequence[Box], blocks: list[Block]) -> int:
    """Return where a block with this box is read: after the last one above it in its column."""
    boxes = [(index, box) for index, block in enumerate(blocks) for box in block.boxes]
    if not (own and boxes):
        return len(blocks)
    column = [(index, box) for index, box in boxes if box.shares_columns(own[0])]
    above = max((one for one in column if one[1].top <= own[0].top), default=None)
    below = min((one for one in column if one[1].top > own[0].top), default=None)
    # Under a title that spans the columns, the top of a later column follows the one before.
    if below and (not above or above[1].width > _SPANNING * below[1].width):
        return below[0]
    higher = (index + 1 for index, box in boxes if box.top <= own[0].top)
    return above[0] + 1 if above else max(higher, default=0)
