"""What the output folder's other results mean to a run: readings to reuse, and inputs now gone."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from vllm_deepseek_ocr.apps.batch.inputs import PIPED_NAME
from vllm_deepseek_ocr.apps.batch.report import DocumentReport
from vllm_deepseek_ocr.documents.borrowing import borrow, missing_pages
from vllm_deepseek_ocr.documents.corrections.saves import saved_files
from vllm_deepseek_ocr.documents.folder import ResultFolder
from vllm_deepseek_ocr.documents.plan import Plan
from vllm_deepseek_ocr.documents.storage.bucket import SCHEME, Location, Store
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.documents.storage.holdings import Holding
from vllm_deepseek_ocr.documents.storage.manifest import MANIFEST
from vllm_deepseek_ocr.reading.rendering.sources import Input

_MOST_LENDERS = 8  # Otherwise a page that always fails would have each copy open all the others.


class Readings:
    """Knows which result folders hold a reading of which content, or will by the run's end."""

    def __init__(self, held: Sequence[Holding] = (), gone: Iterable[str] = ()) -> None:
        self._gone = set(gone)
        self._held = {one.name: one for one in held}
        self._names: dict[str, list[str]] = defaultdict(list)
        for one in held:
            self._names[one.key].append(one.name)
        self._ranked: dict[str, list[str]] = {}
        self._first: dict[str, str] = {}  # By key, the input of this run that is read.

    def is_copy(self, plan: Plan, name: str) -> bool:
        """Whether this was first asked about another input with the same content."""
        return self._first.setdefault(plan.key, name) != name

    def replaces_reading(self, plan: Plan, name: str) -> bool:
        """Whether a folder holds a reading of other content, which a renamed file may want."""
        held = self._held.get(name)
        return held is not None and held.key != plan.key and held.sha256 != plan.source.sha256

    async def lend_to(
        self, folder: ResultFolder, output: Directory, entry: DocumentReport
    ) -> set[int]:
        """Fill a folder's gaps from the others, and return the numbers of the pages copied."""
        key, taken = folder.plan.key, set[int]()
        first = self._first.get(key, entry.source)
        if first == entry.source and self._names[key] in ([], [first]):
            return taken
        if not (missing := await missing_pages(folder)):
            return taken
        if key not in self._ranked:
            self._ranked[key] = await asyncio.to_thread(self._best, output, self._names[key])
        for name in dict.fromkeys([*self._ranked[key], first]):
            wanted = [number for number in missing if number not in taken]
            if wanted and name != entry.source:
                copied = await borrow(folder, output / name, wanted)
                entry.reused_from += [name] * bool(copied)
                taken.update(copied)
        return taken

    def _best(self, output: Directory, names: list[str]) -> list[str]:
        """Prefer a result with corrections, then one whose file was renamed, then the latest."""

        def rank(name: str) -> tuple[bool, bool, float]:
            files = output / name
            with suppress(OSError):
                return bool(saved_files(files)), name in self._gone, files.changed(MANIFEST)
            return False, False, 0

        return sorted(names, key=rank, reverse=True)[:_MOST_LENDERS]


def without_input(
    held: Iterable[Holding], found: Sequence[Input], arguments: Sequence[Location], store: Store
) -> list[str]:
    """Name the results whose input no longer exists. `found` has the inputs of all shards.

    A file that has moved along with this run's inputs is not gone. An object is looked for only
    below the folders that this run was given, since we may have no keys for other buckets.
    """
    names = {one.name for one in found}
    paths = (one for one in arguments if isinstance(one, Path))
    folders = {path if path.is_dir() else path.parent for path in paths}
    urls = tuple(f"{one}/" for one in arguments if isinstance(one, str))

    def is_gone(one: Holding) -> bool:
        if one.owner.startswith(SCHEME):
            with suppress(OSError):
                return one.owner.startswith(urls) and store.info(one.owner) is None
            return False
        return _is_missing(one.owner) and all(_is_missing(path / one.name) for path in folders)

    others = (one for one in held if one.name not in names and not PIPED_NAME.fullmatch(one.name))
    return [one.name for one in others if is_gone(one)]


def _is_missing(path: Path | str) -> bool:
    """Whether a path is known not to exist. One that we may not look at is not missing."""
    try:
        os.stat(path)
    except (OSError, ValueError) as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
