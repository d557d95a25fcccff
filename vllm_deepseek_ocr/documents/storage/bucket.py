"""A folder of results in an object store, which has no folders, no renaming and no locks."""

import errno
import hashlib
import logging
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from vllm_deepseek_ocr.core.errors import StoreError, UsageError
from vllm_deepseek_ocr.core.installation import missing_extra
from vllm_deepseek_ocr.documents.storage.directory import Directory

logger = logging.getLogger(__name__)
T = TypeVar("T")
SCHEME = "s3://"
Location = Path | str  # A string is a bucket's URL.
_URL = re.compile(r"\s*([a-z][a-z0-9+.-]+):/(.*)", re.I | re.S)  # `Path` leaves only one slash.
_HTML, _ANY_TYPE = "text/html; charset=utf-8", "application/octet-stream"
_LONGEST_WAIT_SECONDS, _PAUSE_SECONDS = 60, 1
_SHORT_WAIT_SECONDS = 3  # For a failing object, once a long wait for another has not helped.
_BUSY = (408, 409, 429, 502, 503, 504)  # HTTP statuses of a busy store, not of a bad object.


def location(name: str) -> Location:
    """Tell a bucket's URL from a path, and refuse any other URL."""
    if not (url := _URL.fullmatch(name)):
        return Path(name)
    if url[1].lower() != "s3":
        raise UsageError(
            f"{url[1]}:// is not supported. Give a path, or s3://BUCKET/FOLDER. "
            "AWS_ENDPOINT_URL can name any store that speaks S3."
        )
    if not (key := url[2].strip("/")):
        raise UsageError(f"{name} names no bucket. Write s3://BUCKET/FOLDER.")
    return SCHEME + key


class Store:
    """A thread-safe client of the object store, which waits out an outage for `patience` seconds.

    Its methods block, so call none of them on an event loop.
    """

    def __init__(self, patience: float) -> None:
        self._patience = min(patience, _LONGEST_WAIT_SECONDS)
        self._failure: StoreError | None = None
        self._has_bad_objects = False

    @cached_property
    def _files(self) -> Any:
        if not find_spec("s3fs"):
            raise UsageError(missing_extra("s3://", "s3"))
        import fsspec

        retries = {"retries": {"total_max_attempts": 1}}  # `do` makes the retries.
        files = fsspec.filesystem(
            "s3", use_listings_cache=False, skip_instance_cache=True, config_kwargs=retries
        )
        files.retries = 1
        return files

    def do(self, url: str, work: Callable[[Any], T]) -> T:
        """Call `work` with fsspec's file system, and retry during an outage.

        Raises OSError if the store answers but keeps failing on this object, and otherwise
        StoreError.
        """
        files, since = self._files, None
        while self._failure is None:
            try:
                return work(files)
            except Exception as error:
                if (permanent := _permanent_error(error, url)) is not None:
                    raise permanent from None
                if since is None and self._patience:
                    logger.warning("Waiting for the object store, at %s: %s", url, error)
                since = since or time.monotonic()
                self._pause_or_give_up(url, error, time.monotonic() - since)
        raise self._failure

    def _pause_or_give_up(self, url: str, error: Exception, waited: float) -> None:
        is_answered = _status(error) not in (None, *_BUSY)
        is_known_bad = self._has_bad_objects and is_answered and waited >= _SHORT_WAIT_SECONDS
        if waited < self._patience and not is_known_bad:
            time.sleep(_PAUSE_SECONDS)
        elif is_answered:
            self._has_bad_objects = True
            raise OSError(errno.EIO, f"The object store keeps failing on {url} ({error})") from None
        else:
            away = f"The object store has been away for {self._patience:g} s"
            self._failure = StoreError(f"{away}, at {url}: {error}")

    def stop_waiting(self) -> None:
        """Fail at once in an outage from now on, because the run is ending."""
        self._patience = 0

    def info(self, url: str) -> dict[str, Any] | None:
        """Describe an object or a folder, or return None if it is missing.

        fsspec's `isfile` and `exists` are not used, since they return False in an outage.
        """
        try:
            return self.do(url, lambda files: dict(files.info(url)))
        except FileNotFoundError:
            return None

    def objects(self, url: str) -> dict[str, int]:
        """Return the size of each object below a folder, by its relative name."""
        start = len(url.removeprefix(SCHEME)) + 1
        found = self.do(url, lambda files: files.find(f"{url}/", detail=True))
        sizes = {key[start:]: int(info["size"]) for key, info in found.items()}
        return {name: size for name, size in sizes.items() if name and not name.endswith("/")}


def _permanent_error(error: Exception, url: str) -> Exception | None:
    """Return the error to raise at once, or None if a retry may help."""
    from botocore import exceptions as aws

    keys = aws.NoCredentialsError, aws.PartialCredentialsError, aws.ProfileNotFound
    if isinstance(error, (*keys, aws.SSOError, aws.TokenRetrievalError)):
        return UsageError(f"The object store cannot be used: {error}. Set the AWS keys.")
    if isinstance(error, UnicodeError | aws.ParamValidationError):
        return OSError(errno.EINVAL, f"The object store takes no such name ({error})")
    if isinstance(error, ValueError) and "Invalid endpoint" in str(error):
        return UsageError(f"{error}. The object store's address starts with https:// or http://.")
    if not isinstance(error, OSError):
        return None
    if error.errno == errno.EINVAL and error.filename is None:  # AWS may give no cause.
        return OSError(errno.EINVAL, f"{error.strerror}, for {url}. The keys may have expired")
    is_local = error.filename is not None or error.errno in (errno.ENOSPC, errno.EDQUOT)
    is_final = isinstance(error, FileNotFoundError | PermissionError)
    if is_local or is_final or error.errno == errno.ENAMETOOLONG:
        return error
    status = _status(error) or 500
    is_refused = status < 500 and status not in _BUSY and not isinstance(error, TimeoutError)
    return OSError(errno.EIO, f"{error.strerror}, for {url}") if is_refused else None


def _status(error: Exception) -> int | None:
    """Return the HTTP status of the store's answer, if there was one."""
    response = getattr(error.__cause__, "response", None) or {}
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode")


@dataclass(frozen=True)
class BucketDirectory(Directory):
    """A folder whose path starts with a bucket's name. It must override all of `Directory`."""

    store: Store

    @property
    def location(self) -> str:
        return self._url("")

    def _url(self, name: str) -> str:
        return f"{SCHEME}{(self.path / name).as_posix()}"

    def _do(self, name: str, method: str, *args: Any) -> Any:
        """Call one of fsspec's methods on the object of this name."""
        url = self._url(name)
        return self.store.do(url, lambda files: getattr(files, method)(url, *args))

    def __truediv__(self, name: str) -> "BucketDirectory":
        return BucketDirectory(self.path / name, self.store)

    def create(self) -> None:
        """Do nothing, since a bucket's folder is only a prefix of its objects' names."""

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

        is_file = (self.store.info(self._url(name)) or {}).get("type") == "file"
        return self.store.do(self._url(name), hashed) if is_file else None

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
        """Write to a temporary file, and upload it once it is complete."""
        with tempfile.TemporaryDirectory(prefix="vllm-ocr-") as folder:
            with (path := Path(folder, "object")).open("wb") as file:
                yield file
            url, kind = self._url(name), _HTML if name.endswith(".html") else _ANY_TYPE
            self.store.do(url, lambda files: files.put_file(str(path), url, ContentType=kind))

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Create the lock file, which in a bucket locks nothing and only marks a result folder."""
        if not self.exists(name):
            self.write(name, b"")
        yield


def directory_at(place: Location, store: Store) -> Directory:
    if isinstance(place, str):
        return BucketDirectory(Path(place.removeprefix(SCHEME)), store)
    return Directory(place)


def output_bucket(url: str, store: Store) -> Directory:
    """Open the user's output folder in a bucket, and check that it is writable."""
    directory = directory_at(url, store)
    try:
        directory.write(probe := f".vllm-ocr-{uuid.uuid4().hex}", b"")
        directory.delete(probe)
    except OSError as error:
        raise UsageError(f"Cannot write in {url}: {error}") from None
    return directory
