"""The versions of an input that a folder has held, and where each one's pages are now.

A folder that is read as one document changes whenever a file is added, removed or replaced.
`.pages/parts-SHA256.json` lists the files of each version.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from vllm_deepseek_ocr.core.schema import FIGURES, encoded, from_json
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.documents.storage.manifest import STATE, Record, encoded_record

_MOVING = f"{STATE}/moving"
_PLAN = "plan.json"


def page_path(number: int) -> str:
    return f"{STATE}/{number}.json"


def replacements_path(number: int) -> str:
    """Return the name of the record of what a new check made of a page's blocks."""
    return f"{STATE}/replaced-{number}.json"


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
    """The SHA-256s that a folder's input has had, and the files that each consisted of."""

    def __init__(self, files: Directory, known: Sequence[str], now: str, parts: Sequence[Part]):
        """`known` are the versions on record, oldest first. `parts` are the files of `now`."""
        self.all, self.now, self.parts = list(dict.fromkeys([*known, now])), now, list(parts)
        self._state = files / STATE
        self._moves: dict[str, dict[int, Move] | None] = {}

    def parts_of(self, version: str) -> list[Part] | None:
        if version in self.all:
            with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
                record = json.loads(self._state.read(f"parts-{version}.json"))
                return from_json(list[Part], record["parts"])
        return None

    def note_parts(self, version: str, parts: Sequence[Part]) -> None:
        self._state.write(f"parts-{version}.json", encoded_record({"parts": parts}))

    def recall(self, version: str, parts: Sequence[Part]) -> None:
        """Add a version that only the corrections record, as after `.pages` was deleted."""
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
        """Return the number of this file's page, if the file has exactly one."""
        starts = zip(self.parts, _first_pages(self.parts), strict=False)
        return next((start for one, start in starts if one.file == file and one.pages == 1), None)


def _first_pages(parts: Sequence[Part]) -> list[int]:
    return list(accumulate((one.pages for one in parts), initial=1))


def _moves(old: Sequence[Part], new: Sequence[Part]) -> dict[int, Move]:
    moves, old_starts, new_starts = {}, _first_pages(old), _first_pages(new)
    for i, j in _paired_files(old, new).items():
        is_unchanged = bool(old[i].sha256) and old[i].sha256 == new[j].sha256
        for page in range(min(old[i].pages, new[j].pages)):
            move = Move(new_starts[j] + page, new[j].file, old[i].file, is_unchanged)
            moves[old_starts[i] + page] = move
    return moves


def _paired_files(old: Sequence[Part], new: Sequence[Part]) -> dict[int, int]:
    """Pair the files that are the same, then those that were renamed, then those that changed."""
    if [one.sha256 for one in old] == [one.sha256 for one in new]:
        return {index: index for index in range(len(old))}
    pairs: dict[int, int] = {}
    for key in (attrgetter(*Part._fields), attrgetter("sha256"), attrgetter("file")):
        free: dict[object, deque[int]] = defaultdict(deque)
        for index in sorted(set(range(len(new))) - set(pairs.values())):
            free[key(new[index])].append(index)
        for index, one in enumerate(old):
            if index not in pairs and key(one) and free[key(one)]:
                pairs[index] = free[key(one)].popleft()
    return pairs


class MovedPage(NamedTuple):
    old_number: int
    number: int
    record: Record


def block_on(number: int, block: str) -> str:
    """Return the id that a block has once its page has this number."""
    return re.sub(r"^p\d+-", f"p{number}-", block)


def move_pages(files: Directory, pages: Iterable[MovedPage], dropped: Iterable[int]) -> None:
    """Store each page under its new number, and delete the dropped ones.

    Pages may swap places, so all are first copied to `moving/`, and a plan is written there last.
    If the run is killed after that, the next one finishes the move.
    """
    gone, names = list(dropped), []
    for folder in (STATE, FIGURES):
        (files / _MOVING / folder).create()
    for one in pages:
        if one.number == one.old_number:
            files.write(page_path(one.number), encoded(one.record))
        else:
            gone.append(one.old_number)
            names += _copy_to_moving(files, one)
    (files / _MOVING).write(_PLAN, encoded({"gone": gone, "names": names}))
    finish_moving(files)


def write_together(files: Directory, contents: Mapping[str, bytes]) -> None:
    """Write files so that after a kill, and `finish_moving`, either all are there or none."""
    (moving := files / _MOVING).create()
    for name, content in contents.items():
        moving.write(name, content)
    moving.write(_PLAN, encoded({"gone": [], "names": list(contents)}))
    finish_moving(files)


def finish_moving(files: Directory) -> None:
    """Carry out the plan in `moving/`, or discard the copies there if it has none."""
    if not files.exists(_MOVING):
        return
    moving = files / _MOVING
    if moving.exists(_PLAN):
        plan = json.loads(moving.read(_PLAN))
        for number in plan["gone"]:
            files.delete(page_path(number))
            files.delete(replacements_path(number))
        for name in plan["names"]:
            files.write(name, moving.read(name))
        moving.delete(_PLAN)
    files.delete_folder(_MOVING)


def _copy_to_moving(files: Directory, one: MovedPage) -> list[str]:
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
    records = {page_path(one.number): one.record}
    if files.exists(old := replacements_path(one.old_number)):
        replaced = json.loads(files.read(old))
        for block in replaced["blocks"]:
            block |= {name: block_on(one.number, block[name]) for name in ("block", "new_block")}
        records[replacements_path(one.number)] = replaced
    for name, record in records.items():
        moving.write(name, encoded(record))
    return [*names, *records]
