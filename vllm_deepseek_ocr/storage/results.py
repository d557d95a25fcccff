"""One document's stored readings, from which all its output files are derived.

`.pages/N.json` holds a page and the key of the input and settings that it was read with.
`.pages/source.json` says whose folder this is, and what its output files were made from.
"""

import filecmp
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vllm_deepseek_ocr.schema.results import FIGURES, PageResult
from vllm_deepseek_ocr.schema.serialize import FORMAT_VERSION, encoded, page_from_json, page_to_json
from vllm_deepseek_ocr.storage.directory import Directory, FolderConflictError

_STATE = ".pages"
LOCK = f"{_STATE}/lock"
_FIGURE_NAME = re.compile(r"\.?page-\d+-\d+\.png(\.tmp)?")


@contextmanager
def open_results(
    files: Directory, source: Path, key: str, checking: str
) -> Iterator["ResultFolder"]:
    """`key` is that of the input's content and the settings, and `checking` that of the checks."""
    for name in (_STATE, FIGURES):
        (files / name).create()
    with files.locked(LOCK):
        yield ResultFolder(files, source, key, checking)


class ResultFolder:
    def __init__(self, files: Directory, source: Path, key: str, checking: str) -> None:
        self.files, self._state = files, files / _STATE
        self._source, self._key, self._checking = source.resolve(), key, checking
        record = self._read("source.json")
        owner = Path(record.get("path", self._source))
        if os.path.isfile(owner) and not _is_same(owner, self._source):
            raise FolderConflictError(
                f"{files.path} holds the results of another file, {owner}. "
                "Choose another output folder, or delete that one."
            )
        self.made_from: str | None = record.get("made_from")
        if record.get("path") != str(self._source):
            self.set_made_from(self.made_from)

    def set_made_from(self, made_from: str | None) -> None:
        """Note what the output files were made from, or None while they are out of date."""
        self._write("source.json", {"path": str(self._source), "made_from": made_from})
        self.made_from = made_from

    def finished_page(self, number: int) -> PageResult | None:
        record = self._read(f"{number}.json")
        if record.get("key") != self._key or not record.get("is_final"):
            return None
        if record.get("checking", self._checking) != self._checking:  # The first release had none.
            return None
        with suppress(KeyError, TypeError):
            page = page_from_json(record["page"])
            if all(self.files.exists(path) for block in page.blocks for path in block.images):
                return page
        return None

    def save(self, page: PageResult, figures: Mapping[str, bytes], is_final: bool) -> None:
        name = f"{page.number}.json"
        if figures:  # The old record must not outlive the figures that it names.
            self._state.delete(name)
        for path, content in figures.items():
            self.files.write(path, content)
        settings = {"key": self._key, "checking": self._checking}
        self._write(name, {**settings, "is_final": is_final, "page": page_to_json(page)})

    def pages(self, numbers: Iterable[int]) -> Iterator[PageResult]:
        for number in numbers:
            yield page_from_json(json.loads(self._state.read(f"{number}.json"))["page"])

    def remove_stale(self) -> None:
        """The pages of an older input or setting, and figures that no page names."""
        named: set[str] = set()
        for name in filter(re.compile(r"[0-9].*\.json").fullmatch, self._state.names()):
            record = self._read(name)
            if record.get("key") == self._key:
                named.update(i for b in record["page"]["blocks"] for i in b.get("images", ()))
            else:
                self._state.delete(name)
        for name in filter(_FIGURE_NAME.fullmatch, (self.files / FIGURES).names()):
            if (path := f"{FIGURES}/{name}") not in named:
                self.files.delete(path)

    def _read(self, name: str) -> dict[str, Any]:
        """Empty if the record is missing or damaged."""
        try:
            record = json.loads(self._state.read(name))
            is_newer = record["format_version"] > FORMAT_VERSION
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return {}
        if is_newer:
            raise FolderConflictError(
                f"{self.files.path} was written by a newer release. Upgrade to use it."
            )
        return record

    def _write(self, name: str, record: Mapping[str, Any]) -> None:
        self._state.write(name, encoded({"format_version": FORMAT_VERSION, **record}))


def _is_same(one: Path, other: Path) -> bool:
    return one.samefile(other) or filecmp.cmp(one, other, shallow=False)
