"""One document's output folder: its pages as they are saved, and the files made from them.

`.pages/N.json` holds a page and the key of the input and settings that it was read with.
`.pages/source.json` says whose folder this is, and what its finished files were made from.
"""

import errno
import fcntl
import filecmp
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from vllm_deepseek_ocr.documents.atomic import replacing, write
from vllm_deepseek_ocr.documents.results import (
    FORMAT_VERSION,
    PageResult,
    encoded,
    page_from_json,
    page_to_json,
    warning,
)

STATE = ".pages"
REVIEW = "review.html"
_FIGURE_NAME = re.compile(r"\.?page-\d+-\d+\.png(\.tmp)?")


class FolderTakenError(Exception):
    """Writing here would spoil something else's results."""


class Folder:
    def __init__(self, path: Path, source: Path, key: str) -> None:
        self.path, self._source, self._key = path, source.resolve(), key
        self._state = path / STATE
        for folder in (self._state, path / "figures"):
            folder.mkdir(parents=True, exist_ok=True)
        self._lock = (self._state / "lock").open("w")
        try:
            self._claim()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._lock.close()

    def _claim(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # Some network file systems have no locks.
            if error.errno in (errno.EAGAIN, errno.EACCES):
                raise FolderTakenError(f"Another run is writing {self.path}.") from None
        note = self._read("source")
        owner, self._made_from = Path(note.get("path", self._source)), note.get("made_from")
        if os.path.isfile(owner) and not _is_same(owner, self._source):
            raise FolderTakenError(
                f"{self.path} holds the results of another file, {owner}. "
                "Choose another output folder, or delete that one."
            )
        if note.get("path") != str(self._source):
            self.mark(self._made_from)

    def mark(self, made_from: str | None) -> None:
        """Note what the finished files were made from, or None while they are out of date."""
        self._write("source", {"path": str(self._source), "made_from": made_from})
        self._made_from = made_from

    def is_made_from(self, made_from: str, review: bool) -> bool:
        names = ["document.md", "document.json", *[REVIEW] * review]
        return self._made_from == made_from and all((self.path / n).exists() for n in names)

    def finished_page(self, number: int) -> PageResult | None:
        record = self._read(number)
        if record.get("key") != self._key or not record.get("is_final"):
            return None
        with suppress(KeyError, TypeError):
            page = page_from_json(record["page"])
            if all((self.path / path).exists() for b in page.blocks for path in b.images):
                return page
        return None

    def save(self, page: PageResult, figures: Mapping[str, bytes], is_final: bool) -> None:
        if figures:  # The old record must not outlive the figures that it names.
            (self._state / f"{page.number}.json").unlink(missing_ok=True)
        for path, content in figures.items():
            write(self.path / path, content)
        record = {"key": self._key, "is_final": is_final, "page": page_to_json(page)}
        self._write(page.number, record)

    def pages(self, numbers: Iterable[int]) -> Iterator[PageResult]:
        for number in numbers:
            yield page_from_json(json.loads((self._state / f"{number}.json").read_bytes())["page"])

    def write_document(self, head: Mapping[str, Any], numbers: Iterable[int]) -> None:
        """A page at a time, so that a long document takes no more memory than a short one."""
        with (
            replacing(self.path / "document.md") as md,
            replacing(self.path / "document.json") as js,
        ):
            js.write(encoded({"format_version": FORMAT_VERSION, **head})[:-1] + b', "pages": [')
            for index, page in enumerate(self.pages(numbers)):
                js.write((b",\n" if index else b"\n") + encoded(page_to_json(page)))
                md.write(b"\n" * bool(index) + _section(page).encode(errors="replace"))
            js.write(b"\n]}\n")
            md.flush()  # If the disk is full, neither file is replaced.
        self._sweep()

    def _sweep(self) -> None:
        """Remove the pages of an older input or setting, and figures that no page names."""
        named: set[str] = set()
        for path in self._state.glob("[0-9]*.json"):
            record = self._read(path.stem)
            if record.get("key") == self._key:
                named.update(i for b in record["page"]["blocks"] for i in b.get("images", ()))
            else:
                path.unlink()
        for path in (self.path / "figures").iterdir():
            if _FIGURE_NAME.fullmatch(path.name) and f"figures/{path.name}" not in named:
                path.unlink()

    def _read(self, name: str | int) -> dict[str, Any]:
        """Empty if the record is missing or damaged."""
        try:
            record = json.loads((self._state / f"{name}.json").read_bytes())
            is_newer = record["format_version"] > FORMAT_VERSION
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return {}
        if is_newer:
            raise FolderTakenError(
                f"{self.path} was written by a newer release. Upgrade to use it."
            )
        return record

    def _write(self, name: str | int, record: Mapping[str, Any]) -> None:
        write(self._state / f"{name}.json", encoded({"format_version": FORMAT_VERSION, **record}))


def _is_same(one: Path, other: Path) -> bool:
    return one.samefile(other) or filecmp.cmp(one, other, shallow=False)


def _section(page: PageResult) -> str:
    parts = [f"<!-- page {page.number}: {page.status} -->", warning(page), page.markdown]
    return "\n\n".join(filter(None, parts)) + "\n"
