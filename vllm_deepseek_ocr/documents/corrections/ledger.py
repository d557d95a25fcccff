"""Corrections: their file format, applying them to a page, and adding up several people's.

Each correction names the text that it replaces, and applies only to a block with that text.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any

from vllm_deepseek_ocr.core.schema import FORMAT_VERSION, Block, PageResult
from vllm_deepseek_ocr.core.text import tables

CORRECTIONS = "corrections.json"
_DISTINCTIVE_LENGTH = 12  # A text of fewer characters may well be that of another block too.
_FIELDS = {"page": int, "block": str, "was": str, "text": str}
_OPTIONAL = ("file", "made_on", "id", "version")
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
        for one in self.all:
            if one.text != one.was:  # Otherwise it only undoes an earlier correction.
                self.by_page[one.page].append(one)

    def applied(self, page: PageResult) -> tuple[PageResult, list[Correction]]:
        """Return the corrected page, and its corrections that do not fit."""
        blocks, unfit = list(page.blocks), []
        for one in self.by_page.get(page.number, ()):
            index = _block_index(one, page)
            if index is None:
                unfit.append(one)
            elif not _same(page.blocks[index].text, one.text) or _same(one.text, one.was):
                blocks[index] = _corrected(page.blocks[index], one.text)
        return replace(page, blocks=tuple(blocks)), unfit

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
        return any(other.text == one.text for other in self._texts.get(one.place, ()))

    def corrections(self) -> Corrections:
        texts = self._texts.values()
        return Corrections((own[0] for own in texts), (x for own in texts for x in own[1:]))

    def put(self, one: Correction, index: int = 0) -> None:
        """Replace one of a block's texts, by default that in force."""
        texts = self._texts.get(one.place, [])
        distinct: dict[str, Correction] = {}
        for text in (*texts[:index], replace(one, made_on=None), *texts[index + 1 :]):
            distinct.setdefault(text.text, text)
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
        if one.text == one.made_on:
            return
        texts = self._texts.get(one.place, [])
        own = [i for i, other in enumerate(texts) if one.id and other.id == one.id]
        own += [i for i, other in enumerate(texts) if other.text == one.made_on]
        own += [i for i, other in enumerate(texts) if _same(other.text, one.made_on or "")]
        if own or not texts:
            self.put(one, own[0] if own else 0)
        elif not is_old_text or one.text == one.was:
            self.put_as_conflict(one)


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
        found.append(Correction(**{name: one[name] for name in kinds}))
    return found


def on_its_block(one: Correction, page: PageResult) -> Correction | None:
    """Give a correction its block's present id and text, or return None if it does not fit."""
    if (index := _block_index(one, page)) is None:
        return None
    block = page.blocks[index]
    if not _same(block.text, one.was):  # The model now reads the corrected text.
        return one
    text = one.text if one.text != one.was else block.text
    return replace(one, block=str(block.id), was=block.text, text=text)


def _block_index(correction: Correction, page: PageResult) -> int | None:
    """Find the index of a correction's block, which may already have the corrected text."""
    if correction.version or correction.file not in (None, "", page.file):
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


def _corrected(block: Block, text: str) -> Block:
    text = text.replace("\r\n", "\n")
    if block.type == "table":
        text = tables.to_html(tables.from_html(text))
    return replace(block, text=text, corrected_from=block.text)
