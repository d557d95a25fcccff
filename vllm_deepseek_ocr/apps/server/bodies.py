"""Receives the body of a request, writing it to disk as it arrives, up to a size limit."""

import asyncio
import shutil
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from vllm_deepseek_ocr.apps.server.admission import Ticket
from vllm_deepseek_ocr.apps.server.protocol import (
    OTHER_FIELDS_BYTES,
    HttpError,
    OcrRequest,
    most_json_bytes,
    read_json_body,
    too_large,
    validated,
)
from vllm_deepseek_ocr.apps.server.settings import ServerSettings
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError, WorkerPool

T = TypeVar("T")
_MOST_FORM_FIELDS = 32


async def receive(
    http: Request, ticket: Ticket, settings: ServerSettings, workers: WorkerPool
) -> OcrRequest:
    """Receive a request to /v1/ocr, as JSON or a form. An inline document goes to `ticket.path`."""
    if not _is_form(http):
        return await json_body(http, ticket, settings, workers, read_json_body)
    async with form(http, ticket, settings.max_bytes, too_large(settings.max_bytes)) as given:
        fields: dict[str, object] = dict(given)
        upload = fields.pop("file" if "file" in fields else "document", None)
        if not isinstance(upload, UploadFile):
            raise HttpError("file: Attach a document, as in curl -F file=@a.pdf.", field="file")
        if "pages" in fields:  # Form libraries send a list by repeating its field.
            fields["pages"] = ",".join(map(str, given.getlist("pages")))
        request = validated(OcrRequest, fields)
        with ticket.path.open("wb") as file:
            await asyncio.to_thread(shutil.copyfileobj, upload.file, file)
        return request


async def json_body(
    http: Request,
    ticket: Ticket,
    settings: ServerSettings,
    workers: WorkerPool,
    read: Callable[[Path, Path], T | HttpError],
) -> T:
    """Receive a JSON body, and have a worker process parse it with `read(body, ticket.path)`."""
    body, most = ticket.path.with_name("body"), most_json_bytes(settings.max_bytes)
    with body.open("wb") as file:
        async with ticket.uploading():
            async for chunk in _chunks(http, ticket, most, too_large(settings.max_bytes)):
                await asyncio.to_thread(file.write, chunk)
    try:
        # Parsing 270 MB in a thread would hold the GIL, and stall the whole server.
        request = await workers.run(read, body, ticket.path)
    except WorkerError as error:
        raise HttpError(f"The server could not unpack the body: {error}", 503) from None
    if isinstance(request, HttpError):
        raise request
    await asyncio.to_thread(body.unlink)
    return request


@asynccontextmanager
async def form(
    http: Request, ticket: Ticket, file_bytes: int, if_larger: HttpError
) -> AsyncIterator[FormData]:
    if not _is_form(http):
        raise HttpError("The body must be a form, as in curl -F file=@a.pdf.", field="file")
    parser = MultiPartParser(
        http.headers,
        _chunks(http, ticket, file_bytes + OTHER_FIELDS_BYTES, if_larger),
        max_files=1,
        max_fields=_MOST_FORM_FIELDS,
        max_part_size=OTHER_FIELDS_BYTES,
    )
    try:
        async with ticket.uploading():
            fields = await parser.parse()
    except (MultiPartException, ValueError, LookupError) as error:
        raise HttpError(f"The form cannot be read: {str(error)[:200]}") from None
    try:
        yield fields
    finally:
        await fields.close()


def _is_form(http: Request) -> bool:
    return http.headers.get("content-type", "").lower().startswith("multipart/form-data")


async def _chunks(
    http: Request, ticket: Ticket, most: int, if_larger: HttpError
) -> AsyncGenerator[bytes]:
    if http.headers.get("content-encoding", "identity").lower() != "identity":
        raise HttpError("A compressed body is not supported. Drop Content-Encoding.", 415)
    if int(http.headers.get("content-length", 0)) > most:
        raise if_larger
    async for chunk in http.stream():
        ticket.count(len(chunk))
        if ticket.received > most:
            raise if_larger
        yield chunk
