"""Any OpenAI-compatible server, with patience for one that is busy, restarting or flaky."""

import asyncio
import io
import random
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any

import openai
from PIL import Image

from vllm_deepseek_ocr.engines.engine import Listener, PageRefusedError, Request
from vllm_deepseek_ocr.errors import EngineError

_PAGES_AT_ONCE = 64
# For a page on which the server itself fails. Time that it is busy or away is not counted.
_MOST_FAULTS = 5
_FIRST_PAUSE, _LONGEST_PAUSE, _CONNECT_SECONDS = 0.25, 15, 10
_BUSY, _WRONG_ADDRESS = (429, 503), (401, 403, 404, 405)


class _RequestError(Exception):
    def __init__(self, cause: str, status: int | None = None, retry_after: str = "") -> None:
        super().__init__(cause)
        self.status = status
        self.pause = float(retry_after) if retry_after.isdecimal() else 0


class RemoteEngine:
    def __init__(self, client: openai.AsyncOpenAI, model: str, patience: float) -> None:
        self.model, self.connection_failures = model, 0
        self._client, self._patience = client, patience
        self._clock = asyncio.get_running_loop().time
        self._last_heard = self._last_extended = self._clock()
        self._deadlines: set[asyncio.Timeout] = set()

    def start(self) -> int:
        return _PAGES_AT_ONCE

    async def close(self) -> None:
        await self._client.close()

    async def read(self, request: Request, listener: Listener) -> bool:
        began, faults = self._clock(), 0
        for tries in count():
            answered = asyncio.Event()
            listener.restart()
            try:
                return await self._ask(request, listener.add, answered)
            except _RequestError as error:
                failure = error
            status = failure.status or 0
            if status in _WRONG_ADDRESS:
                raise EngineError(f"The server refuses our requests: {failure}")
            if 400 <= status < 500 and status not in (408, *_BUSY):
                break
            self.connection_failures += 1
            if status in _BUSY or not (answered.is_set() or await self._is_up()):
                if self._clock() - max(began, self._last_heard) > self._patience:
                    raise EngineError(
                        f"No answer from the server in {self._patience:g} s: {failure}"
                    )
            elif (faults := faults + 1) == _MOST_FAULTS:
                break
            pause = min(_FIRST_PAUSE * 2 ** min(tries, 10), _LONGEST_PAUSE)
            pause = max(pause * random.uniform(0.5, 1), min(failure.pause, self._patience))
            await asyncio.sleep(pause)
        if self._last_heard <= began:
            await self._check_it_reads_anything(request, failure)
        raise PageRefusedError(str(failure))

    async def _check_it_reads_anything(self, request: Request, failure: _RequestError) -> None:
        """Otherwise every page of a long run would fail in turn, for one wrong setting."""
        picture = io.BytesIO()
        Image.new("RGB", (256, 256), "white").save(picture, "PNG")
        try:
            await self._ask(replace(request, png=picture.getvalue()), bool, asyncio.Event())
        except _RequestError as error:
            if error.status == failure.status:
                raise EngineError(f"The server reads no page, not even a blank: {error}") from None

    async def _is_up(self) -> bool:
        try:
            await self._client.get("/models", cast_to=object, options={"timeout": _CONNECT_SECONDS})
        except openai.OpenAIError:
            return False
        return True

    async def _ask(
        self, request: Request, add: Callable[[str], bool], answered: asyncio.Event
    ) -> bool:
        deadline = asyncio.timeout(self._patience)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                try:
                    return await self._stream(request, add, answered)
                finally:
                    self._deadlines.remove(deadline)
        except TimeoutError:
            raise _RequestError(f"it was silent for {self._patience:g} s") from None
        except openai.APIStatusError as error:
            retry_after = error.response.headers.get("retry-after", "")
            raise _RequestError(describe(error), error.status_code, retry_after) from None
        except openai.APIError as error:  # The connection broke, or the stream held an error.
            code = error.body.get("code") if isinstance(error.body, dict) else None
            raise _RequestError(describe(error), code if isinstance(code, int) else None) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise _RequestError(f"its answer was garbled ({error!r})") from None

    async def _stream(
        self, request: Request, add: Callable[[str], bool], answered: asyncio.Event
    ) -> bool:
        # Plain dictionaries: the client's typed chunks cost more than all else that a page needs.
        stream = await self._client.post(
            "/chat/completions",
            body=self._body(request),
            cast_to=object,
            stream=True,
            stream_cls=openai.AsyncStream[Any],
        )
        answered.set()
        reason = None
        async with stream:
            async for chunk in stream:
                for choice in chunk.get("choices") or ():
                    reason = choice.get("finish_reason") or reason
                    text = (choice.get("delta") or {}).get("content") or ""
                    if text or reason == "stop":
                        self._hear()
                    if add(text):
                        return False
        if reason in (None, "abort", "error"):
            raise _RequestError("its answer broke off")
        return reason == "stop"

    def _body(self, request: Request) -> dict[str, Any]:
        extras = {"mm_processor_kwargs": request.options, "vllm_xargs": request.extra_args}
        return {
            "model": self.model,
            "messages": request.messages(),
            "temperature": 0,
            "skip_special_tokens": False,
            "stream": True,
            **{name: dict(values) for name, values in extras.items() if values},
        }

    def _hear(self) -> None:
        """A page may queue for long, so it is overdue only when no page is getting tokens."""
        now = self._last_heard = self._clock()
        if now - self._last_extended > self._patience / 20:
            self._last_extended = now
            for deadline in self._deadlines:
                if not deadline.expired():
                    deadline.reschedule(now + self._patience)


def describe(error: Exception) -> str:
    body = getattr(error, "body", None)
    message = body.get("message") if isinstance(body, dict) else None
    status = f"{error.status_code}, " if isinstance(error, openai.APIStatusError) else ""
    is_broken = isinstance(error, openai.APIConnectionError)
    cause = error.__cause__ if is_broken and str(error.__cause__ or "") else error
    return f"{status}{message or cause}"[:400]
