"""What the page asks of an uploaded file: to read it, to correct it, and for a format of it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from starlette.requests import Request

from vllm_deepseek_ocr.apps.batch.report import DocumentReport
from vllm_deepseek_ocr.apps.batch.writer import DocumentWriter
from vllm_deepseek_ocr.apps.server import bodies
from vllm_deepseek_ocr.apps.server.admission import Ticket
from vllm_deepseek_ocr.apps.server.handler import JSON_HEADERS, Handler, while_connected
from vllm_deepseek_ocr.apps.server.protocol import HttpError, as_bytes
from vllm_deepseek_ocr.apps.server.upload_page.results import (
    corrected,
    open_document,
    read,
    write_zip,
)
from vllm_deepseek_ocr.apps.server.upload_page.saves import read_body
from vllm_deepseek_ocr.core.schema import PageResult
from vllm_deepseek_ocr.documents.corrections.ledger import CORRECTIONS, CorrectionsError
from vllm_deepseek_ocr.documents.corrections.saves import refuse_another_documents
from vllm_deepseek_ocr.documents.formats.catalog import FORMATS, PDF
from vllm_deepseek_ocr.documents.formats.result_files import JSON, MARKDOWN

_FILES = {"markdown": MARKDOWN, "json": JSON, "zip": MARKDOWN}
_FILES |= {name: one.file for name, one in FORMATS.items()}
_DOWNLOAD = {
    "content-type": "application/octet-stream",
    "content-disposition": "attachment",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
_COPIES_OF_A_CORRECTION = len(FORMATS) + 3  # With its file, our record and the Markdown.


class _DocumentHandler(Handler):
    def opened(
        self, http: Request, format: str | None = None
    ) -> AbstractAsyncContextManager[DocumentWriter]:
        password = unquote(http.headers.get("x-document-password", "")) or None
        return open_document(self.service, http.path_params["file_id"], password, format)

    @asynccontextmanager
    async def once_read(
        self, http: Request, format: str | None = None
    ) -> AsyncIterator[DocumentWriter]:
        async with self.opened(http, format) as writer:
            if not await asyncio.to_thread(writer.folder.has_every_page):
                raise HttpError("Some pages have not been read yet. Reload the page.", 409)
            await writer.recheck()
            yield writer


class Reading(_DocumentHandler):
    async def serve(self, http: Request, ticket: Ticket) -> None:
        await while_connected(http, self._stream(http))

    async def _stream(self, http: Request) -> None:
        async def show(page: PageResult) -> None:
            await self.send_event("page", _shown(page))

        async with self.opened(http) as writer, self.events():
            plan = writer.plan
            await self.send_event(
                "begin", {"pages": len(plan.numbers), "sha256": plan.source.sha256}
            )
            await read(self.service, writer, show)
        await self.send_event("done", {"problems": _problems(plan.entry)})


class Download(_DocumentHandler):
    async def serve(self, http: Request, ticket: Ticket) -> None:
        await while_connected(http, self._send_format(http, ticket.path))

    async def _send_format(self, http: Request, spare: Path) -> None:
        if (name := http.path_params["format"]) not in _FILES:
            raise HttpError(f"Choose a format from: {', '.join(_FILES)}.", 404)
        async with self.once_read(http, name if name in FORMATS else None) as writer:
            await writer.finish()
            path = writer.folder.files.path / _FILES[name]
            notes = writer.plan.entry.notes if name == PDF.name else []
            problems = " ".join([*_problems(writer.plan.entry), *notes])[:1000]
            if not path.exists():
                raise HttpError(problems, 422)
            if name == "zip":
                await asyncio.to_thread(write_zip, path.parent, path := spare)
        with path.open("rb") as file:
            await self.send_file(_DOWNLOAD | {"x-problems": quote(problems)}, file)


class Correction(_DocumentHandler):
    async def serve(self, http: Request, ticket: Ticket) -> None:
        service = self.service
        received = bodies.json_body(http, ticket, service.settings, service.workers, read_body)
        content, save = await received
        await asyncio.to_thread(self._check_room, _COPIES_OF_A_CORRECTION * len(content))
        async with self.once_read(http) as writer:
            try:
                refuse_another_documents(save, writer.folder.versions)
            except CorrectionsError as error:
                raise HttpError(str(error)) from None
            await asyncio.to_thread(writer.folder.files.write, CORRECTIONS, content)
            await writer.finish()
            numbers = sorted({one.page for one in save.corrections} & {*writer.plan.numbers})
            pages = await asyncio.to_thread(list, map(_shown, corrected(writer, numbers)))
        entry = writer.plan.entry
        answer = {"applied": entry.corrections, "problems": _problems(entry), "pages": pages}
        await self.begin(JSON_HEADERS)
        await self.write(as_bytes(answer))

    def _check_room(self, size: int) -> None:
        with self.service.files.database.reading() as db:
            self.service.files.check_room(db, size)


def _shown(page: PageResult) -> dict[str, Any]:
    fields = ("number", "status", "reason", "markdown", "is_doubtful")
    return {name: getattr(page, name) for name in fields}


def _problems(entry: DocumentReport) -> list[str]:
    kinds = {"no longer fit": entry.unfit, "conflict with somebody else's": entry.conflicts}
    pages = {words: sorted({one.page for one in own}) for words, own in kinds.items() if own}
    return entry.problems + [
        f"Corrections on page {', '.join(map(str, own))} {words}. Open the review to see them."
        for words, own in pages.items()
    ]
