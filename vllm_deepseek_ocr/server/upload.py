"""Receiving a request's body. It goes to disk as it arrives, and no further than the limit."""

import asyncio
import shutil
from collections.abc import AsyncGenerator

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from vllm_deepseek_ocr.pages.workers import WorkerError, WorkerPool
from vllm_deepseek_ocr.server.admission import Ticket
from vllm_deepseek_ocr.server.errors import HttpError, too_large
from vllm_deepseek_ocr.server.request import OcrRequest, checked, read_json_body
from vllm_deepseek_ocr.server.settings import ServerSettings

_JSON_BYTES_A_BYTE = 1.45  # Base64, with escaped slashes and line breaks.
_OTHER_FIELDS_BYTES, _MOST_FORM_FIELDS = 2**18, 32


async def receive(
    http: Request, ticket: Ticket, settings: ServerSettings, workers: WorkerPool
) -> OcrRequest:
    """A file that came in the body is left at the ticket's path."""
    document = ticket.path
    if http.headers.get("content-encoding", "identity").lower() != "identity":
        raise HttpError("A compressed body is not supported. Drop Content-Encoding.", 415)
    if http.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await _form(http, _chunks(http, ticket, settings, growth=1), ticket)
    body = document.with_name("body")
    with body.open("wb") as file:
        async with ticket.uploading():
            async for chunk in _chunks(http, ticket, settings, _JSON_BYTES_A_BYTE):
                await asyncio.to_thread(file.write, chunk)
    try:
        # In a thread, parsing 270 MB would hold the interpreter's lock, and so the whole server.
        request = await workers.run(read_json_body, body, document)
    except WorkerError as error:
        raise HttpError(f"The server could not unpack the body: {error}", 503) from None
    if isinstance(request, HttpError):
        raise request
    await asyncio.to_thread(body.unlink)
    return request


async def _chunks(
    http: Request, ticket: Ticket, settings: ServerSettings, growth: float
) -> AsyncGenerator[bytes]:
    most = settings.max_bytes * growth + _OTHER_FIELDS_BYTES
    if int(http.headers.get("content-length", 0)) > most:
        raise too_large(settings.max_bytes)
    async for chunk in http.stream():
        ticket.count(len(chunk))
        if ticket.received > most:
            raise too_large(settings.max_bytes)
        yield chunk


async def _form(http: Request, chunks: AsyncGenerator[bytes], ticket: Ticket) -> OcrRequest:
    parser = MultiPartParser(
        http.headers,
        chunks,
        max_files=1,
        max_fields=_MOST_FORM_FIELDS,
        max_part_size=_OTHER_FIELDS_BYTES,
    )
    try:
        async with ticket.uploading():
            form = await parser.parse()
    except (MultiPartException, ValueError, LookupError) as error:
        raise HttpError(f"The form cannot be read: {str(error)[:200]}") from None
    try:
        fields: dict[str, object] = dict(form)
        upload = fields.pop("file" if "file" in fields else "document", None)
        if not isinstance(upload, UploadFile):
            raise HttpError("file: Attach a document, as in curl -F file=@a.pdf.", field="file")
        if "pages" in fields:  # Form libraries send a list as the same field over and over.
            fields["pages"] = ",".join(map(str, form.getlist("pages")))
        request = checked(fields)
        with ticket.path.open("wb") as file:
            await asyncio.to_thread(shutil.copyfileobj, upload.file, file)
        return request
    finally:
        await form.close()
