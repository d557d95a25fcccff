"""`.pages/source.json`, which says whose folder this is and how its output files were made."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any

from vllm_deepseek_ocr.core.schema import FORMAT_VERSION, encoded
from vllm_deepseek_ocr.documents.storage import earlier
from vllm_deepseek_ocr.documents.storage.directory import Directory, FolderConflictError

MARKDOWN, JSON = "document.md", "document.json"
STATE = ".pages"
LOCK, CACHE, MANIFEST = f"{STATE}/lock", f"{STATE}/cache", f"{STATE}/source.json"
CHECKER = 2  # The checker's version. Raise it to have stored pages checked again.

Record = dict[str, Any]


def read_record(files: Directory, name: str) -> Record:
    """Read one of our JSON files. The result is empty if the file is missing or damaged."""
    try:
        record: Record = json.loads(files.read(name))
        is_newer = record["format_version"] > FORMAT_VERSION
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}
    if is_newer:
        raise FolderConflictError(
            f"{files.location} was written by a newer release. Upgrade to use it."
        )
    return record


def encoded_record(record: Mapping[str, Any]) -> bytes:
    return encoded({"format_version": FORMAT_VERSION, **record})


@dataclass
class Manifest:
    """What a result folder records about itself. Changed fields last only after `save`."""

    files: Directory
    path: str  # The input's path or URL.
    sha256: str  # The input's digest when the folder last changed.
    folder_version: int = 1  # Raised by the migration, once that is complete.
    checker: int = CHECKER
    versions: list[str] = field(default_factory=list)  # Every digest it has had, oldest first.
    # How the latest pages were read, as in `Claim`.
    key: str | None = None
    checking: str | None = None
    settings: str | None = None  # Recorded only for a folder that is one document.
    made_from: str | None = None  # A digest of the outputs' material, or None if they are stale.
    # By file name: the options of the formats that are up to date, and of all that were ever made.
    derived: dict[str, str | None] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)  # Each output's digest as we left it.
    hidden_text: list[int] = field(default_factory=list)  # Pages of the PDF that have any.

    @classmethod
    def from_record(cls, files: Directory, record: Record) -> "Manifest":
        return cls(files, **{name: record[name] for name in _STORED_FIELDS if name in record})

    def save(self) -> None:
        record = {name: getattr(self, name) for name in _STORED_FIELDS}
        self.files.write(MANIFEST, encoded_record(record))

    def is_derived(self, name: str, options: str = "") -> bool:
        """Whether a format's file exists and is up to date, with these options."""
        return self.derived.get(name) == options and self.files.exists(name)

    def note_derived(self, name: str, options: str = "", is_whole: bool = True) -> None:
        """Record that a format's file was made. One that is not whole is made again next time."""
        self.derived[name], self.options[name] = options if is_whole else None, options
        self.save()

    def digests(self, names: Iterable[str]) -> dict[str, str]:
        """Return the SHA-256 of each of these files that exists."""
        return {name: digest for name in names if (digest := self.files.digest(name))}

    @contextmanager
    def rewriting(self, names: Sequence[str]) -> Iterator[None]:
        """Copy any edited file among these to `earlier/`, and afterwards record their content."""
        now = self.digests(names)
        if edited := [name for name, digest in now.items() if self.written.get(name) != digest]:
            what = f"What {' and '.join(edited)} held, with any edits, is"
            earlier.keep(self.files, edited, what)
            self.written |= now
            self.save()
        yield
        self.written |= self.digests(names)
        self.save()


_STORED_FIELDS = [one.name for one in fields(Manifest) if one.name != "files"]
