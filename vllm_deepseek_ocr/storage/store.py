"""An S3 object store, through fsspec. Its address and keys come from the usual AWS settings."""

import errno
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from vllm_deepseek_ocr.errors import StoreError, UsageError
from vllm_deepseek_ocr.interrupts import interruptible

logger = logging.getLogger(__name__)
T = TypeVar("T")

SCHEME = "s3://"
Location = Path | str  # A text is a bucket's URL.

_LONGEST_WAIT_SECONDS, _PAUSE_SECONDS = 60, 1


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

    def do(self, url: str, work: Callable[[Any], T]) -> T:
        """Gives `work` the file system, again and again through an outage."""
        files, deadline = self._files, None
        while self._failure is None:
            with interruptible() if deadline else nullcontext():
                try:
                    return work(files)
                except Exception as error:
                    if (lasting := _lasting(error, url)) is not None:
                        raise lasting from None
                    if deadline is None and self._patience:
                        logger.warning("Waiting for the object store, at %s: %s", url, error)
                    deadline = deadline or time.monotonic() + self._patience
                    if time.monotonic() >= deadline or not self._patience:
                        away = f"The object store has been away for {self._patience:g} s"
                        self._failure = StoreError(f"{away}, at {url}: {error}")
                    else:
                        time.sleep(_PAUSE_SECONDS)
        raise self._failure

    def stop_waiting(self) -> None:
        """For a run that is ending: from now on, an outage is a failure at once."""
        self._patience = 0

    def info(self, url: str) -> dict[str, Any] | None:
        """Of an object or a folder. fsspec's `isfile` would take an outage for a no."""
        try:
            return self.do(url, lambda files: dict(files.info(url)))
        except FileNotFoundError:
            return None

    def objects(self, url: str) -> dict[str, int]:
        """The names of all below a folder, relative to it, with their sizes."""
        start = len(url.removeprefix(SCHEME)) + 1
        found = self.do(url, lambda files: files.find(f"{url}/", detail=True))
        sizes = {key[start:]: int(info["size"]) for key, info in found.items()}
        return {name: size for name, size in sizes.items() if name and not name.endswith("/")}


def _lasting(error: Exception, url: str) -> Exception | None:
    """None if waiting may help."""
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
    return error if is_local or is_final or error.errno == errno.ENAMETOOLONG else None
