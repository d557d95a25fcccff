"""The upload page and its routes. An uploaded file's results are in a folder like `convert`'s."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import cache
from importlib import resources
from pathlib import Path
from urllib.parse import unquote

import jinja2
from fastapi import APIRouter, Response
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse

from vllm_deepseek_ocr.apps.server import bodies
from vllm_deepseek_ocr.apps.server.admission import Ticket
from vllm_deepseek_ocr.apps.server.dependencies import OurService
from vllm_deepseek_ocr.apps.server.handler import JSON_HEADERS, Handler, while_connected
from vllm_deepseek_ocr.apps.server.protocol import HttpError, as_bytes
from vllm_deepseek_ocr.apps.server.upload_page import wording
from vllm_deepseek_ocr.apps.server.upload_page.downloads import (
    Download,
    menu,
    pack,
    remove_old_review,
)
from vllm_deepseek_ocr.apps.server.upload_page.parsing import Upload, read_corrections, read_uploads
from vllm_deepseek_ocr.core.errors import first_of
from vllm_deepseek_ocr.documents.corrections.ledger import CorrectionsError
from vllm_deepseek_ocr.documents.folder import ResultFolder, open_folder, read_pages
from vllm_deepseek_ocr.documents.formats.catalog import FORMATS, PDF, REVIEW
from vllm_deepseek_ocr.documents.formats.review.page import own_file, policy, review_script
from vllm_deepseek_ocr.documents.formats.writing import Format
from vllm_deepseek_ocr.documents.plan import FolderOutcome, Plan
from vllm_deepseek_ocr.documents.storage.directory import (
    Directory,
    FolderBusyError,
    FolderConflictError,
)
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput
from vllm_deepseek_ocr.reading.pipeline.scheduler import Job
from vllm_deepseek_ocr.reading.rendering.sources import inspect
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

_SCRIPTS = ("faults.js", "server.js", "storage.js", "pages.js", "card.js", "upload.js")
_DOWNLOAD = {
    "content-type": "application/octet-stream",
    "content-disposition": "attachment",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
_COPIES_OF_A_CORRECTION = len(FORMATS) + 3  # The 3: its own file, the sum and the Markdown.
_LONGEST_NAME_BYTES = 200
_NOT_MADE = 422  # The status of a format that failed.
router = APIRouter(prefix="/ocr", include_in_schema=False)


@router.get("")
def page() -> HTMLResponse:
    html, rules = _page()
    return HTMLResponse(html, headers={"content-security-policy": rules})


@router.get("/limits")
async def limits(service: OurService) -> dict[str, float]:
    names = ("max_document_mb", "max_document_pages", "keep_days")
    return {name: getattr(service.settings, name) for name in names}


@router.post("/archive/{format}")
async def download_all(service: OurService) -> Response:
    return _ArchiveHandler(service)


@router.post("/{file_id}/pages")
async def read(service: OurService) -> Response:
    return _ReadingHandler(service)


@router.put("/{file_id}/corrections")
async def correct(service: OurService) -> Response:
    return _CorrectionHandler(service)


@router.get("/{file_id}/{format}")
async def download(service: OurService) -> Response:
    return _DownloadHandler(service)


@cache
def _page() -> tuple[str, str]:
    """Return the page and its security policy, which also covers a review page in its frame."""
    template, style, *scripts = (
        resources.files(__package__).joinpath(name).read_text("utf-8")
        for name in ("upload.html", "upload.css", *_SCRIPTS)
    )
    # In a block, our names cannot clash with those of the review page's script.
    script = own_file("changes.js") + Markup("\n".join(["{", *scripts, "}"]))
    html = jinja2.Template(template, autoescape=True).render(
        style=own_file("common.css") + Markup(style), script=script, menu=menu()
    )
    others = "connect-src 'self'; frame-src blob:; frame-ancestors 'self'"
    return html, f"{policy(script, review_script())}; {others}"


class _DocumentHandler(Handler):
    @asynccontextmanager
    async def opened(
        self, upload: Upload, formats: Sequence[Format] = ()
    ) -> AsyncIterator[ResultFolder]:
        """Open an uploaded file's result folder. Finishing the folder also makes `formats`."""
        service, files = self.service, self.service.files
        file = await asyncio.to_thread(files.get, upload.id)
        try:
            source = await service.workers.run(
                inspect, files.path(file.id), upload.password or None
            )
        except WorkerError as error:
            raise HttpError(wording.plain(str(error)), fault=error.fault) from None
        service.check_pages(source, source.page_count)
        config, numbers = service.pipeline_config(), range(1, source.page_count + 1)
        keys = config.options.resume_key(config.engine.model), config.checking_key
        plan = Plan(source, numbers, *keys, config=config, formats=formats)
        name = _folder_name(file.filename)
        place = Directory(files.results(file.id)) / name
        try:
            async with open_folder(place, plan, FolderOutcome(name)) as folder:
                yield folder
        except* FolderConflictError as errors:
            if isinstance(first_of(errors), FolderBusyError):
                raise HttpError("The document is busy.", 409, fault="busy") from None
            raise HttpError("Its results cannot be used.", 409, fault="bad_results") from None
        finally:
            await asyncio.to_thread(files.note_results, file.id)

    @asynccontextmanager
    async def once_read(
        self, upload: Upload, formats: Sequence[Format] = ()
    ) -> AsyncIterator[ResultFolder]:
        """Open the folder of a document whose pages must all have been read."""
        async with self.opened(upload, formats) as folder:
            if not await asyncio.to_thread(folder.stored.has_every_page):
                raise HttpError("Some pages have not been read yet.", 409, fault="unread")
            await folder.recheck()
            yield folder


class _ReadingHandler(_DocumentHandler):
    """Streams a document's pages: first those that are stored, and then each as it is read."""

    async def serve(self, http: Request, ticket: Ticket) -> None:
        await while_connected(http, self._stream(http))

    async def _stream(self, http: Request) -> None:
        async with self.opened(_upload_in(http)) as folder, self.events():
            plan, unsettled = folder.plan, []

            async def save(output: PageOutput) -> None:
                await folder.save(wording.with_plain_reason(output))
                await self._show(folder, [output.result.number])
                if not output.is_final:
                    unsettled.append(output.result.number)

            begin = {"pages": len(plan.numbers), "sha256": plan.source.sha256}
            await self.send_event("begin", begin)
            unread = await folder.resume()
            await self._show(folder, sorted({*plan.numbers} - {*unread}))
            await self.service.read_pages(Job(plan.config, plan.source, unread), save)
            await folder.finish()
        done = {"problems": wording.problems(folder.outcome), "unsettled": unsettled}
        await self.send_event("done", done)

    async def _show(self, folder: ResultFolder, numbers: Iterable[int]) -> None:
        pages = read_pages(folder.files, numbers)
        while page := await asyncio.to_thread(next, pages, None):
            await self.send_event("page", wording.shown(page))


class _DownloadHandler(_DocumentHandler):
    """Sends a document in one format, which is first made or updated if need be."""

    async def serve(self, http: Request, ticket: Ticket) -> None:
        await while_connected(http, self._send_one(_upload_in(http), _wanted(http), ticket.path))

    async def _send_one(self, upload: Upload, wanted: Download, archive: Path) -> None:
        async with self.once_read(upload, wanted.formats) as folder:
            paths, notes = await self.made(folder, wanted)
            if len(paths) > 1:
                await asyncio.to_thread(pack, archive, folder.files.path, paths)
        path, ending = (archive, ".zip") if len(paths) > 1 else (paths[0], wanted.ending)
        await self.attach(path, notes, ending=ending)

    async def made(self, folder: ResultFolder, wanted: Download) -> tuple[list[Path], list[str]]:
        """Bring a download's files up to date. Return them, and what its user should know."""
        if REVIEW in wanted.formats:
            await asyncio.to_thread(remove_old_review, folder.files.path)
        await folder.finish()
        notes = wording.problems(folder.outcome)
        if not (paths := await asyncio.to_thread(wanted.paths_in, folder.files.path)):
            raise HttpError(f"{folder.outcome.source}: {wording.shortened(notes)}", _NOT_MADE)
        return paths, notes + (wording.pdf_notes(folder) if PDF in wanted.formats else [])

    async def attach(self, path: Path, notes: Sequence[str], **facts: object) -> None:
        about = json.dumps({"notes": wording.shortened(notes), **facts})
        with path.open("rb") as file:
            await self.send_file(_DOWNLOAD | {"x-about": about}, file)


class _ArchiveHandler(_DownloadHandler):
    """Sends a zip with a folder for each of the documents that the body lists.

    It stops once the zip is as large as a document may be, and the page then asks for the rest.
    """

    async def serve(self, http: Request, ticket: Ticket) -> None:
        service, wanted = self.service, _wanted(http)
        received = bodies.json_body(http, ticket, service.settings, service.workers, read_uploads)
        await while_connected(http, self._send_all(await received, wanted, ticket.path))

    async def _send_all(self, uploads: Sequence[Upload], wanted: Download, archive: Path) -> None:
        notes, left_out, tried = [], [], 0
        archive.touch()
        while tried < len(uploads) and archive.stat().st_size < self.service.settings.max_bytes:
            try:
                notes += await self._add(uploads[tried], wanted, archive)
            except HttpError as error:
                if error.fault in ("busy", "disk"):  # These pass, so the zip is made later.
                    raise
                left_out.append(tried)
                notes += [error.message] if error.status == _NOT_MADE else []
            tried += 1
        await self.attach(archive, notes, tried=tried, left_out=left_out)

    async def _add(self, upload: Upload, wanted: Download, archive: Path) -> list[str]:
        """Add a document to the zip, and return its notes."""
        async with self.once_read(upload, wanted.formats) as folder:
            paths, notes = await self.made(folder, wanted)
            name = folder.outcome.source
            await asyncio.to_thread(pack, archive, folder.files.path, paths, name)
        return [f"{name}: {' '.join(notes)}"] if notes else []


class _CorrectionHandler(_DocumentHandler):
    """Applies a corrections file, and answers with the pages that it names."""

    async def serve(self, http: Request, ticket: Ticket) -> None:
        settings, workers = self.service.settings, self.service.workers
        content, save = await bodies.json_body(http, ticket, settings, workers, read_corrections)
        await asyncio.to_thread(self._check_room, _COPIES_OF_A_CORRECTION * len(content))
        async with self.once_read(_upload_in(http)) as folder:
            try:
                await folder.correct(save, content)
            except CorrectionsError as error:
                raise HttpError(str(error)) from None
            numbers = sorted({one.page for one in save.corrections} & {*folder.plan.numbers})
            changed = read_pages(folder.files, numbers)
            pages = await asyncio.to_thread(list, map(wording.shown, changed))
        problems = wording.problems(folder.outcome)
        answer = {"applied": folder.outcome.corrections, "problems": problems, "pages": pages}
        await self.begin(JSON_HEADERS)
        await self.write(as_bytes(answer))

    def _check_room(self, size: int) -> None:
        with self.service.files.database.reading() as db:
            self.service.files.check_room(db, size)


def _upload_in(http: Request) -> Upload:
    password = unquote(http.headers.get("x-document-password", ""))
    return Upload(id=http.path_params["file_id"], password=password)


def _wanted(http: Request) -> Download:
    if not (wanted := menu().get(http.path_params["format"])):
        raise HttpError(f"Choose a format from: {', '.join(menu())}.", 404)
    if not wanted.is_installed:
        raise HttpError("This server lacks that format's extra.", fault="missing_extra")
    return wanted


def _folder_name(filename: str) -> str:
    name = re.sub(r"^\.|[/\\\x00-\x1f]", "_", filename)
    return name.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
