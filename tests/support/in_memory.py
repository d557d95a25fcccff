"""An engine, a server and workers that need no process or socket, for scheduling and faults.

Tests script them as they do a `StandIn`: with a function, which may be a coroutine, from a request
to its `Answer`.
"""

import asyncio
import inspect
import json
from dataclasses import dataclass
from functools import cached_property

import httpx2
from PIL import Image

from testkit.pdfs import mark_of
from testkit.stand_in import MODEL, Answer, Seen, honest
from vllm_deepseek_ocr.reading.engines import engine
from vllm_deepseek_ocr.reading.engines.engine import ScoredText
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError


class InlineWorkers:
    def __init__(self, seconds=None, count=None, megabytes=None):
        self.count = count or 2

    async def run(self, function, *args):
        await asyncio.sleep(0)
        try:
            return function(*args)
        except (ValueError, OSError) as error:
            raise WorkerError(str(error)) from error

    def for_whole_document(self, pages):
        return self

    def for_slow_jobs(self):
        return self

    async def close(self):
        pass


class _Scripted:
    def __init__(self):
        self.answer, self.seen = honest, []

    @property
    def marks(self):
        return sorted(seen.mark for seen in self.seen)

    async def _answer_to(self, seen):
        self.seen.append(seen)
        answer = self.answer(seen)
        answer = await answer if inspect.isawaitable(answer) else answer
        return Answer(answer) if isinstance(answer, str) else answer


@dataclass
class SeenRequest:
    request: engine.Request
    was_aborted: bool = False

    @cached_property
    def picture(self):
        return Image.fromarray(self.request.pixels)

    @cached_property
    def mark(self):
        return mark_of(self.picture)

    @property
    def extra_args(self):
        return self.request.all_extra_args(with_draft=True)


class MemoryEngine(_Scripted):
    """A token is a character. Those of the nth request have the logprob -n."""

    model, checkpoint = MODEL, ""

    def __init__(self):
        super().__init__()
        self.stats = engine.EngineStats()

    def start(self, drafts):
        return 8

    async def close(self):
        pass

    async def read(self, request, listener):
        seen, output, logprob = SeenRequest(request), ScoredText(), -1 - len(self.seen)
        try:
            answer = await self._answer_to(seen)
        except asyncio.CancelledError:
            seen.was_aborted = True
            raise
        if answer.status != 200:
            raise engine.PageRefusedError(answer.text)
        text = answer.text
        while True:
            output.add(text, [(token, logprob) for token in text] if request.logprobs else [])
            seen.was_aborted = listener.add(text)
            if seen.was_aborted or answer.end != "loop":
                return engine.Answer(output, not seen.was_aborted and answer.end == "stop")
            text = answer.again


class MemoryServer(_Scripted):
    """The far side of the real HTTP client."""

    url = "http://127.0.0.1/v1"

    def __init__(self):
        super().__init__()
        self.is_up = lambda: True

    def client(self):
        return httpx2.AsyncClient(transport=httpx2.MockTransport(self._handle))

    async def _handle(self, request):
        if not self.is_up():
            raise httpx2.ConnectError("Connection refused")
        if request.method == "GET":
            return httpx2.Response(200, json={"data": [{"id": MODEL}]})
        answer = await self._answer_to(Seen(json.loads(request.content), request.headers))
        if answer.status != 200:
            return httpx2.Response(answer.status, json={"error": {"message": answer.text}})
        return httpx2.Response(200, content=_events(answer))


async def _events(answer):
    def event(**fields):
        return f"data: {json.dumps(fields)}\n\n".encode()

    yield event(choices=[{"delta": {"content": answer.text}}])
    if answer.end == "hang":
        await asyncio.Event().wait()
    if answer.end == "drop":
        raise httpx2.RemoteProtocolError("The peer closed the connection.")
    if answer.end == "error":
        yield event(error={"message": "the engine broke", "code": 500})
    yield event(choices=[{"delta": {}, "finish_reason": answer.end}])
