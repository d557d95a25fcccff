"""A folder of results in an object store, which has no folders, no renaming and no locks."""

import hashlib
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from vllm_deepseek_ocr.errors import UsageError
from vllm_deepseek_ocr.storage.directory import Directory
from vllm_deepseek_ocr.storage.store import SCHEME, Location, Store


@dataclass(frozen=True)
class BucketDirectory(Directory):
    """Its path starts with the bucket's name. It must override all of `Directory`'s methods."""

    store: Store

    @classmethod
    def at(cls, url: str, store: Store) -> "BucketDirectory":
        return cls(Path(url.removeprefix(SCHEME)), store)

    @property
    def location(self) -> str:
        return self._url("")

    def _url(self, name: str) -> str:
        return f"{SCHEME}{(self.path / name).as_posix()}"

    def _do(self, name: str, method: str, *args: Any) -> Any:
        """One of fsspec's methods, on the object of this name."""
        url = self._url(name)
        return self.store.do(url, lambda files: getattr(files, method)(url, *args))

    def __truediv__(self, name: str) -> "BucketDirectory":
        return BucketDirectory(self.path / name, self.store)

    def create(self) -> None:
        """A folder is there once an object has its name as a prefix."""

    def exists(self, name: str) -> bool:
        return self.store.info(self._url(name)) is not None

    def names(self) -> list[str]:
        with suppress(FileNotFoundError):
            keys = self.store.do(self.location, lambda files: files.ls(self.location, detail=False))
            return [name for key in keys if (name := key.rpartition("/")[2])]
        return []

    def changed(self, name: str) -> float:
        return float(self._do(name, "modified").timestamp())

    def read(self, name: str) -> bytes:
        return bytes(self._do(name, "cat_file"))

    def digest(self, name: str) -> str | None:
        def hashed(files: Any) -> str:
            with files.open(self._url(name)) as file:
                return hashlib.file_digest(file, "sha256").hexdigest()

        return self.store.do(self._url(name), hashed) if self._is_file(name) else None

    def _is_file(self, name: str) -> bool:
        return (self.store.info(self._url(name)) or {}).get("type") == "file"

    def copy(self, name: str, new_name: str, earlier: str | None = None) -> None:
        self._do(name, "cp_file", self._url(new_name))

    def write(self, name: str, content: bytes) -> None:
        self._do(name, "pipe_file", content)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._do(name, "rm_file")

    def delete_folder(self, name: str) -> None:
        for one in self.store.objects(self._url(name)):
            self.delete(f"{name}/{one}")

    @contextmanager
    def replacing(self, name: str, *, is_shared: bool = False) -> Iterator[BinaryIO]:
        """An object appears whole or not at all, so it is sent only once it is complete."""
        with tempfile.TemporaryDirectory(prefix="vllm-ocr-") as folder:
            with (path := Path(folder, "object")).open("wb") as file:
                yield file
            url, kind = self._url(name), {"ContentType": _content_type(name)}
            self.store.do(url, lambda files: files.put_file(str(path), url, **kind))

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Shuts nobody out. The object only marks the folder as one of results."""
        if not self.exists(name):
            self.write(name, b"")
        yield


def _content_type(name: str) -> str:
    return "text/html; charset=utf-8" if name.endswith(".html") else "application/octet-stream"


def directory_at(place: Location, store: Store) -> Directory:
    return BucketDirectory.at(place, store) if isinstance(place, str) else Directory(place)


def output_bucket(url: str, store: Store) -> BucketDirectory:
    """The one that the user named, once it is known to take objects."""
    directory = BucketDirectory.at(url, store)
    try:
        directory.write(probe := f".vllm-ocr-{uuid.uuid4().hex}", b"")
        directory.delete(probe)
    except OSError as error:
        raise UsageError(f"Cannot write in {url}: {error}") from None
    return directory
