"""Inputs in a bucket are read from copies on this machine, which are kept only while needed."""

import asyncio
import os
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from vllm_deepseek_ocr.core.errors import StoreError, UsageError
from vllm_deepseek_ocr.documents.storage.bucket import SCHEME, Store


class DownloadError(Exception):
    """One object cannot be downloaded, although the store works."""


class Copies:
    """Local copies of objects. Each has a fixed path, at which it exists while it is `held`."""

    def __init__(self, store: Store | None = None, spare_bytes: int = 0) -> None:
        """Copies that nobody holds stay up to `spare_bytes`, and the last one regardless."""
        self.store, self._spare_bytes = store or Store(0), spare_bytes
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._holders: Counter[Path] = Counter()
        self._downloads: dict[Path, asyncio.Task[int]] = {}
        self._spare: dict[Path, int] = {}  # The sizes of unheld copies, oldest first.

    def path_of(self, url: str) -> Path:
        if self._folder is None:
            self._folder = tempfile.TemporaryDirectory("", "vllm-ocr-", ignore_cleanup_errors=True)
        return Path(self._folder.name, url.removeprefix(SCHEME))

    def url_of(self, path: Path) -> str | None:
        """Return the URL that a path is a copy of, or None for any other file."""
        if self._folder and path.is_relative_to(self._folder.name):
            return SCHEME + path.relative_to(self._folder.name).as_posix()
        return None

    def with_urls(self, message: str) -> str:
        """Replace the copies' paths in a message by the URLs that the user knows."""
        return message.replace(f"{self._folder.name}/", SCHEME) if self._folder else message

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()

    @asynccontextmanager
    async def held(self, paths: Iterable[Path]) -> AsyncIterator[None]:
        urls = {path: url for path in paths if (url := self.url_of(path))}
        self._holders.update(urls.keys())
        try:
            for path in urls:
                self._spare.pop(path, None)
            for path, url in urls.items():
                if path not in self._downloads:
                    work = asyncio.to_thread(self._download, url, path)
                    self._downloads[path] = asyncio.create_task(work)
                await asyncio.shield(self._downloads[path])
            yield
        finally:
            self._holders -= Counter(urls.keys())
            self._release([path for path in urls if not self._holders[path]])

    def _release(self, paths: list[Path]) -> None:
        for path in paths:
            if (download := self._downloads.get(path)) and download.done():
                if download.cancelled() or download.exception():
                    del self._downloads[path]
                else:
                    self._spare[path] = download.result()
        size = sum(self._spare.values())
        while size > self._spare_bytes and len(self._spare) > len(paths):
            size -= self._spare.pop(oldest := next(iter(self._spare)))
            del self._downloads[oldest]
            oldest.unlink(missing_ok=True)

    def _download(self, url: str, path: Path) -> int:
        """Download an object and return its size. It keeps its time, which shows any change."""

        def download(files: Any) -> float:
            changed = float(files.modified(url).timestamp())
            files.get_file(url, str(path))
            return changed

        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            os.utime(path, (changed := self.store.do(url, download), changed))
            return max(path.stat().st_size, 2**20)  # The minimum limits the number of tiny copies.
        except OSError as error:
            with suppress(OSError):
                path.unlink()  # The part that came may be what has filled the disk.
            cause = "It is not there." if isinstance(error, FileNotFoundError) else error
            raise DownloadError(f"Cannot download {url}: {cause}") from None
        except UsageError as error:  # A Ray worker may lack the keys that the command has.
            raise StoreError(str(error)) from None
