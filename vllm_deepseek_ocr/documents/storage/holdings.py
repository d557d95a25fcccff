"""The result folders that an output folder holds, and what was read into each."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from vllm_deepseek_ocr.documents.storage.bucket import BucketDirectory
from vllm_deepseek_ocr.documents.storage.directory import Directory, FolderConflictError
from vllm_deepseek_ocr.documents.storage.manifest import MANIFEST, STATE, read_record
from vllm_deepseek_ocr.documents.storage.pages import DAMAGED, stored_numbers
from vllm_deepseek_ocr.documents.storage.rehearsal import Rehearsal
from vllm_deepseek_ocr.documents.storage.versions import page_path

REPORT = "report.json"
_REQUESTS_AT_ONCE = 16


class Holding(NamedTuple):
    """A result folder that has stored pages."""

    name: str
    owner: str  # Its input's path or URL.
    key: str  # As in `Claim`.
    sha256: str  # Its input's digest, which is empty in the oldest folders.


def holdings(output: Directory) -> list[Holding]:
    """List the results at any depth, except those that cannot be read. This blocks.

    A subfolder with a report of its own is another output folder, and is left out.
    """
    while isinstance(output, Rehearsal):
        output = output.real
    holding = partial(_holding, output)
    if not isinstance(output, BucketDirectory):
        return sorted(filter(None, map(holding, _on_disk(str(output.path)))))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        return sorted(filter(None, threads.map(holding, _in_bucket(output))))


def _holding(output: Directory, name: str) -> Holding | None:
    with suppress(*DAMAGED, FolderConflictError):
        manifest = read_record(output, f"{name}/{MANIFEST}")
        if "key" not in manifest:  # In the oldest folders only the pages have it.
            files = output / name
            manifest["key"] = read_record(files, page_path(min(stored_numbers(files))))["key"]
        if manifest["key"]:
            owner, key, sha256 = manifest["path"], manifest["key"], manifest.get("sha256", "")
            return Holding(name, str(owner), str(key), str(sha256))
    return None


def _on_disk(folder: str, prefix: str = "") -> Iterator[str]:
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            if not entry.is_dir(follow_symlinks=False):
                continue
            if os.path.exists(f"{entry.path}/{STATE}"):
                yield prefix + entry.name
            elif not (entry.name.startswith(".") or os.path.exists(f"{entry.path}/{REPORT}")):
                yield from _on_disk(entry.path, f"{prefix}{entry.name}/")


def _in_bucket(output: BucketDirectory) -> list[str]:
    with suppress(OSError):
        keys = output.store.objects(output.location)
        others = tuple(key.removesuffix(REPORT) for key in keys if key.endswith(f"/{REPORT}"))
        ours = (key for key in keys if key.endswith(f"/{MANIFEST}") and not key.startswith(others))
        return [key.removesuffix(f"/{MANIFEST}") for key in ours]
    return []
