"""`searchable.pdf`: the original pages, with the words that were read as invisible text."""

import pickle
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from vllm_deepseek_ocr.core.schema import PageResult
from vllm_deepseek_ocr.documents.assembly.whole import Assembled
from vllm_deepseek_ocr.documents.formats.searchable.pages import PageContent, picture_of
from vllm_deepseek_ocr.documents.formats.writing import Format, Order
from vllm_deepseek_ocr.reading.rendering.sources import Source
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError


async def _write(order: Order, file: BinaryIO) -> None:
    material, source = order.material, order.material.source
    if source.origin:
        raise WorkerError("Embeddings have no picture of their page.")

    async def content_of(page: PageResult) -> PageContent:
        own = source.file_of(page.number)
        is_picture = page.width and not own.is_pdf
        picture = await material.workers.run(picture_of, own, page.number) if is_picture else None
        words = await material.unsearchable_words(page)
        return PageContent(page.number, (page.width, page.height), page.rotation, words, picture)

    whole = None
    with suppress(WorkerError):  # If assembly fails, the PDF only lacks a title and bookmarks.
        whole = await material.whole()
    with tempfile.NamedTemporaryFile() as store:  # All the pages may be too large for a message.
        async for _, content in material.each(content_of):
            pickle.dump(content, store)
        store.flush()
        await order.run(file, source.page_count, _write_in_worker, source, Path(store.name), whole)


def _write_in_worker(source: Source, contents: Path, whole: Assembled | None, path: Path) -> None:
    from vllm_deepseek_ocr.documents.formats.searchable.writer import write_pdf

    write_pdf(source, contents, whole, path)


def hidden_text_note(numbers: Sequence[int]) -> str:
    """Return the warning that these pages of the PDF carry over text which they do not show."""
    runs = ([*run] for _, run in groupby(enumerate(numbers), key=lambda one: one[1] - one[0]))
    ranges = (f"{run[0][1]}-{run[-1][1]}" if run[1:] else str(run[0][1]) for run in runs)
    return (
        f"{PDF.file} keeps the original pages, with covered or hidden text on "
        f"page{'s' * (len(numbers) > 1)} {', '.join(ranges)}. Its readers can copy that text."
    )


PDF = Format(
    "pdf", "searchable.pdf", "Searchable PDF", _write, ("pikepdf", "fontTools"), needs_words=True
)
