"""A document's stored pages, from which all its output files are derived.

`.pages/N.json` holds a page, the `key` and `checking` that it was read with (see `Claim`), the
version of the `checker` that judged it, and whether the reading `is_final`.
"""

import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from vllm_deepseek_ocr.core.schema import FIGURES, PageResult, digest, from_json, page_to_json
from vllm_deepseek_ocr.documents.storage import earlier
from vllm_deepseek_ocr.documents.storage.directory import Directory, FolderConflictError
from vllm_deepseek_ocr.documents.storage.manifest import (
    CACHE,
    CHECKER,
    JSON,
    MARKDOWN,
    STATE,
    Manifest,
    Record,
    encoded_record,
    read_record,
)
from vllm_deepseek_ocr.documents.storage.versions import (
    MovedPage,
    Part,
    Versions,
    finish_moving,
    move_pages,
    page_path,
    replacements_path,
)
from vllm_deepseek_ocr.reading.rendering.sources import Source

DAMAGED = (OSError, ValueError, KeyError, TypeError)  # What reading a bad record may raise.
_PAGE_NAME = re.compile(r"(\d+)\.json")
_FIGURE_NAME = re.compile(r"\.?page-\d+-\d+\.png(\.tmp)?")
_ADVICE = "Choose another output folder, or delete that one."


@dataclass(frozen=True, slots=True)
class Claim:
    """Which pages of an input are to be read into a folder, and with which settings."""

    source: Source
    numbers: Sequence[int]
    settings: str  # A digest of the settings that a reading depends on.
    checking: str  # A digest of the settings for checking.
    is_redo: bool = False  # Whether new pages join the stored ones, even with other settings.
    url: str | None = None  # The input's address, if `source` is a copy from a bucket.

    @property
    def key(self) -> str:
        """A digest of the settings and of the input's content."""
        return digest(self.settings, self.source.sha256)

    @property
    def owner(self) -> str:
        return self.url or str(self.source.path.resolve())

    @property
    def parts(self) -> list[Part]:
        return [Part(self.name_of(one), one.sha256, one.page_count) for one in self.source.parts]

    def name_of(self, part: Source) -> str:
        """Return the name of one file of a folder that is one document."""
        return str(part.path.relative_to(self.source.path))


def stored_numbers(files: Directory) -> list[int]:
    names = (files / STATE).names()
    return sorted(int(found[1]) for found in map(_PAGE_NAME.fullmatch, names) if found)


def stored_page(files: Directory, number: int) -> PageResult:
    return from_json(PageResult, json.loads(files.read(page_path(number)))["page"])


def stored_files(files: Directory) -> list[str]:
    """Name the file of each stored page of a folder that is one document, in order."""
    names = []
    for number in stored_numbers(files) if files.exists(STATE) else ():
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            names.append(str(json.loads(files.read(page_path(number)))["page"]["file"]))
    return names


def refuse_another_file(manifest: Manifest, claim: Claim) -> None:
    """Raise if the folder has pages of an input with another path and other content."""
    is_other = manifest.path != claim.owner and manifest.sha256 != claim.source.sha256
    if is_other and stored_numbers(manifest.files):
        place = manifest.files.location
        raise FolderConflictError(
            f"{place} holds the results of another file, {manifest.path}. {_ADVICE}"
        )


class StoredPages:
    """The pages in a locked folder, as one claim sees them. All methods block.

    `key` and `checking` are those that pages are stored with. They are the claim's, except that
    with `--redo` they stay those of the pages that are already there.
    """

    def __init__(self, manifest: Manifest, claim: Claim) -> None:
        """Take the folder over, or raise FolderConflictError if that would spoil its results."""
        self.files, self.manifest, self._claim = manifest.files, manifest, claim
        self._settings, self.key, self.checking = claim.settings, claim.key, claim.checking
        self._lock, self._has_changed, self._has_kept_redone = threading.Lock(), False, False
        refuse_another_file(manifest, claim)
        if manifest.path != claim.owner and manifest.sha256 == claim.source.sha256:
            manifest.path = claim.owner  # The input has been moved.
            manifest.save()
        finish_moving(self.files)
        known = [*manifest.versions, manifest.sha256]
        self.versions = Versions(self.files, known, claim.source.sha256, claim.parts)
        if claim.source.parts:
            self._follow_parts()
        if claim.is_redo and manifest.sha256 == claim.source.sha256:
            self._adopt_settings()
        self._refuse_to_mix_settings()

    def finished_page(
        self, number: int, is_checked: Callable[[PageResult], bool] = lambda page: False
    ) -> PageResult | None:
        """Return the stored page, unless it has yet to be read with these settings.

        A page that a person has checked is finished even if its reading failed.
        """
        record = self._record(number)
        with suppress(ValueError, KeyError, TypeError):
            if self._matches(record) and self._has_figures(record):
                page = from_json(PageResult, record["page"])
                page = replace(page, checked=True) if is_checked(page) else page
                return page if record.get("is_final") or page.checked else None
        return None

    def has_every_page(self) -> bool:
        """Whether each claimed page has been read with these settings, even if it failed."""
        return all(self._matches(self._record(number)) for number in self._claim.numbers)

    def numbers(self) -> list[int]:
        """List the document's pages: those claimed, and any that other runs read the same way."""
        claimed = set(self._claim.numbers)
        others = [number for number, record in self._records(claimed) if self._has_key(record)]
        return sorted([*claimed, *others])

    def from_older_checkers(self) -> Iterator[PageResult]:
        """Yield the pages that will be kept and that an older checker has judged."""
        claimed = set(self._claim.numbers)
        for number, record in self._records():
            is_kept = self._matches(record) if number in claimed else self._has_key(record)
            if is_kept and record.get("checker", 0) < CHECKER:
                with suppress(ValueError, KeyError, TypeError):
                    yield from_json(PageResult, record["page"])

    def save(self, page: PageResult, figures: Mapping[str, bytes], is_final: bool) -> None:
        settings = {"key": self.key, "checking": self.checking, "checker": CHECKER}
        content = encoded_record({**settings, "is_final": is_final, "page": page_to_json(page)})
        self._store(page.number, content, figures)

    def copy_page(self, other: "StoredPages", number: int) -> bool:
        """Copy a page from a folder that has it with our settings. Return whether it had."""
        try:
            figures = _figures_in(record := other._record(number))
            if not (self._matches(record) and all(map(_is_figure, figures))):
                return False
            names = [*filter(other.files.exists, [replacements_path(number)]), *figures]
            contents = {name: other.files.read(name) for name in names}
            # It is not locked, but a run deletes a record before it replaces the figures.
            if other._record(number) != record:
                return False
        except DAMAGED:
            return False
        self._store(number, encoded_record(record), contents)
        return True

    def _store(self, number: int, content: bytes, figures: Mapping[str, bytes]) -> None:
        files, name = self.files, page_path(number)
        if files.exists(name) and files.read(name) == content and all(map(files.exists, figures)):
            return  # The page failed again in the same way.
        self.begin_change()
        if self._claim.is_redo:
            self._keep_before_redo(number)
        if figures:  # The old record must not outlive the figures that it names.
            files.delete(name)
        for path, data in {**figures, name: content}.items():
            files.write(path, data)

    def save_rechecked(self, page: PageResult, figures: Mapping[str, bytes]) -> None:
        """Replace a page by the result of its new check, and keep the rest of its record."""
        self.begin_change()
        record = self._record(page.number) | {"checker": CHECKER, "page": page_to_json(page)}
        for path, data in {**figures, page_path(page.number): encoded_record(record)}.items():
            self.files.write(path, data)

    def begin_change(self) -> None:
        """Mark the outputs as stale, after copying any other reading's results to `earlier/`."""
        with self._lock:
            if self._has_changed:
                return
            is_same = (self.manifest.key, self.manifest.checking) == (self.key, self.checking)
            if not is_same and any(self._is_other_reading(one) for _, one in self._records()):
                self._keep_reading(stored_numbers(self.files), "Its earlier results are")
            self._note_change()
            self._has_changed = True

    def end_change(self, made_from: str) -> None:
        """Record what `document.md` and `document.json` have now been made from."""
        self.manifest.made_from = made_from
        self.manifest.save()
        self._has_changed = False

    def remove_stale(self) -> None:
        """Delete the pages of an older input or setting, and figures that no page names."""
        named: set[str] = set()
        figures = self._figures()  # Listed first, since in a bucket another run may add more.
        for number, record in self._records():
            if self._has_key(record):
                named.update(_figures_in(record))
            else:
                self.files.delete(page_path(number))
        for name in sorted(set(figures) - named):
            self.files.delete(name)

    # Taking a folder over.

    def _follow_parts(self) -> None:
        """Move the pages of unchanged files to their new numbers, and drop the other pages."""
        manifest, versions = self.manifest, self.versions
        is_same_input = manifest.sha256 == versions.now
        if not is_same_input or versions.parts_of(versions.now) is None:
            versions.note_parts(versions.now, versions.parts)
        if self._claim.is_redo and manifest.settings and manifest.checking:
            self._settings, self.checking = manifest.settings, manifest.checking
            self.key = digest(manifest.settings, versions.now)
        is_finished = is_same_input and manifest.made_from is not None
        if is_finished and versions.parts_of(versions.now) == versions.parts:
            return
        moved, dropped = self._plan_moves()
        if moved:
            if lost := [number for number in dropped if self._record(number).get("is_final")]:
                self._keep_reading(lost, "The pages of its changed or removed files are")
                self.files.delete_folder(CACHE)  # It has pictures of those pages.
            self._note_change()
            move_pages(self.files, moved, dropped)

    def _plan_moves(self) -> tuple[list[MovedPage], list[int]]:
        """List the pages that need another number, key or file, and those that have no place."""
        moved, dropped = {}, []
        version_of = {digest(self._settings, version): version for version in self.versions.all}
        for number, record in self._records():
            version = version_of.get(record.get("key", ""))
            move = (self.versions.moves(version) or {}).get(number) if version else None
            now = record | {"key": self.key}
            if move and move.is_unchanged and self._matches(now) and self._has_figures(record):
                now["page"] = record["page"] | {"file": move.file}
                if now != record:
                    moved[move.number] = MovedPage(number, move.number, now)
            elif not self._matches(record):
                dropped.append(number)
        return list(moved.values()), dropped

    def _adopt_settings(self) -> None:
        """Take the key and checking of the stored pages, so that redone pages join them."""
        for _, record in self._records():
            if record and record["key"] == self.manifest.key:
                self.key = record["key"]
                self.checking = record.get("checking") or self.manifest.checking or self.checking
                return

    def _refuse_to_mix_settings(self) -> None:
        for number, record in self._records(set(self._claim.numbers)):
            if number <= self._claim.source.page_count and self._is_other_reading(record):
                raise FolderConflictError(
                    f"{self.files.location} holds other pages, such as page {number}, that were "
                    "read with other settings or from an older file. Leave out --pages to read "
                    f"them all again. {_ADVICE}"
                )

    # Changing it.

    def _note_change(self) -> None:
        manifest, versions = self.manifest, self.versions
        manifest.path, manifest.sha256 = self._claim.owner, versions.now
        manifest.versions, manifest.key, manifest.checking = versions.all, self.key, self.checking
        if versions.parts and self.key == digest(self._settings, versions.now):
            manifest.settings = self._settings
        manifest.made_from, manifest.derived = None, {}
        manifest.save()

    def _keep_before_redo(self, number: int) -> None:
        with self._lock:
            if not self._has_kept_redone and self._record(number).get("is_final"):
                self._keep_reading([], "Its earlier reading is")
                self._has_kept_redone = True

    def _keep_reading(self, numbers: Iterable[int], what: str) -> None:
        """Copy the document, its figures and these pages to `earlier/`. All else can be remade."""
        document = self.manifest.digests([MARKDOWN, JSON])
        earlier.keep(self.files, [*document, *map(page_path, numbers), *self._figures()], what)
        self.manifest.written |= document  # Any edits to them are safe now.

    # Reading its records.

    def _record(self, number: int) -> Record:
        return read_record(self.files, page_path(number))

    def _records(self, skipped: Iterable[int] = ()) -> Iterator[tuple[int, Record]]:
        for number in sorted(set(stored_numbers(self.files)).difference(skipped)):
            yield number, self._record(number)

    def _has_key(self, record: Record) -> bool:
        return record.get("key") == self.key

    def _matches(self, record: Record) -> bool:
        """Whether a page was read with these settings. A null `checking` matches any checks."""
        return self._has_key(record) and record.get("checking") in (None, self.checking)

    def _is_other_reading(self, record: Record) -> bool:
        return bool(record.get("is_final")) and not self._matches(record)

    def _has_figures(self, record: Record) -> bool:
        return all(map(self.files.exists, _figures_in(record)))

    def _figures(self) -> list[str]:
        names = filter(_FIGURE_NAME.fullmatch, (self.files / FIGURES).names())
        return [f"{FIGURES}/{name}" for name in sorted(names)]


def _is_figure(name: str) -> bool:
    return bool(re.fullmatch(f"{FIGURES}/{_FIGURE_NAME.pattern}", name))


def _figures_in(record: Record) -> list[str]:
    return [name for block in record["page"]["blocks"] for name in block.get("images", ())]
