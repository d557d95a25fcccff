"""The corrections files in a document's folder, and our record of all that they have held.

A file is left where it is, and later saves may repeat its entries, so the record also says which
entries have been taken. It does that by digests, since an entry may quote hidden text.
"""

import json
import logging
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field

from vllm_deepseek_ocr.core.schema import digest, encoded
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
from vllm_deepseek_ocr.documents.storage.versions import STATE, Part, Versions

logger = logging.getLogger(__name__)

# Browsers, file managers, editors and people all add to the name. A Mac's "._" files are not JSON.
_SAVED = re.compile(r"(?![.~]).*corrections.*\.json(\.txt)?", re.I)
_RECORD = f".{CORRECTIONS}"  # Not in `.pages`, which is deleted to have a document read again.
_RELEASED_RECORD = f"{STATE}/{CORRECTIONS}"


@dataclass
class _Taken:
    """What the record knows of the files that it was made from."""

    ids: list[str] = field(default_factory=list)  # Of the review page's changes.
    ever: list[str] = field(default_factory=list)  # Marks of all entries.
    last_time: list[str] = field(default_factory=list)  # Marks of those that the files last held.
    had_file: bool = True  # Whether the folder then had a file that was not another document's.
    parts: list[Part] = field(default_factory=list)  # Of the input, if that is a folder.


def recorded_corrections(files: Directory) -> Corrections:
    """Give the corrections that the last run applied."""
    return Corrections(_read_record(files)[0].corrections)


def take_corrections(
    files: Directory, versions: Versions, report: Callable[[str], None]
) -> Corrections:
    """Add what is new in the folder's files to the record, and give all that it then holds.

    Only deleting the files takes all corrections back. `report` hears of a file that is no use.
    """
    record, taken = _read_record(files)
    names = sorted(filter(_SAVED.fullmatch, files.names()), key=lambda n: (files.changed(n), n))
    if not names and not files.exists(_RECORD):
        return Corrections(versions=versions.all)
    intake = _Intake(files, versions, record, taken)
    before = intake.ledger.corrections()
    if not names and intake.taken.had_file:
        _keep(files, [*before.all, *before.conflicts], f"{CORRECTIONS} is gone. What it held is")
        files.delete(_RECORD)
        return Corrections(versions=versions.all)
    strays = intake.take(names, report)
    after = intake.ledger.corrections()
    held = {(one.place, one.text) for one in (*after.all, *after.conflicts)}
    replaced = [
        one for one in (*before.all, *before.conflicts) if (one.place, one.text) not in held
    ]
    _keep(files, replaced, "What a new correction has replaced is")
    content = encoded(after.as_json() | {"sha256": versions.now, "taken": asdict(intake.taken)})
    if not files.exists(_RECORD) or files.read(_RECORD) != content:
        files.write(_RECORD, content)
    return Corrections([*after.all, *strays], after.conflicts, intake.taken.ids, versions.all)


def refuse_another_documents(save: Save, versions: Versions, name: str = CORRECTIONS) -> None:
    if save.sha256 not in (None, *versions.all):
        raise CorrectionsError(
            f"{name} was saved for another document, {save.source[:200]!r}, so it is not applied. "
            'If it is for this one, remove its "sha256".'
        )


class _Intake:
    """The record in memory, restated for today's pages, while the files are added to it."""

    def __init__(self, files: Directory, versions: Versions, record: Save, taken: _Taken) -> None:
        self._files, self._versions, self.taken = files, versions, taken
        self._restater, self.ledger = Restater(files, versions), Ledger()
        self._recorded = set(map(_text_mark, record.corrections))
        self._ever, self._last_time = set(self.taken.ever), set(self.taken.last_time)
        # A record without a version is from before the folder kept a list of them.
        version = record.sha256 or versions.all[0]
        versions.recall(version, [Part(*one) for one in taken.parts])
        for one in record.corrections:
            self.ledger.put(self._restater.restated(one, version, bool(record.sha256)))
        for one in record.conflicts:
            self.ledger.put_beside(self._restater.restated(one, version, is_sure=True))

    def take(self, names: list[str], report: Callable[[str], None]) -> list[Correction]:
        """Add the files' entries. Gives those that are not known to be this document's."""
        strays, present, foreign = [], set[str](), 0
        for name in names:
            save = None
            try:
                save = self._read(name)
                if unproven := self._take_save(name, save):
                    strays += unproven
                else:
                    present.update(map(_mark, save.corrections))
            except CorrectionsError as error:
                report(f"{error} The other corrections are applied.")
                foreign += save is not None
                present |= self._last_time if save is None else set()
        held = self.ledger.corrections()
        self._ever.update(self._recorded, map(_text_mark, (*held.all, *held.conflicts)))
        ids = list(dict.fromkeys(self.taken.ids))
        self.taken = _Taken(
            ids, sorted(self._ever), sorted(present), len(names) > foreign, self._versions.parts
        )
        return strays

    def _read(self, name: str) -> Save:
        try:
            return read_save(self._files.read(name), name)
        except OSError as error:
            raise CorrectionsError(f"Cannot read {name}: {error.strerror}.") from None

    def _take_save(self, name: str, save: Save) -> list[Correction]:
        is_known = save.sha256 in (None, *self._versions.all)
        if not is_known and {*map(_text_mark, save.corrections)} <= self._ever | self._recorded:
            self._ever.update(map(_text_mark, save.corrections))
            return []  # It was applied to a version that is no longer on record.
        refuse_another_documents(save, self._versions, name)
        version = save.sha256 or self._versions.now
        entries = [one for one in save.corrections if _mark(one) not in self._last_time]
        new = [self._restater.restated(one, version) for one in entries]
        is_unproven = not save.sha256 and len(new) == len(save.corrections)
        if is_unproven and not any(self._restater.fits(one) or one in self.ledger for one in new):
            return new
        for entry, one in zip(entries, new, strict=True):
            if not self._is_repeated(entry, one, save):
                self._add(entry, one, save)
            elif not self.ledger.has_text(one):
                message = "%s repeats a correction of page %d that has since been replaced."
                logger.warning(message, name, one.page)
        return []

    def _is_repeated(self, entry: Correction, one: Correction, save: Save) -> bool:
        """Whether a review page has saved an entry again. `one` is that entry, restated."""
        if entry.id:
            return _mark(entry) in self._ever
        if entry.made_on is not None or not save.sha256:
            return False
        # Released review pages save every correction that they know.
        is_outdated = _text_mark(entry) in self._recorded and self.ledger.is_changed(one)
        return is_outdated or _text_mark(entry) in self._ever

    def _add(self, entry: Correction, one: Correction, save: Save) -> None:
        if one.made_on is not None:
            self.ledger.change(one, is_old_text=_text_mark(entry) in self._ever)
        elif save.sha256 and self.ledger.is_changed(one):  # A released page cannot have shown that.
            self.ledger.put_beside(one)
        else:
            self.ledger.put(one)
        self._ever.add(_text_mark(entry))
        if entry.id:
            self._ever.add(_mark(entry))
            self.taken.ids.append(entry.id)


def _mark(one: Correction) -> str:
    return digest(one.id, one.made_on, _text_mark(one))[:20]


def _text_mark(one: Correction) -> str:
    return digest(one.page, one.block, one.was, one.text)[:20]


def _read_record(files: Directory) -> tuple[Save, _Taken]:
    if files.exists(_RELEASED_RECORD):
        files.write(_RECORD, files.read(_RELEASED_RECORD))
        files.delete(_RELEASED_RECORD)
    if not files.exists(_RECORD):
        return Save([]), _Taken()
    content = files.read(_RECORD)
    try:
        return read_save(content, _RECORD), _Taken(**json.loads(content).get("taken", {}))
    except (CorrectionsError, TypeError) as error:
        advice = "Restore it, or delete it to keep only the corrections that your files hold."
        raise FolderConflictError(
            f"{files.location} has a damaged record. {error} {advice}"
        ) from None


def _keep(files: Directory, corrections: list[Correction], what: str) -> None:
    if lost := [one for one in corrections if one.text != one.was]:
        earlier.keep(files, [], what, {CORRECTIONS: encoded(Corrections(lost).as_json())})
