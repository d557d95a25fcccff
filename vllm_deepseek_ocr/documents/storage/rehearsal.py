"""A stand-in for a folder that keeps all changes in memory, for `--dry-run` and for borrowing."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from vllm_deepseek_ocr.documents.storage.directory import Directory


@dataclass(frozen=True)
class Rehearsal(Directory):
    """A view of `real` that never writes to it. It must override all of `Directory`'s methods."""

    real: Directory
    # By path: a function that returns a written file's content, or None for a deleted file.
    changes: dict[Path, Callable[[], bytes] | None] = field(default_factory=dict)

    @classmethod
    def of(cls, real: Directory) -> "Rehearsal":
        return cls(real.path, real)

    @property
    def location(self) -> Path | str:
        return self.real.location

    def __truediv__(self, name: str) -> "Rehearsal":
        return Rehearsal(self.path / name, self.real / name, self.changes)

    def create(self) -> None:
        """Do nothing, since `names` takes a missing folder for an empty one."""

    def exists(self, name: str) -> bool:
        if self.path / name in self.changes:
            return self.changes[self.path / name] is not None
        return self.real.exists(name)

    def names(self) -> list[str]:
        names = {path.name for path in self.changes if path.parent == self.path}
        with suppress(FileNotFoundError):
            names.update(self.real.names())
        return [name for name in names if self.changes.get(self.path / name, True)]

    def changed(self, name: str) -> float:
        return math.inf if self.path / name in self.changes else self.real.changed(name)

    def read(self, name: str) -> bytes:
        return self._source(name)()

    def _source(self, name: str) -> Callable[[], bytes]:
        if source := self.changes.get(self.path / name, partial(self.real.read, name)):
            return source
        raise FileNotFoundError(name)

    def digest(self, name: str) -> str | None:
        if self.path / name not in self.changes:
            return self.real.digest(name)
        return sha256(self.read(name)).hexdigest() if self.exists(name) else None

    def copy(self, name: str, new_name: str, earlier: str | None = None) -> None:
        self._put(self.path / new_name, self._source(name))

    def write(self, name: str, content: bytes) -> None:
        self._put(self.path / name, lambda: content)

    def _put(self, path: Path, source: Callable[[], bytes]) -> None:
        self.changes.update(dict.fromkeys(path.parents, bytes))  # So that its folders exist.
        self.changes[path] = source

    def delete(self, name: str) -> None:
        self.changes[self.path / name] = None

    def delete_folder(self, name: str) -> None:
        self.delete(name)

    @contextmanager
    def replacing(self, name: str, *, is_shared: bool = False) -> Iterator[BinaryIO]:
        yield (file := BytesIO())
        self.write(name, file.getvalue())

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Take no lock, so that a dry run can look at a folder that a run is writing."""
        yield
