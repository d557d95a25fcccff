"""One document's stored readings, from which all its output files are derived.

`.pages/N.json` holds a page and the key of the input and settings that it was read with, and
the version of the checker that judged it.
`.pages/source.json` says whose folder this is, and what its output files were made from.
"""

import json
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vllm_deepseek_ocr.core.schema import (
    FIGURES,
    FORMAT_VERSION,
    PageResult,
    digest,
    encoded,
    page_from_json,
    page_to_json,
    was_left_unanswered,
)
from vllm_deepseek_ocr.documents.storage import earlier
from vllm_deepseek_ocr.documents.storage.cache import Cache
from vllm_deepseek_ocr.documents.storage.directory import Directory, FolderConflictError
from vllm_deepseek_ocr.documents.storage.versions import (
    STATE,
    MovedPage,
    Part,
    Versions,
    finish_moving,
    move_pages,
)

LOCK = f"{STATE}/lock"
CHECKER = 2  # Raise it to have stored pages checked again. The first releases noted none.
_SOURCE = "source.json"
_DOCUMENT = ("document.md", "document.json")
_PAGE_NAME = re.compile(r"(\d+)\.json")
_FIGURE_NAME = re.compile(r"\.?page-\d+-\d+\.png(\.tmp)?")
_HOW_TO_GO_ON = "Choose another output folder, or delete that one."


@dataclass(frozen=True)
class Claim:
    """What a run is about to read into a folder."""

    path: Path
    sha256: str
    page_count: int
    numbers: Sequence[int]
    key: str  # Of the input's content and the settings.
    checking: str  # Likewise, of the checks.
    is_redo: bool = False  # Then its pages join the stored ones, whatever those were read with.
    url: str | None = None  # If `path` is only a copy.
    parts: Sequence[Part] = ()  # If it is a folder that is one document.
    settings: str = ""  # The key of the settings alone, which with a SHA-256 makes a `key`.

    @property
    def owner(self) -> str:
        return self.url or str(self.path.resolve())

    def has_read(self, record: Mapping[str, Any]) -> bool:
        """Whether a stored page was read in this way. The first release noted no checks."""
        return (
            record.get("key") == self.key and record.get("checking", self.checking) == self.checking
        )


@contextmanager
def open_results(files: Directory, claim: Claim) -> Iterator["ResultFolder"]:
    for name in (STATE, FIGURES):
        (files / name).create()
    with files.locked(LOCK):
        yield ResultFolder(files, claim)


def stored_pages(files: Directory, numbers: Iterable[int]) -> Iterator[PageResult]:
    for number in numbers:
        yield page_from_json(json.loads(files.read(f"{STATE}/{number}.json"))["page"])


def stored_files(files: Directory) -> list[str]:
    """Name the file of each stored page of a folder that is one document, in order."""
    names = []
    for number in sorted(_stored_numbers(files)) if files.exists(STATE) else ():
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            names.append(str(json.loads(files.read(f"{STATE}/{number}.json"))["page"]["file"]))
    return names


def _stored_numbers(files: Directory) -> list[int]:
    return [int(found[1]) for found in map(_PAGE_NAME.fullmatch, (files / STATE).names()) if found]


class ResultFolder:
    def __init__(self, files: Directory, claim: Claim) -> None:
        self.files, self._state, self._claim = files, files / STATE, claim
        self._record, self._changing = self._read(_SOURCE), threading.Lock()
        self._has_changed = self._has_kept = False
        self._refuse_another_file()
        known = [*self._record.get("versions", ()), self._record.get("sha256", claim.sha256)]
        self.versions = Versions(self._state, known, claim.sha256, claim.parts)
        if claim.parts:
            self._follow_parts()
        if claim.is_redo:
            self._adopt_settings()
        self._refuse_to_mix_settings()
        if "path" not in self._record:
            self._note(path=claim.owner, sha256=claim.sha256, checker=CHECKER)

    @property
    def key(self) -> str:
        return self._claim.key

    @property
    def checking(self) -> str:
        return self._claim.checking

    def _follow_parts(self) -> None:
        """Keep the readings of the files that have not changed, wherever those now stand."""
        finish_moving(self.files)
        versions, last = self.versions, self._record.get("sha256", self.versions.now)
        if last != versions.now or versions.parts_of(last) is None:
            versions.note_parts(versions.now, versions.parts)
        if versions.parts_of(last) is None:
            names = stored_files(self.files)
            if len(names) == max(_stored_numbers(self.files), default=None):
                versions.note_parts(last, versions.parts_from_pages(last, names))
        if self._claim.is_redo and (settings := self._record.get("settings")):
            key, checking = digest(settings, versions.now), self._record["checking"]
            self._claim = replace(self._claim, settings=settings, key=key, checking=checking)
        is_whole = self._record.get("made_from") is not None
        if last == versions.now and is_whole and versions.parts_of(last) == versions.parts:
            return
        moved, dropped = self._moves()
        if moved:
            if lost := [n for n in dropped if self._read(f"{n}.json").get("is_final")]:
                self._keep_reading(lost, "The pages of its changed or removed files are")
                Cache.clear(self.files)  # It has pictures of them.
            self._note_change()
            move_pages(self.files, moved, dropped)

    def _moves(self) -> tuple[list[MovedPage], list[int]]:
        """List the pages that need another number, key or file, and those that have no place."""
        claim, moved, dropped = self._claim, {}, []
        version_of = {digest(claim.settings, version): version for version in self.versions.all}
        for number in _stored_numbers(self.files):
            record = self._read(f"{number}.json")
            version = version_of.get(record.get("key", ""))
            move = (self.versions.moves(version) or {}).get(number) if version else None
            now = record | {"key": claim.key}
            if move and move.is_unchanged and claim.has_read(now) and self._has_figures(record):
                now["page"] = record["page"] | {"file": move.file}
                if now != record:
                    moved[move.number] = MovedPage(number, move.number, now)
            elif not claim.has_read(record):
                dropped.append(number)
        return list(moved.values()), dropped

    def _has_figures(self, record: Mapping[str, Any]) -> bool:
        blocks = record["page"]["blocks"]
        return all(self.files.exists(name) for one in blocks for name in one.get("images", ()))

    def _adopt_settings(self) -> None:
        claim, record = self._claim, self._record
        sha256 = record.get("sha256") or _first_releases_digest(self.files, str(claim.path))
        for page in (self._read(f"{number}.json") for number in _stored_numbers(self.files)):
            if sha256 == claim.sha256 and page and page["key"] == record.get("key", page["key"]):
                checking = page.get("checking", record.get("checking", claim.checking))
                self._claim = replace(claim, key=page["key"], checking=checking)
                return

    def _refuse_another_file(self) -> None:
        owner = self._record.get("path")
        if owner in (None, self._claim.owner):
            return
        sha256 = self._record.get("sha256") or _first_releases_digest(self.files, str(owner))
        if sha256 in (None, self._claim.sha256):
            return self._note(path=self._claim.owner)
        if _stored_numbers(self.files):
            raise FolderConflictError(
                f"{self.files.location} holds the results of another file, {owner}. {_HOW_TO_GO_ON}"
            )

    def _refuse_to_mix_settings(self) -> None:
        others = set(_stored_numbers(self.files)) - set(self._claim.numbers)
        for number in sorted(number for number in others if number <= self._claim.page_count):
            record = self._read(f"{number}.json")
            if record.get("is_final") and not self._claim.has_read(record):
                raise FolderConflictError(
                    f"{self.files.location} holds other pages, such as page {number}, that were "
                    "read with other settings or from an older file. Leave out --pages to read "
                    f"them all again. {_HOW_TO_GO_ON}"
                )

    def finished_page(self, number: int) -> PageResult | None:
        record = self._read(f"{number}.json")
        if not (record.get("is_final") and self._claim.has_read(record)):
            return None
        with suppress(KeyError, TypeError):
            page = page_from_json(record["page"])
            if self._has_figures(record) and not was_left_unanswered(page):
                return page
        return None

    def has_every_page(self) -> bool:
        """Whether each that was asked for has been read in this way, if only to fail."""
        return all(self._claim.has_read(self._read(f"{n}.json")) for n in self._claim.numbers)

    def numbers(self) -> list[int]:
        """Those that this run asks for, and all that others have read in the same way."""
        asked = set(self._claim.numbers)
        others = (number for number in _stored_numbers(self.files) if number not in asked)
        key = self._claim.key
        return sorted([*asked, *(n for n in others if self._read(f"{n}.json").get("key") == key)])

    def save(self, page: PageResult, figures: Mapping[str, bytes], is_final: bool) -> None:
        name, claim = f"{page.number}.json", self._claim
        settings = {"key": claim.key, "checking": claim.checking, "checker": CHECKER}
        record = {**settings, "is_final": is_final, "page": page_to_json(page)}
        is_same = self._state.exists(name) and self._state.read(name) == _encoded(record)
        if is_same and all(map(self.files.exists, figures)):  # It failed again in the same way.
            return
        self.begin_change()
        if self._claim.is_redo:
            self._keep_redone(name)
        if figures:  # The old record must not outlive the figures that it names.
            self._state.delete(name)
        for path, content in figures.items():
            self.files.write(path, content)
        self._state.write(name, _encoded(record))

    def of_earlier_checkers(self) -> Iterator[PageResult]:
        """Give the pages that this run would keep and that an earlier checker has judged."""
        claim, asked = self._claim, set(self._claim.numbers)
        for number in sorted(_stored_numbers(self.files)):
            record = self._read(f"{number}.json")
            is_kept = claim.has_read(record) if number in asked else record.get("key") == claim.key
            if is_kept and record.get("checker", 0) < CHECKER:
                with suppress(KeyError, TypeError):
                    yield page_from_json(record["page"])

    def save_rechecked(self, page: PageResult, figures: Mapping[str, bytes]) -> None:
        """Replace a page by its new check. It stays as final as it was."""
        name = f"{page.number}.json"
        self.begin_change()
        for path, content in figures.items():
            self.files.write(path, content)
        record = self._read(name) | {"checker": CHECKER, "page": page_to_json(page)}
        self._state.write(name, _encoded(record))

    @property
    def is_of_this_checker(self) -> bool:
        return bool(self._record.get("checker", 0) >= CHECKER)

    def note_checker(self) -> None:
        """Mark the formats that were made with an earlier checker as out of date."""
        self._note(checker=CHECKER, **({"derived": {}} if self.knows_derived else {}))

    def _keep_redone(self, name: str) -> None:
        with self._changing:
            if not self._has_kept and self._read(name).get("is_final"):
                self._keep_reading([], "Its earlier reading is")
                self._has_kept = True

    def _keep_reading(self, numbers: Iterable[int], what: str) -> None:
        """Copy the text, its figures and these stored pages, from which all else is derived."""
        files = self.files
        figures = filter(_FIGURE_NAME.fullmatch, sorted((files / FIGURES).names()))
        names = [*filter(files.exists, _DOCUMENT), *(f"{STATE}/{n}.json" for n in sorted(numbers))]
        earlier.keep(files, [*names, *(f"{FIGURES}/{name}" for name in figures)], what)
        self._record["written"] = self._record.get("written", {}) | earlier.digests(
            files, _DOCUMENT
        )

    def begin_change(self) -> None:
        """Marks the output files as out of date, and keeps a copy of another reading."""
        with self._changing:
            if self._has_changed:
                return
            claim = self._claim
            settings = {"key": claim.key, "checking": claim.checking}
            if not settings.items() <= self._record.items() and self._holds_another_reading():
                self._keep_reading(_stored_numbers(self.files), "Its earlier results are")
            self._note_change()
            self._has_changed = True

    def _note_change(self) -> None:
        claim = self._claim
        source = {"path": claim.owner, "sha256": claim.sha256, "versions": self.versions.all}
        is_own = claim.parts and claim.key == digest(claim.settings, claim.sha256)
        source |= {"settings": claim.settings} if is_own else {}
        self._note(**source, key=claim.key, checking=claim.checking, made_from=None, derived={})

    def is_made_from(self, made_from: str) -> bool:
        return self._record.get("made_from") == made_from

    def is_derived(self, name: str, options: str = "") -> bool:
        """Whether a file that is made on request is there, whole and up to date."""
        return self._record.get("derived", {}).get(name) == options and self.files.exists(name)

    @property
    def knows_derived(self) -> bool:
        """The first release did not note which of its files are up to date."""
        return "derived" in self._record

    def ever_derived(self) -> dict[str, str]:
        """Such files, with the options that they were last made with."""
        return dict(self._record.get("options", {}))

    def note_derived(self, name: str, options: str = "", is_whole: bool = True) -> None:
        derived = self._record.get("derived", {}) | {name: options if is_whole else None}
        self._note(derived=derived, options=self.ever_derived() | {name: options})

    def note_made_from(self, made_from: str) -> None:
        self._note(made_from=made_from)
        self._has_changed = False

    @property
    def pages_with_hidden_text(self) -> list[int]:
        """The pages of the searchable PDF that hold text which they do not show."""
        return list(self._record.get("hidden_text", ()))

    def note_hidden_text(self, numbers: Sequence[int]) -> None:
        self._note(hidden_text=numbers)

    @property
    def knows_written(self) -> bool:
        """Whether the content of our files is on record. The first release did not note it."""
        return "written" in self._record

    def note_written(self, names: Sequence[str]) -> None:
        """Record that these files are as we left them."""
        self._note(written=self._record.get("written", {}) | earlier.digests(self.files, names))

    @contextmanager
    def rewriting(self, names: Sequence[str]) -> Iterator[None]:
        """Keeps a copy of any of these files that is not as we left it."""
        written = self._record.get("written", {})
        now = earlier.digests(self.files, names)
        if edited := [name for name, digest in now.items() if written.get(name) != digest]:
            earlier.keep(
                self.files, edited, f"What {' and '.join(edited)} held, with any edits, is"
            )
            self._note(written=written | now)
        yield
        self.note_written(names)

    def remove_stale(self) -> None:
        """The pages of an older input or setting, and figures that no page names."""
        named: set[str] = set()
        figures = (self.files / FIGURES).names()  # First, as a bucket lets another run add more.
        for name in filter(re.compile(r"[0-9].*\.json").fullmatch, self._state.names()):
            record = self._read(name)
            if record.get("key") == self._claim.key:
                named.update(i for b in record["page"]["blocks"] for i in b.get("images", ()))
            else:
                self._state.delete(name)
        for name in filter(_FIGURE_NAME.fullmatch, figures):
            if (path := f"{FIGURES}/{name}") not in named:
                self.files.delete(path)

    def _holds_another_reading(self) -> bool:
        records = (self._read(f"{number}.json") for number in _stored_numbers(self.files))
        return any(one.get("is_final") and not self._claim.has_read(one) for one in records)

    def _note(self, **fields: Any) -> None:
        self._record |= fields
        self._state.write(_SOURCE, _encoded(self._record))

    def _read(self, name: str) -> dict[str, Any]:
        """Empty if the record is missing or damaged."""
        try:
            record = json.loads(self._state.read(name))
            is_newer = record["format_version"] > FORMAT_VERSION
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return {}
        if is_newer:
            raise FolderConflictError(
                f"{self.files.location} was written by a newer release. Upgrade to use it."
            )
        return record


def _encoded(record: Mapping[str, Any]) -> bytes:
    return encoded({"format_version": FORMAT_VERSION, **record})


def _first_releases_digest(files: Directory, owner: str) -> str | None:
    """It noted the input's only in the finished document."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads(files.read("document.json"))["sha256"])
    path = Path(owner)
    return Directory(path.parent).digest(path.name) if path.is_file() else None
