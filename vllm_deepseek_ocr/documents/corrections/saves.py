"""Adding the corrections files in a document's folder to their sum, `.corrections.json`.

A file stays where it is, and later saves may repeat its entries, so the sum also says which entries
have been taken. It holds only their digests, or marks, since an entry may quote hidden text.
"""

import json
import logging
import re
from collections.abc import Callable, Container
from dataclasses import asdict, dataclass, field

from vllm_deepseek_ocr.core.schema import digest, encoded, from_json
from vllm_deepseek_ocr.documents.corrections.ledger import (
    CORRECTIONS,
    Correction,
    Corrections,
    CorrectionsError,
    Ledger,
    Save,
    read_save,
)
from vllm_deepseek_ocr.documents.corrections.merging import Restater
from vllm_deepseek_ocr.documents.storage import earlier
from vllm_deepseek_ocr.documents.storage.directory import Directory, FolderConflictError
from vllm_deepseek_ocr.documents.storage.versions import Part, Versions

logger = logging.getLogger(__name__)

# Browsers, file managers, editors and people all add to the name. A Mac's "._" files are not JSON.
_SAVED = re.compile(r"(?![.~]).*corrections.*\.json(\.txt)?", re.I)
SUM = f".{CORRECTIONS}"  # Not in `.pages`, which is deleted to have a document read again.


@dataclass
class Taken:
    """What the sum records about the files that it was made from."""

    ids: list[str] = field(default_factory=list)  # The ids of the review page's changes.
    ever: list[str] = field(default_factory=list)  # The marks of all entries so far.
    last_time: list[str] = field(default_factory=list)  # Those that the files held last time.
    had_file: bool = True  # Whether the folder then had a file that was not another document's.
    parts: list[Part] = field(default_factory=list)  # The input's files, if it is a folder.


def recorded_corrections(files: Directory) -> Corrections:
    """Return the corrections that the last run applied."""
    return Corrections(_read_sum(files)[0].corrections)


def saved_files(files: Directory) -> list[str]:
    """Name the folder's corrections files, oldest first."""
    return sorted(filter(_SAVED.fullmatch, files.names()), key=lambda n: (files.changed(n), n))


def take_corrections(
    files: Directory, versions: Versions, report: Callable[[str], None], read: Container[int] = ()
) -> Corrections:
    """Add the new entries of the folder's corrections files to the sum, and return that.

    Deleting all the files takes all corrections back. `report` is told of an unusable file. The
    pages in `read` have just been read, so they are no longer checked.
    """
    names = saved_files(files)
    if not names and not files.exists(SUM):
        return Corrections(versions=versions.all)
    intake = _Intake(files, versions)
    before = list(intake.ledger)
    if not names and intake.taken.had_file:
        _keep(files, before, f"{CORRECTIONS} is gone. What it held is")
        files.delete(SUM)
        return Corrections(versions=versions.all)
    strays = intake.take(names, report)
    intake.ledger.drop_marks(lambda one: one.page in read or not intake.restater.fits(one))
    intake.ledger.forget_neighbours(read)
    after = intake.ledger.corrections()
    replaced = [one for one in before if not intake.ledger.has_text(one)]
    _keep(files, replaced, "What a new correction has replaced is")
    write_sum(files, after, versions.now, intake.taken)
    return Corrections([*after.all, *strays], after.conflicts, intake.taken.ids, versions.all)


def foreseen_corrections(files: Directory, versions: Versions) -> Corrections:
    """Return what `take_corrections` would, without writing or reporting anything."""
    if not (names := saved_files(files)):
        return Corrections()
    intake = _Intake(files, versions, is_quiet=True)
    intake.take(names, lambda problem: None)
    return intake.ledger.corrections()


def refuse_another_documents(save: Save, versions: Versions, name: str = CORRECTIONS) -> None:
    if save.sha256 not in (None, *versions.all):
        raise CorrectionsError(
            f"{name} was saved for another document, {save.source[:200]!r}, so it is not applied. "
            'If it is for this one, remove its "sha256".'
        )


class _Intake:
    """The sum in memory, restated for today's pages, while the files are added to it."""

    def __init__(self, files: Directory, versions: Versions, is_quiet: bool = False) -> None:
        self._files, self._versions, self._is_quiet = files, versions, is_quiet
        record, self.taken = _read_sum(files)
        self.restater, self.ledger = Restater(files, versions), Ledger()
        self._ever, self._last_time = set(self.taken.ever), set(self.taken.last_time)
        version = record.sha256 or versions.now
        versions.recall(version, self.taken.parts)
        for one in record.corrections:
            self.ledger.put(self.restater.restated(one, version, is_sure=True))
        for one in record.conflicts:
            self.ledger.put_as_conflict(self.restater.restated(one, version, is_sure=True))

    def take(self, names: list[str], report: Callable[[str], None]) -> list[Correction]:
        """Add the files' entries. Return those that are not known to be this document's."""
        strays, present, foreign = [], set[str](), 0
        for name in names:
            save = None
            try:
                save = self._read(name)
                if unproven := self._take_save(name, save):
                    strays += unproven
                else:
                    present.update(map(mark, save.corrections))
            except CorrectionsError as error:
                report(f"{error} The other corrections are applied.")
                foreign += save is not None
                present |= self._last_time if save is None else set()
        ever = sorted(self._ever.union(map(text_mark, self.ledger)))
        ids = list(dict.fromkeys(self.taken.ids))
        self.taken = Taken(ids, ever, sorted(present), len(names) > foreign, self._versions.parts)
        return strays

    def _read(self, name: str) -> Save:
        try:
            return read_save(self._files.read(name), name)
        except OSError as error:
            raise CorrectionsError(f"Cannot read {name}: {error.strerror}.") from None

    def _take_save(self, name: str, save: Save) -> list[Correction]:
        """Add one file's new entries, or return them if they may be another document's."""
        is_known = save.sha256 in (None, *self._versions.all)
        if not is_known and {*map(text_mark, save.corrections)} <= self._ever:
            return []  # It was applied to a version that is no longer on record.
        refuse_another_documents(save, self._versions, name)
        version = save.sha256 or self._versions.now
        entries = [one for one in save.corrections if mark(one) not in self._last_time]
        new = [self.restater.restated(one, version) for one in entries]
        # A file that names no document counts as this one's only if some entry fits.
        is_unproven = not save.sha256 and len(new) == len(save.corrections)
        if is_unproven and not any(self.restater.fits(one) or one in self.ledger for one in new):
            return new
        for entry, one in zip(entries, new, strict=True):
            is_replaced = not self._add(entry, one, save) and not self.ledger.has_text(one)
            if is_replaced and not (self._is_quiet or one.is_mark):
                message = "%s repeats a correction of page %d that has since been replaced."
                logger.warning(message, name, one.page)
        return []

    def _add(self, entry: Correction, one: Correction, save: Save) -> bool:
        """Add an entry, restated as `one`. Return False instead if it has been taken before."""
        is_old_text = text_mark(entry) in self._ever
        if entry.id and mark(entry) in self._ever:
            return False
        if one.made_on is not None:
            self.ledger.change(one, is_old_text)
        elif not save.sha256:  # Written by hand.
            self.ledger.put(one)
        # The other input format is that of release bb794c8's review page, which saves all the
        # corrections that it shows, without `made_on`, and cannot have shown a change with an id.
        elif is_old_text and not entry.id:
            return False
        elif self.ledger.has_named_change(one):
            self.ledger.put_as_conflict(one)
        else:
            self.ledger.put(one)
        self._ever.add(text_mark(entry))
        if entry.id:
            self._ever.add(mark(entry))
            self.taken.ids.append(entry.id)
        return True


def mark(one: Correction) -> str:
    """Return a digest that identifies an entry."""
    return digest(one.id, one.made_on, text_mark(one))[:20]


def text_mark(one: Correction) -> str:
    """Return a digest of an entry's place and texts, which is the same whoever made it."""
    return digest(one.page, one.block, one.was, one.text, *filter(None, [one.type]))[:20]


def write_sum(files: Directory, corrections: Corrections, version: str, taken: Taken) -> None:
    content = encoded(corrections.as_json() | {"sha256": version, "taken": asdict(taken)})
    if not files.exists(SUM) or files.read(SUM) != content:
        files.write(SUM, content)


def _read_sum(files: Directory) -> tuple[Save, Taken]:
    if not files.exists(SUM):
        return Save([]), Taken()
    content = files.read(SUM)
    try:
        return read_save(content, SUM), from_json(Taken, json.loads(content).get("taken", {}))
    except (CorrectionsError, ValueError) as error:
        advice = "Restore it, or delete it to keep only the corrections that your files hold."
        message = f"{files.location} has a damaged record. {str(error).splitlines()[0]} {advice}"
        raise FolderConflictError(message) from None


def _keep(files: Directory, corrections: list[Correction], what: str) -> None:
    if lost := [one for one in corrections if not (one.is_undo or one.is_mark)]:
        earlier.keep(files, [], what, {CORRECTIONS: encoded(Corrections(lost).as_json())})
