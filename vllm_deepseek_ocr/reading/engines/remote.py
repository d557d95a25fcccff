"""Reading through any OpenAI-compatible server, even one that is busy, restarting or flaky."""

import asyncio
import logging
import math
import os
import random
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count, dropwhile
from typing import Any
from urllib.parse import urlsplit

import openai

from vllm_deepseek_ocr.core.errors import EngineError
from vllm_deepseek_ocr.reading.engines.engine import (
    Answer,
    EngineStats,
    Listener,
    PageRefusedError,
    Request,
    ScoredText,
)
from vllm_deepseek_ocr.reading.families.catalog import DEFAULT_MODEL

logger = logging.getLogger(__name__)
_PAGES_AT_ONCE = 64  # A server does not tell how many fill its batch.
_MOST_FAULTS = 5  # How often the server may fail on one page. Being busy or away does not count.
_FIRST_PAUSE, _LONGEST_PAUSE, _SECONDS_BETWEEN_NOTICES = 0.25, 15, 60
_FIRST_CONTACT_SECONDS, _CONNECT_SECONDS = 5, 10
_EXTENSIONS_PER_TIMEOUT = 20  # Moving a deadline at every token would be slow.
_BUSY, _WRONG_ADDRESS = (408, 429, 502, 503, 504), (401, 403, 404, 405)  # HTTP statuses.
_CUT_OFF = ("length", "repetition", "content_filter")
_READS_NOTHING = "The server reads no page, not even a blank: {}"
_URL_HINT = "The URL should look like http://host:8000/v1."


class _Deadlines:
    """Times out silent requests, but not those that wait in the server's queue behind live ones."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        # In the order of the requests: when each was last extended by a token of its own.
        self._extended: dict[asyncio.Timeout, float | None] = {}

    @asynccontextmanager
    async def watch(self) -> AsyncIterator[Callable[[], None]]:
        """Time one request, and yield a function to call at each token. Raises TimeoutError."""
        async with asyncio.timeout(self._seconds) as timeout:
            self._extended[timeout] = None
            try:
                yield lambda: self._extend(timeout)
            finally:
                del self._extended[timeout]

    def _extend(self, own: asyncio.Timeout) -> None:
        now, last = asyncio.get_running_loop().time(), self._extended[own]
        if last is not None and now - last < self._seconds / _EXTENSIONS_PER_TIMEOUT:
            return
        self._extended[own] = now
        for other in dropwhile(lambda one: one is not own, self._extended):
            if (other is own or self._extended[other] is None) and not other.expired():
                other.reschedule(now + self._seconds)


class _RequestError(Exception):
    def __init__(self, cause: str, status: int | None = None, retry_after: str = "") -> None:
        super().__init__(cause)
        self.status = status
        self.pause = float(retry_after) if retry_after.isdecimal() else 0


class RemoteEngine:
    def __init__(
        self, client: openai.AsyncOpenAI, model: str, checkpoint: str, timeout: float
    ) -> None:
        self.model, self.checkpoint, self.stats = model, checkpoint, EngineStats()
        self._takes_drafts = True
        self._client, self._timeout = client, timeout
        self._clock = asyncio.get_running_loop().time
        self._last_heard = self._last_notice = -math.inf
        self._deadlines = _Deadlines(timeout)

    def start(self, drafts: bool) -> int:
        return _PAGES_AT_ONCE

    async def close(self) -> None:
        await self._client.close()

    async def read(self, request: Request, listener: Listener) -> Answer:
        """Retry until the page is read, or a blank picture shows if page or server is at fault."""
        faults, failing_since = 0, math.inf
        # vLLM ignores a draft that it has no use for, but another server may refuse it.
        with_draft = had_draft = self._takes_drafts and bool(request.draft)
        messages = await asyncio.to_thread(request.messages, as_json=True)
        for tries in count():
            listener.restart()
            try:
                answer = await self._ask(self._body(request, messages, with_draft), listener.add)
                if had_draft and self._takes_drafts and not with_draft:
                    self._takes_drafts = False
                    logger.warning("The server refused a page's text as a draft. It gets no more.")
                return answer
            except _RequestError as error:
                failure = error
            status, has_worked = failure.status or 0, self._last_heard > -math.inf
            if status in _WRONG_ADDRESS:
                raise EngineError(f"The server refuses our requests: {failure}")
            if 400 <= status < 500 and status not in _BUSY:
                if with_draft:
                    with_draft = False
                    continue
                if has_worked or await self._reads_a_blank(request):
                    break
                raise EngineError(_READS_NOTHING.format(failure))

            self._note_failure(failure)
            failing_since = min(failing_since, self._clock())
            await asyncio.sleep(max(_pause(tries), min(failure.pause, self._timeout)))
            is_overdue = self._clock() - max(failing_since, self._last_heard) > self._timeout
            if status not in _BUSY:
                faults += 1
                await self._wait_until_up(failure)
            if faults < _MOST_FAULTS and not is_overdue:
                continue
            if await self._reads_a_blank(request):
                if faults >= _MOST_FAULTS or status in _BUSY:
                    break
            elif is_overdue or not has_worked:
                raise EngineError(_READS_NOTHING.format(failure))
            else:
                faults = 0
        raise PageRefusedError(str(failure))

    def _note_failure(self, failure: _RequestError) -> None:
        self.stats.connection_failures += 1
        if self._clock() - self._last_notice > _SECONDS_BETWEEN_NOTICES:
            self._last_notice = self._clock()
            logger.warning("A request to the server failed (%s). Trying again.", failure)

    async def _reads_a_blank(self, request: Request) -> bool:
        blank = request.for_a_blank()
        try:
            await self._ask(self._body(blank, blank.messages(as_json=True), with_draft=False), bool)
        except _RequestError:
            return False
        return True

    async def _wait_until_up(self, failure: _RequestError) -> None:
        began = self._clock()
        for tries in count():
            with suppress(openai.OpenAIError):
                await self._client.get(
                    "/models", cast_to=object, options={"timeout": _CONNECT_SECONDS}
                )
                return
            if self._clock() - max(began, self._last_heard) > self._timeout:
                raise EngineError(f"No answer from the server in {self._timeout:g} s: {failure}")
            logger.debug("The server is still away.")
            await asyncio.sleep(_pause(tries))

    async def _ask(self, body: dict[str, Any], add: Callable[[str], bool]) -> Answer:
        try:
            async with self._deadlines.watch() as extend:
                return await self._stream(body, add, extend)
        except TimeoutError:
            raise _RequestError(f"it was silent for {self._timeout:g} s") from None
        except openai.APIStatusError as error:
            retry_after = error.response.headers.get("retry-after", "")
            raise _RequestError(describe(error), error.status_code, retry_after) from None
        except openai.APIError as error:  # The connection broke, or the stream held an error.
            code = error.body.get("code") if isinstance(error.body, dict) else None
            raise _RequestError(describe(error), code if isinstance(code, int) else None) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise _RequestError(f"its answer was garbled: {describe(error)}") from None

    async def _stream(
        self, body: dict[str, Any], add: Callable[[str], bool], extend: Callable[[], None]
    ) -> Answer:
        # Plain dictionaries: the client's typed chunks would cost more than the rest of a page.
        stream = await self._client.post(
            "/chat/completions",
            body=body,
            cast_to=object,
            stream=True,
            stream_cls=openai.AsyncStream[Any],
        )
        reason, answer = None, ScoredText()
        async with stream:
            async for chunk in stream:
                if metrics := chunk.get("metrics"):
                    with suppress(LookupError, TypeError):  # Other servers have other metrics.
                        tokens = chunk["usage"]["completion_tokens"]
                        self.stats.add_drafted(tokens, metrics["speculative_decoding"])
                for choice in chunk.get("choices") or ():
                    reason = choice.get("finish_reason") or reason
                    text = (choice.get("delta") or {}).get("content") or ""
                    if text or reason == "stop":
                        self._last_heard = self._clock()
                        extend()
                    scored = (choice.get("logprobs") or {}).get("content") or ()
                    answer.add(text, ((one["token"], one["logprob"]) for one in scored))
                    if add(text):
                        return Answer(answer, is_whole=False)
        if reason in (None, "abort", "error"):
            raise _RequestError("its answer broke off")
        return Answer(answer, is_whole=reason not in _CUT_OFF)

    def _body(self, request: Request, messages: list[Any], with_draft: bool) -> dict[str, Any]:
        optional = {
            "logprobs": request.logprobs,
            "stop_token_ids": list(request.end_tokens),
            "mm_processor_kwargs": dict(request.options),
            "vllm_xargs": request.all_extra_args(with_draft),
            "chat_template_kwargs": dict(request.template_options),
            "stream_options": with_draft and {"include_usage": True},
        }
        body = {"model": self.model, "messages": messages, "stream": True}
        body |= {"temperature": 0, "skip_special_tokens": False}
        return body | {name: value for name, value in optional.items() if value}


def _pause(tries: int) -> float:
    return min(_FIRST_PAUSE * 2 ** min(tries, 10), _LONGEST_PAUSE) * random.uniform(0.5, 1)


def describe(error: Exception) -> str:
    body = getattr(error, "body", None)
    message = body.get("message") if isinstance(body, dict) else None
    status = f"{error.status_code}, " if isinstance(error, openai.APIStatusError) else ""
    is_broken = isinstance(error, openai.APIConnectionError)
    cause = error.__cause__ if is_broken and str(error.__cause__ or "") else error
    return f"{status}{message or cause}"[:400]


def open_client(url: str, api_key: str | None, retries: int = 0) -> openai.AsyncOpenAI:
    # Always give a key, or the client would send OPENAI_API_KEY to anyone's server.
    key = (api_key or "").strip() or "none"
    if not (key.isascii() and key.isprintable()):
        raise EngineError("The API key has characters that no HTTP header can hold.")
    try:
        urlsplit(url)
        limits = openai.Timeout(None, connect=_FIRST_CONTACT_SECONDS)
        client = openai.AsyncOpenAI(base_url=url, api_key=key, timeout=limits, max_retries=retries)
    except Exception as error:  # The HTTP client has its own class for a malformed URL.
        raise EngineError(f"The server's URL is not valid ({error}). {_URL_HINT}") from None
    # Nor may it send what OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS hold.
    client.organization = client.project = None
    client._custom_headers = {}  # No argument turns these off.
    return client


async def connect(url: str, api_key: str | None, model: str | None, timeout: float) -> RemoteEngine:
    client, address = open_client(url, api_key or os.environ.get("VLLM_API_KEY")), urlsplit(url)
    shown = address._replace(netloc=address.netloc.rpartition("@")[2], query="").geturl()
    try:
        served = await _served_models(client, shown)
        model = _choose_model(model, list(served), shown)
    except BaseException:
        await client.close()
        raise
    return RemoteEngine(client, model, served.get(model, ""), timeout)


async def _served_models(client: openai.AsyncOpenAI, url: str) -> dict[str, str]:
    try:
        patient = client.with_options(timeout=_FIRST_CONTACT_SECONDS, max_retries=2)
        listing: Any = await patient.get("/models", cast_to=object)
        named = (entry for entry in listing["data"] if isinstance(entry.get("id"), str))
        return {entry["id"]: str(entry.get("root") or "") for entry in named if entry["id"]}
    except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
        raise EngineError(
            f"{url} refused the API key ({describe(error)}). Set --api-key or VLLM_API_KEY."
        ) from None
    except Exception as error:
        raise EngineError(
            f"Cannot list the models at {url} ({describe(error)}). {_URL_HINT}"
        ) from None


def _choose_model(model: str | None, served: list[str], url: str) -> str:
    if model is None and len(served) == 1:
        return served[0]
    if not served:
        if model is None:
            raise EngineError(f"{url} does not name its model. Give the name with --model.")
        return model
    if (model := model or DEFAULT_MODEL) not in served:
        raise EngineError(f"{url} has no model {model}. It has: {', '.join(served)}.")
    return model
