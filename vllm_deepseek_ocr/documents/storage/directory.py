"""A folder on a disk. All reading and writing of results goes through this interface."""

import errno
import fcntl
import filecmp
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from vllm_deepseek_ocr.core.errors import UsageError


class FolderConflictError(Exception):
    """Writing to a folder would spoil the results of another input, run or release."""


class FolderBusyError(FolderConflictError):
    """Another run is writing to a folder now."""


@dataclass(frozen=True)
class Directory:
    """A folder, whose methods take relative names with slashes.

    In a bucket any method may block for a minute, so call none of them on an event loop.
    """

    path: Path

    @property
    def location(self) -> Path | str:
        """The path or URL that the user knows this folder by."""
        return self.path

    def __truediv__(self, name: str) -> "Directory":
        return Directory(self.path / name)

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)

    def exists(self, name: str) -> bool:
        return os.path.exists(self.path / name)

    def names(self) -> list[str]:
        return os.listdir(self.path)

    def changed(self, name: str) -> float:
        """Return the time at which a file was last written."""
        return os.lstat(self.path / name).st_mtime

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def digest(self, name: str) -> str | None:
        """Return a file's SHA-256, or None if there is no such file."""
        if not os.path.isfile(self.path / name):
            return None
        with (self.path / name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def copy(self, name: str, new_name: str, earlier: str | None = None) -> None:
        """Copy a file. If the file named `earlier` is identical, link to that instead."""
        source, new = self.path / name, self.path / new_name
        with suppress(OSError):  # There may be no such copy, and some file systems have no links.
            if earlier and filecmp.cmp(source, self.path / earlier, shallow=False):
                return os.link(self.path / earlier, new)
        shutil.copyfile(source, new)

    def write(self, name: str, content: bytes) -> None:
        with self.replacing(name) as file:
            file.write(content)

    def delete(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def delete_folder(self, name: str) -> None:
        if self.exists(name):
            shutil.rmtree(self.path / name)

    @contextmanager
    def replacing(self, name: str, *, is_shared: bool = False) -> Iterator[BinaryIO]:
        """Open a file for writing atomically: it ends up either complete or unchanged.

        `is_shared` is for a file that another run may be writing at the same time.
        """
        path = self.path / name
        # An unshared file has a fixed temporary name, so the next run reuses a killed run's.
        own = f".{uuid.uuid4().hex}" if is_shared else ""
        temporary = path.with_name(f".{path.name}{own}.tmp")
        try:
            with temporary.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        except BaseException as error:
            temporary.unlink(missing_ok=True)
            if isinstance(error, OSError) and error.filename is None:
                error.filename = str(path)
            raise

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Hold a lock on a file. The system releases it even if this process is killed."""
        with (self.path / name).open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:  # Some network file systems have no locks.
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    raise FolderBusyError(f"Another run is writing {self.path}.") from None
            yield


def output_directory(path: Path) -> Directory:
    """Create the user's output folder, and check that it is writable."""
    directory = Directory(path)
    try:
        directory.create()
    except (FileExistsError, NotADirectoryError, FileNotFoundError, PermissionError) as error:
        raise UsageError(f"Cannot make the output folder {path}: {error.strerror}.") from None
    if not os.access(path, os.W_OK):
        raise UsageError(f"Cannot write in the output folder {path}.")
    return directory
