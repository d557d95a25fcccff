"""The operations on paths that results need. Nothing else in a run writes to the disk."""

import asyncio
import errno
import fcntl
import filecmp
import hashlib
import os
import shutil
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeVar

from vllm_deepseek_ocr.core.errors import UsageError

T = TypeVar("T")


class FolderConflictError(Exception):
    """Writing here would spoil something else's results."""


@dataclass(frozen=True)
class Directory:
    """Names are relative to it, with slashes.

    In a bucket any method may block for a minute, so call none of them on an event loop.
    """

    path: Path

    @property
    def location(self) -> Path | str:
        """As the user would name it."""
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
        """When it was last written."""
        return os.lstat(self.path / name).st_mtime

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def digest(self, name: str) -> str | None:
        """None if it is no file."""
        if not os.path.isfile(self.path / name):
            return None
        with (self.path / name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def copy(self, name: str, new_name: str, earlier: str | None = None) -> None:
        """Copy a file. If the `earlier` copy is the same, the two may share their space."""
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
        """The file ends up either whole or as it was.

        `is_shared` is for a file that another run may be writing at the same time.
        """
        path = self.path / name
        # Otherwise always the same name, so that what a killed run left is reused by the next.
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
        """The lock ends with this process, however that ends."""
        with (self.path / name).open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:  # Some network file systems have no locks.
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    raise FolderConflictError(f"Another run is writing {self.path}.") from None
            yield


@asynccontextmanager
async def in_thread(manager: AbstractContextManager[T]) -> AsyncIterator[T]:
    """Enter and leave, in a thread, a context that blocks at both ends unless it fails."""
    with ExitStack() as stack:
        yield await asyncio.to_thread(stack.enter_context, manager)
        await asyncio.to_thread(stack.pop_all().close)


def output_directory(path: Path) -> Directory:
    """The one that the user named, ready to be written in."""
    directory = Directory(path)
    try:
        directory.create()
    except (FileExistsError, NotADirectoryError, FileNotFoundError, PermissionError) as error:
        raise UsageError(f"Cannot make the output folder {path}: {error.strerror}.") from None
    if not os.access(path, os.W_OK):
        raise UsageError(f"Cannot write in the output folder {path}.")
    return directory
