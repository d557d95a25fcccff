"""A response that runs a whole request, from upload to answer, and cleans up however it ends.

sse-starlette does not fit here: it ends a stream before the request's ticket is released, and cuts
streams short, with no last event, as soon as the server is asked to stop.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, BinaryIO

from pydantic import BaseModel
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from vllm_deepseek_ocr.apps.server.admission import Ticket
from vllm_deepseek_ocr.apps.server.dependencies import ticket_for
from vllm_deepseek_ocr.apps.server.protocol import CLIENT_LEFT, HttpError, as_bytes, as_http_error
from vllm_deepseek_ocr.apps.server.service import Service
from vllm_deepseek_ocr.core.errors import first_of
from vllm_deepseek_ocr.reading.rendering.workers import OWNER

_KEEP_ALIVE_SECONDS = 10
_CHUNK_BYTES = 2**20
JSON_HEADERS = {"content-type": "application/json"}
_EVENTS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


class Handler(Response, ABC):
    def __init__(self, service: Service) -> None:
        super().__init__()
        self.service = service
        self._sent: dict[str, str] | None = None  # The headers, once the answer has begun.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        try:
            with suppress(ClientDisconnect):
                await self._answer_or_fail(Request(scope, receive))
            if self._sent is None:
                await Response(status_code=CLIENT_LEFT)(scope, receive, send)
        finally:
            if self.background:  # vLLM lowers its count of requests for /load here.
                await self.background()

    @abstractmethod
    async def serve(self, http: Request, ticket: Ticket) -> None:
        """Send the answer. An exception becomes an error response, or an `error` event."""

    def error_event(self, error: HttpError) -> bytes:
        """Return the last event of a stream that has failed."""
        return _event("error", as_bytes(error.as_json()))

    async def _answer_or_fail(self, http: Request) -> None:
        try:
            with ticket_for(http, self.service) as ticket:
                OWNER.set(ticket)
                await self.serve(http, ticket)
            ending = b""
        except Exception as error:
            failure = as_http_error(first_of(error))
            ending = as_bytes(failure.as_json())
            if self._sent is None:
                await self.begin(JSON_HEADERS | failure.headers, failure.status)
            elif self._sent is _EVENTS:
                ending = self.error_event(failure)
            else:
                raise
        # End the response after the ticket is released, so that the client's next request fits.
        await self.write(ending, more=False)

    @asynccontextmanager
    async def events(self) -> AsyncIterator[None]:
        """Begin a stream of server-sent events, with comments that stop proxies from closing it."""

        async def keep_alive() -> None:
            while True:
                await asyncio.sleep(_KEEP_ALIVE_SECONDS)
                await self.write(b": reading\n\n")

        await self.begin(_EVENTS)
        async with asyncio.TaskGroup() as tasks:
            comments = tasks.create_task(keep_alive())
            yield
            comments.cancel()

    async def send_event(self, name: str, data: BaseModel | dict[str, Any]) -> None:
        await self.write(_event(name, as_bytes(data)))

    async def send_file(self, headers: dict[str, str], file: BinaryIO) -> None:
        await self.begin(headers)
        while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
            await self.write(chunk)

    async def begin(self, headers: dict[str, str], status: int = 200) -> None:
        self._sent = headers
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._put({"type": "http.response.start", "status": status, "headers": pairs})

    async def write(self, body: bytes, more: bool = True) -> None:
        await self._put({"type": "http.response.body", "body": body, "more_body": more})

    async def _put(self, message: Message) -> None:
        try:
            async with asyncio.timeout(self.service.settings.client_timeout):
                await self._send(message)
        except OSError:  # TimeoutError is one too, for a client that has stopped reading.
            raise ClientDisconnect from None


async def while_connected(http: Request, work: Coroutine[Any, Any, None]) -> None:
    """Run `work`, and cancel it if the client hangs up."""

    async def watch() -> None:
        while (await http.receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect

    async with asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(watch())
        tasks.create_task(work).add_done_callback(lambda _: watching.cancel())


def _event(name: str, data: bytes) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), data)
