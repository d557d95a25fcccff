"""The upload page and its routes. An uploaded file's results are in a folder like `convert`'s."""

import asyncio
import re
import zipfile
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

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
from vllm_deepseek_ocr.apps.server.upload_page.saves import read_body
from vllm_deepseek_ocr.core.schema import FIGURES, PageResult
from vllm_deepseek_ocr.documents.corrections.ledger import CorrectionsError
from vllm_deepseek_ocr.documents.folder import ResultFolder, open_folder, read_pages
from vllm_deepseek_ocr.documents.formats.catalog import FORMATS, PDF
from vllm_deepseek_ocr.documents.formats.review.page import own_file, policy, review_script
from vllm_deepseek_ocr.documents.formats.writing import Format
from vllm_deepseek_ocr.documents.plan import FolderOutcome, Plan
from vllm_deepseek_ocr.documents.storage.directory import Directory, FolderConflictError
from vllm_deepseek_ocr.documents.storage.manifest import JSON, MARKDOWN
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput
from vllm_deepseek_ocr.reading.pipeline.scheduler import Job
from vllm_deepseek_ocr.reading.rendering.sources import inspect
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

_FILES = {"markdown": MARKDOWN, "json": JSON, "zip": MARKDOWN}
_FILES |= {name: one.file for name, one in FORMATS.items()}
_DOWNLOAD = {
    "content-type": "application/octet-stream",
    "content-disposition": "attachment",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
_COPIES_OF_A_CORRECTION = len(FORMATS) + 3  # The 3: its own file, the sum and the Markdown.
_LONGEST_NAME_BYTES = 200
router = APIRouter(prefix="/ocr", include_in_schema=False)


@router.get("")
def page() -> HTMLResponse:
    html, rules = _page()
    return HTMLResponse(html, headers={"content-security-policy": rules})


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
    template, style, script = (
        resources.files(__package__).joinpath(f"upload.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    script = own_file("changes.js") + Markup(script)
    html = jinja2.Template(template, autoescape=True).render(
        style=own_file("common.css") + Markup(style), script=script, formats=FORMATS.values()
    )
    others = "connect-src 'self'; frame-src blob:; frame-ancestors 'self'"
    return html, f"{policy(script, review_script())}; {others}"


class _DocumentHandler(Handler):
    @asynccontextmanager
    async def opened(self, http: Request, format: Format | None) -> AsyncIterator[ResultFolder]:
        """Open the uploaded file's result folder. Finishing the folder also makes `format`."""
        service, files = self.service, self.service.files
        file = await asyncio.to_thread(files.get, http.path_params["file_id"])
        if format and format.lack:
            raise HttpError(format.lack)
        password = unquote(http.headers.get("x-document-password", "")) or None
        try:
            source = await service.workers.run(inspect, files.path(file.id), password)
        except WorkerError as error:
            raise HttpError(str(error)) from None
        service.check_pages(source, source.page_count)
        config, numbers = service.pipeline_config(), range(1, source.page_count + 1)
        keys = config.options.resume_key(config.engine.model), config.checking_key
        plan = Plan(source, numbers, *keys, config=config, formats=[format] if format else [])
        name = _folder_name(file.filename)
        place = Directory(files.results(file.id)) / name
        try:
            async with open_folder(place, plan, FolderOutcome(name)) as folder:
                yield folder
        except* FolderConflictError:
            raise HttpError("The document is busy, perhaps in another tab.", 409) from None
        finally:
            await asyncio.to_thread(files.note_results, file.id)

    @asynccontextmanager
    async def once_read(self, http: Request, format: Format | None) -> AsyncIterator[ResultFolder]:
        """Open the folder of a document whose pages must all have been read."""
        async with self.opened(http, format) as folder:
            if not await asyncio.to_thread(folder.stored.has_every_page):
                raise HttpError("Some pages have not been read yet. Reload the page.", 409)
            await folder.recheck()
            yield folder


class _ReadingHandler(_DocumentHandler):
    """Streams a document's pages: first those that are stored, and then each as it is read."""

    async def serve(self, http: Request, ticket: Ticket) -> None:
        await while_connected(http, self._stream(http))

    async def _stream(self, http: Request) -> None:
        async with self.opened(http, None) as folder, self.events():
            plan = folder.plan

            async def save(output: PageOutput) -> None:
                await folder.save(output)
                await self._show(folder, [output.result.number])

            begin = {"pages": len(plan.numbers), "sha256": plan.source.sha256}
            await self.send_event("begin", begin)
            unread = await folder.resume()
            await self._show(folder, sorted({*plan.numbers} - {*unread}))
            await self.service.read_pages(Job(plan.config, plan.source, unread), save)
            await folder.finish()
        await self.send_event("done", {"problems": _problems(folder.outcome)})

    async def _show(self, folder: ResultFolder, numbers: Iterable[int]) -> None:
        pages = read_pages(folder.files, numbers)
        while page := await asyncio.to_thread(next, pages, None):
            await self.send_event("page", _shown(page))


class _DownloadHandler(_DocumentHandler):
    """Sends one output file, which is first made or updated if need be."""

    async def serve(self, http: Request, ticket: Ticket) -> None:
        await while_connected(http, self._send_format(http, ticket.path))

    async def _send_format(self, http: Request, spare: Path) -> None:
        if (name := http.path_params["format"]) not in _FILES:
            raise HttpError(f"Choose a format from: {', '.join(_FILES)}.", 404)
        async with self.once_read(http, FORMATS.get(name)) as folder:
            await folder.finish()
            path = folder.files.path / _FILES[name]
            notes = folder.outcome.notes if name == PDF.name else []
            problems = " ".join([*_problems(folder.outcome), *notes])[:1000]
            if not path.exists():
                raise HttpError(problems, 422)
            if name == "zip":
                await asyncio.to_thread(_write_zip, path.parent, path := spare)
        with path.open("rb") as file:
            await self.send_file(_DOWNLOAD | {"x-problems": quote(problems)}, file)


class _CorrectionHandler(_DocumentHandler):
    """Applies a corrections file, and answers with the pages that it names."""

    async def serve(self, http: Request, ticket: Ticket) -> None:
        service = self.service
        received = bodies.json_body(http, ticket, service.settings, service.workers, read_body)
        content, save = await received
        await asyncio.to_thread(self._check_room, _COPIES_OF_A_CORRECTION * len(content))
        async with self.once_read(http, None) as folder:
            try:
                await folder.correct(save, content)
            except CorrectionsError as error:
                raise HttpError(str(error)) from None
            numbers = sorted({one.page for one in save.corrections} & {*folder.plan.numbers})
            changed = read_pages(folder.files, numbers)
            pages = await asyncio.to_thread(list, map(_shown, changed))
        outcome = folder.outcome
        answer = {"applied": outcome.corrections, "problems": _problems(outcome), "pages": pages}
        await self.begin(JSON_HEADERS)
        await self.write(as_bytes(answer))

    def _check_room(self, size: int) -> None:
        with self.service.files.database.reading() as db:
            self.service.files.check_room(db, size)


def _shown(page: PageResult) -> dict[str, Any]:
    fields = ("number", "status", "reason", "markdown", "is_doubtful")
    return {name: getattr(page, name) for name in fields}


def _problems(outcome: FolderOutcome) -> list[str]:
    kinds = {"no longer fit": outcome.unfit, "conflict with somebody else's": outcome.conflicts}
    pages = {words: sorted({one.page for one in own}) for words, own in kinds.items() if own}
    return outcome.problems + [
        f"Corrections on page {', '.join(map(str, own))} {words}. Open the review to see them."
        for words, own in pages.items()
    ]


def _write_zip(folder: Path, to: Path) -> None:
    """Pack the Markdown and the JSON with the figures that they name."""
    with zipfile.ZipFile(to, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in (folder / MARKDOWN, folder / JSON, *sorted(folder.glob(f"{FIGURES}/*.png"))):
            archive.write(path, path.relative_to(folder))


def _folder_name(filename: str) -> str:
    name = re.sub(r"^\.|[/\\\x00-\x1f]", "_", filename)
    return name.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
