"""Writing each format from a document's material. Heavy libraries are imported when needed."""

import asyncio
import pickle
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from vllm_deepseek_ocr.batch.material import Material
from vllm_deepseek_ocr.formats.catalog import CHUNKS, DOCLING, DOCX, JOINED, PDF, REVIEW, Format
from vllm_deepseek_ocr.formats.chunks import chunk_lines
from vllm_deepseek_ocr.formats.joined import joined_markdown
from vllm_deepseek_ocr.formats.review.page import PageEntry, review_section, review_start
from vllm_deepseek_ocr.formats.runs import writable
from vllm_deepseek_ocr.formats.searchable.pictures import Picture, picture_of
from vllm_deepseek_ocr.pages.workers import WorkerError
from vllm_deepseek_ocr.schema.layout import PageLayout
from vllm_deepseek_ocr.schema.results import DocumentInfo, PageResult


@dataclass(frozen=True)
class Order:
    """For one file."""

    material: Material
    info: DocumentInfo
    version: str  # Of all that it is made from.
    options: str


async def _joined(order: Order, file: BinaryIO) -> None:
    file.write(await asyncio.to_thread(joined_markdown, await order.material.whole()))


async def _chunks(order: Order, file: BinaryIO) -> None:
    whole = await order.material.whole()
    file.write(await asyncio.to_thread(chunk_lines, whole, order.info.source, int(order.options)))


async def _docling(order: Order, file: BinaryIO) -> None:
    from vllm_deepseek_ocr.formats.docling_json import docling_json

    whole, name = await order.material.whole(), Path(order.info.source).stem
    file.write(await asyncio.to_thread(docling_json, whole, name, order.material.files.read))


async def _docx(order: Order, file: BinaryIO) -> None:
    from vllm_deepseek_ocr.formats.word.document import word_document

    whole, name = await order.material.whole(), Path(order.info.source).stem
    file.write(await asyncio.to_thread(word_document, whole, name, order.material.files.read))


async def _pdf(order: Order, file: BinaryIO) -> None:
    """The worker gets the pages through a file, since they may not all fit in a message."""
    from vllm_deepseek_ocr.formats.searchable.document import PageContent, write_pdf

    material, source = order.material, order.material.source
    if source.origin:
        raise WorkerError("Embeddings have no picture of their page.")

    async def parts(page: PageResult) -> tuple[PageLayout, Picture | None]:
        own = source.file_of(page.number)
        is_picture = page.width and not own.is_pdf
        picture = await material.workers.run(picture_of, own, page.number) if is_picture else None
        return await material.layout(page), picture

    title = writable((await material.whole()).title or "")
    with tempfile.TemporaryDirectory() as folder:
        contents, made = Path(folder, "contents"), Path(folder, PDF.file)
        with contents.open("wb") as store:
            async for page, (layout, picture) in material.each(parts):
                words, size = (
                    () if layout.has_good_text else layout.words,
                    (page.width, page.height),
                )
                pickle.dump(PageContent(page.number, size, page.rotation, words, picture), store)
        workers = material.workers.for_whole_document(source.page_count)
        try:
            await workers.run(write_pdf, source, contents, title, made)
        finally:
            await workers.close()
        with made.open("rb") as result:
            await asyncio.to_thread(shutil.copyfileobj, result, file)


async def _review(order: Order, file: BinaryIO) -> None:
    material = order.material

    def start() -> bytes:
        entries, corrections = [*map(PageEntry.of, material.pages())], material.corrections.all
        return review_start(order.info, entries, corrections, material.unfit(), order.version)

    file.write(await asyncio.to_thread(start))
    async for page, picture in material.each(material.preview):
        file.write(await asyncio.to_thread(review_section, page, picture))


WRITERS: dict[Format, Callable[[Order, BinaryIO], Awaitable[None]]] = {
    JOINED: _joined,
    CHUNKS: _chunks,
    DOCLING: _docling,
    DOCX: _docx,
    PDF: _pdf,
    REVIEW: _review,
}
