"""Writing each format from a document's material, in the worker processes."""

import asyncio
import pickle
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from vllm_deepseek_ocr.core.schema import DocumentInfo, PageLayout, PageResult
from vllm_deepseek_ocr.documents.formats import jobs
from vllm_deepseek_ocr.documents.formats.catalog import (
    CHUNKS,
    DOCLING,
    DOCX,
    JOINED,
    PDF,
    REVIEW,
    Format,
)
from vllm_deepseek_ocr.documents.formats.material import Material
from vllm_deepseek_ocr.documents.formats.review.page import PageEntry, review_section, review_start
from vllm_deepseek_ocr.documents.formats.runs import writable
from vllm_deepseek_ocr.documents.formats.searchable.pictures import Picture, picture_of
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError, WorkerPool


@dataclass(frozen=True)
class Order:
    """Everything that a writer needs to produce one output file."""

    material: Material
    info: DocumentInfo
    version: str  # Of all that it is made from.
    options: str


async def _write_in_worker(
    workers: WorkerPool, file: BinaryIO, job: Callable[..., None], *arguments: object
) -> None:
    """Run a job whose last argument is the path that it writes, and copy that to `file`."""
    with tempfile.TemporaryDirectory() as folder:
        await workers.run(job, *arguments, made := Path(folder, "made"))
        with made.open("rb") as result:
            await asyncio.to_thread(shutil.copyfileobj, result, file)


async def _from_whole(
    order: Order, file: BinaryIO, job: Callable[..., None], *arguments: object
) -> None:
    material = order.material
    workers = material.workers.for_whole_document(len(material.numbers))
    await _write_in_worker(workers, file, job, await material.whole(), *arguments)


async def _with_figures(order: Order, file: BinaryIO, job: Callable[..., None]) -> None:
    """Run a job on copies of the figures, since a worker cannot read from a bucket."""
    names = (await order.material.whole()).figures
    with tempfile.TemporaryDirectory() as folder:
        copies = {name: Path(folder, str(index)) for index, name in enumerate(names)}

        def copy() -> None:
            for name, path in copies.items():
                path.write_bytes(order.material.files.read(name))

        await asyncio.to_thread(copy)
        await _from_whole(order, file, job, Path(order.info.source).stem, copies)


async def _joined(order: Order, file: BinaryIO) -> None:
    await _from_whole(order, file, jobs.write_joined)


async def _chunks(order: Order, file: BinaryIO) -> None:
    await _from_whole(order, file, jobs.write_chunks, order.info.source, int(order.options))


async def _docling(order: Order, file: BinaryIO) -> None:
    await _with_figures(order, file, jobs.write_docling)


async def _docx(order: Order, file: BinaryIO) -> None:
    await _with_figures(order, file, jobs.write_docx)


async def _pdf(order: Order, file: BinaryIO) -> None:
    """The worker gets the pages through a file, since they may not all fit in a message."""
    from vllm_deepseek_ocr.documents.formats.searchable.pdf import PageContent, write_pdf

    material, source = order.material, order.material.source
    if source.origin:
        raise WorkerError("Embeddings have no picture of their page.")

    async def parts(page: PageResult) -> tuple[PageLayout, Picture | None]:
        own = source.file_of(page.number)
        is_picture = page.width and not own.is_pdf
        picture = await material.workers.run(picture_of, own, page.number) if is_picture else None
        return await material.layout(page), picture

    title = ""
    with suppress(WorkerError):  # Its pages need no assembly.
        title = writable((await material.whole()).title or "")
    with tempfile.NamedTemporaryFile() as store:
        async for page, (layout, picture) in material.each(parts):
            words, size = () if layout.has_good_text else layout.words, (page.width, page.height)
            pickle.dump(PageContent(page.number, size, page.rotation, words, picture), store)
        store.flush()
        workers = material.workers.for_whole_document(source.page_count)
        await _write_in_worker(workers, file, write_pdf, source, Path(store.name), title)


async def _review(order: Order, file: BinaryIO) -> None:
    material = order.material

    def start() -> bytes:
        entries, corrections = [*map(PageEntry.of, material.pages())], material.corrections
        return review_start(order.info, entries, corrections, material.unfit(), order.version)

    async def section(page: PageResult) -> bytes:
        return await material.workers.run(review_section, page, await material.preview(page))

    file.write(await asyncio.to_thread(start))
    async for _, html in material.each(section):
        file.write(html)


WRITERS: dict[Format, Callable[[Order, BinaryIO], Awaitable[None]]] = {
    JOINED: _joined,
    CHUNKS: _chunks,
    DOCLING: _docling,
    DOCX: _docx,
    PDF: _pdf,
    REVIEW: _review,
}
