"""An S3 object store, through fsspec. Its address and keys come from the usual AWS settings."""

import errno
import logging
import time
from collections.abc import Callable
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from vllm_deepseek_ocr.errors import StoreError, UsageError

logger = logging.getLogger(__name__)
T = TypeVar("T")

SCHEME = "s3://"
Location = Path | str  # A text is a bucket's URL.

_LONGEST_WAIT_SECONDS, _PAUSE_SECONDS = 60, 1
_OF_ONE_OBJECT = (errno.EINVAL, errno.ENAMETOOLONG)


def location(name: str) -> Location:
    """`Path` leaves only one slash after the scheme."""
    if not name.startswith("s3:/"):
        return Path(name)
    if not (key := name.removeprefix("s3:").strip("/")):
        raise UsageError(f"{name} names no bucket. Write s3://BUCKET/FOLDER.")
    return SCHEME + key


class Store:
    """Any thread may use it."""

    def __init__(self, patience: float) -> None:
        self._patience = min(patience, _LONGEST_WAIT_SECONDS)
        self._failure: StoreError | None = None

    @cached_property
    def _files(self) -> Any:
        if not find_spec("s3fs"):
            raise UsageError("s3:// needs an extra: pip install 'vllm-deepseek-ocr[s3]'.")
        import fsspec

        retries = {"retries": {"total_max_attempts": 1}}  # `do` has its own.
        files = fsspec.filesystem(
            "s3", use_listings_cache=False, skip_instance_cache=True, config_kwargs=retries
        )
        files.retries = 1
        return files

    def do(self, work: Callable[[Any], T]) -> T:
        """Gives `work` the file system, again and again through an outage."""
        files, deadline = self._files, None
        while self._failure is None:
            try:
                return work(files)
            except Exception as error:
                if (lasting := _lasting(error)) is not None:
                    raise lasting from None
                if deadline is None:
                    deadline = time.monotonic() + self._patience
                    logger.debug("Waiting for the object store: %s", error)
                if time.monotonic() > deadline:
                    message = f"The object store has been away for {self._patience:g} s: {error}"
                    self._failure = StoreError(message)
            time.sleep(_PAUSE_SECONDS)
        raise self._failure

    def info(self, url: str) -> dict[str, Any] | None:
        """Of an object or a folder. fsspec's `isfile` would take an outage for a no."""
        try:
            return self.do(lambda files: dict(files.info(url)))
        except FileNotFoundError:
            return None

    def objects(self, url: str) -> list[str]:
        """The names of all below a folder, relative to it."""
        start = len(url.removeprefix(SCHEME)) + 1
        keys: list[str] = self.do(lambda files: files.find(f"{url}/"))
        return [key[start:] for key in keys if key[start:] and not key.endswith("/")]


def _lasting(error: Exception) -> Exception | None:
    """None if waiting may help."""
    from botocore import exceptions

    if isinstance(error, exceptions.NoCredentialsError | exceptions.ProfileNotFound):
        return UsageError(f"The object store cannot be used: {error}. Set the AWS keys.")
    if isinstance(error, UnicodeError | exceptions.ParamValidationError):
        return OSError(errno.EINVAL, f"The object store takes no such name ({error})")
    if not isinstance(error, OSError):
        return None
    is_local = error.filename is not None or error.errno in (errno.ENOSPC, errno.EDQUOT)
    is_final = isinstance(error, FileNotFoundError | PermissionError)
    return error if is_local or is_final or error.errno in _OF_ONE_OBJECT else None
