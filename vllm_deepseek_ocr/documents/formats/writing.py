"""What an output format is, and how its file gets written in a worker process."""

import asyncio
import posixpath
import re
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from natsort import natsorted

from vllm_deepseek_ocr.core.installation import missing_extra
from vllm_deepseek_ocr.core.schema import DocumentInfo
from vllm_deepseek_ocr.documents.assembly.whole import Assembled, WholeDocument
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.reading.rendering.worker_memory import BOUND

if TYPE_CHECKING:
    from vllm_deepseek_ocr.documents.formats.material import Material

ReadFigure = Callable[[str], bytes]  # Takes one of an element's `images`, and returns its PNG.
Writer = Callable[["Order", BinaryIO], Awaitable[None]]


@dataclass(frozen=True)
class Format:
    """An output that `--format` can ask for."""

    name: str
    file: str
    title: str  # Its name in the upload page's menu.
    write: Writer | None  # None if it only adds to a file that is always written.
    modules: tuple[str, ...] = ()  # What it imports from the pip extra that has its name.
    needs_words: bool = False  # Whether every word's box must be measured for it.
    # A pattern for the names of further files, beside `file`. Its writer then writes a zip of all.
    parts: str | None = None

    @property
    def lack(self) -> str | None:
        """A message that says what to install, if its extra is missing."""
        if all(map(find_spec, self.modules)):
            return None
        return missing_extra(f"--format {self.name}", self.name)

    @property
    def ending(self) -> str:
        """What follows the input's name in a download's, such as ".docx" or ".words.json"."""
        words = re.split("[./]", self.file.replace("document", self.name))
        return "." + ".".join(dict.fromkeys(words))

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.file)

    def parts_in(self, files: Directory) -> list[str]:
        """List its further files that a result folder has. This blocks."""
        if not (self.parts and files.exists(self.folder)):
            return []
        own = filter(re.compile(self.parts).fullmatch, (files / self.folder).names())
        return [f"{self.folder}/{name}" for name in natsorted(own)]


@dataclass(frozen=True)
class Order:
    """Everything that a writer needs to produce one output file."""

    material: "Material"
    info: DocumentInfo
    version: str  # A digest of all that the file is made from.
    options: str
    fields: dict[str, Any] | None = None  # What `extracted.json` holds, if that is up to date.

    async def run(
        self, file: BinaryIO, pages: int, job: Callable[..., None], *arguments: object
    ) -> None:
        """Run `job(*arguments, path)` in a worker, and copy what it wrote at `path` to `file`.

        The worker's limits of time and memory grow with `pages`.
        """
        with tempfile.TemporaryDirectory() as folder:
            workers = self.material.workers.for_whole_document(pages)
            await workers.run(job, *arguments, path := Path(folder, "result"))
            with path.open("rb") as result:
                await asyncio.to_thread(shutil.copyfileobj, result, file)

    async def write(self, file: BinaryIO, render: Callable[..., bytes], *arguments: object) -> None:
        """Write what `render(document, *arguments)` returns in a worker."""
        whole, pages = await self.material.whole(), len(self.material.numbers)
        await self.run(file, pages, _render_to_path, render, whole, arguments)


def from_document(render: Callable[[WholeDocument], bytes]) -> Writer:
    """Make a writer of a module-level function that returns the file's content."""
    return lambda order, file: order.write(file, render)


def with_figures(render: Callable[[WholeDocument, DocumentInfo, ReadFigure], bytes]) -> Writer:
    """Like `from_document`, for a function that also takes the input's details and figures."""

    async def write(order: Order, file: BinaryIO) -> None:
        names = (await order.material.whole()).figures
        with tempfile.TemporaryDirectory() as folder:  # A worker cannot read from a bucket.
            copies = {name: Path(folder, str(index)) for index, name in enumerate(names)}

            def copy() -> None:
                for name, path in copies.items():
                    path.write_bytes(order.material.files.read(name))

            await asyncio.to_thread(copy)
            await order.write(file, _render_from_copies, render, order.info, copies)

    return write


def _render_to_path(
    render: Callable[..., bytes], whole: Assembled, arguments: tuple[object, ...], path: Path
) -> None:
    path.write_bytes(render(whole.opened(), *arguments))


def _render_from_copies(
    document: WholeDocument,
    render: Callable[..., bytes],
    info: DocumentInfo,
    copies: dict[str, Path],
) -> bytes:
    BOUND.allow_more(sum(path.stat().st_size for path in copies.values()))
    return render(document, info, lambda name: copies[name].read_bytes())
