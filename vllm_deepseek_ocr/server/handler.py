"""One request from its first byte to its last, so that whatever ends it also cleans up."""

import asyncio
import tempfile
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from vllm_deepseek_ocr.errors import first_of
from vllm_deepseek_ocr.pages.turns import OWNER
from vllm_deepseek_ocr.server import upload
from vllm_deepseek_ocr.server.errors import CLIENT_LEFT, as_http_error
from vllm_deepseek_ocr.server.request import OcrRequest
from vllm_deepseek_ocr.server.response import as_bytes
from vllm_deepseek_ocr.server.service import CheckedRequest, Service

_KEEP_ALIVE_SECONDS = 10
_CHUNK_BYTES = 2**20
_JSON = {"content-type": "application/json"}
_EVENTS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


class OcrHandler(Response):
    def __init__(self, service: Service) -> None:
        super().__init__()
        self._service = service
        self._sent: dict[str, str] | None = None  # The headers, once the answer has begun.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        try:
            with suppress(ClientDisconnect):
                await self._answer_or_fail(Request(scope, receive))
            if self._sent is None:
                await Response(status_code=CLIENT_LEFT)(scope, receive, send)
        finally:
            if self.background:  # vLLM's count for /load.
                await self.background()

    async def _answer_or_fail(self, http: Request) -> None:
        service = self._service
        try:
            with service.admission.ticket(http.client.host if http.client else "") as ticket:
                OWNER.set(ticket)
                request = await upload.receive(http, ticket, service.settings, service.workers)
                await _while_connected(http, self._answer(request, ticket.path))
            ending = b""
        except Exception as error:
            failure = as_http_error(first_of(error))
            ending = as_bytes(failure.as_json())
            if self._sent is None:
                await self._begin(_JSON | failure.headers, failure.status)
            elif self._sent is _EVENTS:
                ending = _event("error", ending)
            else:
                raise
        # Only now, so that a client that has its answer is admitted again at once.
        await self._write(ending, more=False)

    async def _answer(self, request: OcrRequest, path: Path) -> None:
        checked = await self._service.check(request, path)
        await (self._as_events(checked) if request.stream else self._as_json(checked, path.parent))

    async def _as_events(self, checked: CheckedRequest) -> None:
        async def keep_alive() -> None:
            while True:
                await asyncio.sleep(_KEEP_ALIVE_SECONDS)
                await self._write(b": reading\n\n")

        await self._begin(_EVENTS)
        async with asyncio.TaskGroup() as tasks:
            comments = tasks.create_task(keep_alive())
            await self._service.read(
                checked, lambda page: self._write(_event("page", as_bytes(page)))
            )
            comments.cancel()
        await self._write(_event("done", as_bytes(checked.summary)))

    async def _as_json(self, checked: CheckedRequest, folder: Path) -> None:
        """Collected on disk, since a long document's figures can take gigabytes."""
        with tempfile.TemporaryFile(dir=folder) as file:
            await self._service.write_json(checked, file)
            file.seek(0)
            await self._begin(_JSON)
            while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                await self._write(chunk)

    async def _begin(self, headers: dict[str, str], status: int = 200) -> None:
        self._sent = headers
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._put({"type": "http.response.start", "status": status, "headers": pairs})

    async def _write(self, body: bytes, more: bool = True) -> None:
        await self._put({"type": "http.response.body", "body": body, "more_body": more})

    async def _put(self, message: Message) -> None:
        try:
            async with asyncio.timeout(self._service.settings.client_timeout):
                await self._send(message)
        except OSError:  # Which includes the timeout, for a client that has stopped reading.
            raise ClientDisconnect from None


async def _while_connected(http: Request, work: Coroutine[Any, Any, None]) -> None:
    async def watch() -> None:
        while (await http.receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect

    async with asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(watch())
        tasks.create_task(work).add_done_callback(lambda _: watching.cancel())


def _event(name: str, data: bytes) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), data)
