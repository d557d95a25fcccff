"""The versions of an input that a folder has held, and where each one's pages are now.

A folder that is read as one document changes whenever a file is added, removed or replaced.
`.pages/parts-SHA256.json` lists the files of each version.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import accumulate, chain, groupby
from typing import Any, NamedTuple

from vllm_deepseek_ocr.core.schema import FIGURES, FORMAT_VERSION, encoded
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.reading.rendering.sources import combined_digest

STATE = ".pages"
REPLACED = "replaced-{}.json"  # What a new check made of a page's blocks.
_MOVING = f"{STATE}/moving"
_PLAN = "plan.json"


class Part(NamedTuple):
    """One file of a folder that is one document."""

    file: str
    sha256: str  # Empty if its content is not known.
    pages: int


class Move(NamedTuple):
    """What has become of a page of some version."""

    number: int
    file: str
    old_file: str
    is_unchanged: bool  # Whether its file has the same content, so that its reading holds.


class Versions:
    def __init__(self, state: Directory, known: Sequence[str], now: str, parts: Sequence[Part]):
        """`known` are the SHA-256s of the input that are on record, the oldest first."""
        self.all, self.now, self.parts = list(dict.fromkeys([*known, now])), now, list(parts)
        self._state = state
        self._moves: dict[str, dict[int, Move] | None] = {}

    def parts_of(self, version: str) -> list[Part] | None:
        if version in self.all:
            with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
                record = json.loads(self._state.read(f"parts-{version}.json"))
                return [Part(*one) for one in record["parts"]]
        return None

    def note_parts(self, version: str, parts: Sequence[Part]) -> None:
        record = {"format_version": FORMAT_VERSION, "parts": parts}
        self._state.write(f"parts-{version}.json", encoded(record))

    def parts_from_pages(self, version: str, files: Sequence[str]) -> list[Part]:
        """Work out the parts of a version that has no list, from the file of each of its pages.

        Their content is known only if some of today's files add up to that version: those of the
        same names, or some in a row, since files may have been numbered anew.
        """
        today = {one.file: one for one in self.parts}
        guessed = [Part(file, "", len([*pages])) for file, pages in groupby(files)]
        starts = range(len(self.parts) - len(guessed) + 1)
        runs = (self.parts[start : start + len(guessed)] for start in starts)
        for same in chain([[today.get(one.file, one) for one in guessed]], runs):
            if combined_digest(one.sha256 for one in same) == version:
                return [one._replace(file=old.file) for one, old in zip(same, guessed, strict=True)]
        return guessed

    def recall(self, version: str, parts: Sequence[Part]) -> None:
        """Take a version from elsewhere, for a folder whose own record of it has been deleted."""
        if version not in self.all:
            self.all.insert(0, version)
            if parts:
                self.note_parts(version, parts)

    def moves(self, version: str) -> dict[int, Move] | None:
        """Map a version's page numbers to today's pages. Those of removed files are left out.

        None means that pages have kept their numbers as far as we know, as in a single file.
        """
        if version not in self._moves:
            old = self.parts_of(version) if self.parts else None
            self._moves[version] = None if old is None else _moves(old, self.parts)
        return self._moves[version]

    def only_page_of(self, file: str) -> int | None:
        """Give the number of the page of this file, if it has just one."""
        starts = zip(self.parts, _first_pages(self.parts), strict=False)
        return next((start for one, start in starts if one.file == file and one.pages == 1), None)


def _first_pages(parts: Sequence[Part]) -> list[int]:
    return list(accumulate((one.pages for one in parts), initial=1))


def _moves(old: Sequence[Part], new: Sequence[Part]) -> dict[int, Move]:
    moves, old_starts, new_starts = {}, _first_pages(old), _first_pages(new)
    for i, j in _pairs(old, new).items():
        is_unchanged = bool(old[i].sha256) and old[i].sha256 == new[j].sha256
        for page in range(min(old[i].pages, new[j].pages)):
            move = Move(new_starts[j] + page, new[j].file, old[i].file, is_unchanged)
            moves[old_starts[i] + page] = move
    return moves


def _pairs(old: Sequence[Part], new: Sequence[Part]) -> dict[int, int]:
    """Pair the files that are the same, then those that were renamed, then those that changed."""
    if [one.sha256 for one in old] == [one.sha256 for one in new]:
        return {index: index for index in range(len(old))}
    pairs: dict[int, int] = {}
    keys: list[Callable[[Part], object]] = [
        lambda one: one,
        lambda one: one.sha256,
        lambda one: one.file,
    ]
    for key in keys:
        free: dict[object, deque[int]] = defaultdict(deque)
        for index in sorted(set(range(len(new))) - set(pairs.values())):
            free[key(new[index])].append(index)
        for index, one in enumerate(old):
            if index not in pairs and key(one) and free[key(one)]:
                pairs[index] = free[key(one)].popleft()
    return pairs


# Giving stored pages new numbers, in a way that a run can be killed at any point.
#
# Pages may swap places, so all are first copied to `moving/`. A plan is written there last. From
# then on the copies are the truth, and the next run puts them in place if this one does not.


class MovedPage(NamedTuple):
    old_number: int
    number: int
    record: dict[str, Any]


def block_on(number: int, block: str) -> str:
    """Give the id that a block has once its page has this number."""
    return re.sub(r"^p\d+-", f"p{number}-", block)


def move_pages(files: Directory, pages: Iterable[MovedPage], dropped: Iterable[int]) -> None:
    """Store each page under its new number, and delete the dropped ones."""
    gone, names = list(dropped), []
    for folder in (STATE, FIGURES):
        (files / _MOVING / folder).create()
    for one in pages:
        if one.number == one.old_number:
            files.write(f"{STATE}/{one.number}.json", encoded(one.record))
        else:
            gone.append(one.old_number)
            names += _set_aside(files, one)
    (files / _MOVING).write(_PLAN, encoded({"gone": gone, "names": names}))
    finish_moving(files)


def finish_moving(files: Directory) -> None:
    if not files.exists(_MOVING):
        return
    moving = files / _MOVING
    if moving.exists(_PLAN):
        plan = json.loads(moving.read(_PLAN))
        for number in plan["gone"]:
            files.delete(f"{STATE}/{number}.json")
            files.delete(f"{STATE}/{REPLACED.format(number)}")
        for name in plan["names"]:
            files.write(name, moving.read(name))
        moving.delete(_PLAN)
    files.delete_folder(_MOVING)


def _set_aside(files: Directory, one: MovedPage) -> list[str]:
    """Write a page's files to `moving/` under their new names, and list those."""
    page, moving, names = one.record["page"], files / _MOVING, []
    page["number"] = one.number
    for block in page["blocks"]:
        block["id"] = block_on(one.number, block.get("id") or "") or None
        for index, old in enumerate(block.get("images", ())):
            new = old.replace(f"page-{one.old_number}-", f"page-{one.number}-")
            page["markdown"] = page["markdown"].replace(f"![]({old})", f"![]({new})")
            block["images"][index] = new
            files.copy(old, f"{_MOVING}/{new}")
            names.append(new)
    records = {f"{STATE}/{one.number}.json": one.record}
    if files.exists(old := f"{STATE}/{REPLACED.format(one.old_number)}"):
        replaced = json.loads(files.read(old))
        for block in replaced["blocks"]:
            block |= {name: block_on(one.number, block[name]) for name in ("block", "new_block")}
        records[f"{STATE}/{REPLACED.format(one.number)}"] = replaced
    for name, record in records.items():
        moving.write(name, encoded(record))
    return [*names, *records]
