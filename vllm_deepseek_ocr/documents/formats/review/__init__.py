"""`review.html`: each page's picture beside its text, in one file that needs no other."""

import asyncio
from typing import BinaryIO

from vllm_deepseek_ocr.core.schema import PageResult
from vllm_deepseek_ocr.documents.formats.writing import Format, Order
from vllm_deepseek_ocr.documents.storage.pages import stored_page


async def _write(order: Order, file: BinaryIO) -> None:
    from vllm_deepseek_ocr.documents.formats.review.page import review_section, review_start

    material = order.material

    async def section(page: PageResult) -> bytes:
        as_read = await asyncio.to_thread(stored_page, material.files, page.number)
        picture, source = await material.preview(page), material.source.file_of(page.number)
        return await material.workers.run(review_section, page, as_read, picture, source)

    file.write(await asyncio.to_thread(review_start, order))
    async for _, html in material.each(section):
        file.write(html)


REVIEW = Format("review", "review.html", "Review page", _write)
