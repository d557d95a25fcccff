"""Answers a request that has files with their Markdown, read as `/v1/ocr` reads them."""

import re
from functools import partial

from starlette.requests import Request
from starlette.types import Message

from vllm_deepseek_ocr.apps.server import bodies
from vllm_deepseek_ocr.apps.server.admission import Ticket
from vllm_deepseek_ocr.apps.server.auth import refuse_strangers
from vllm_deepseek_ocr.apps.server.chat.answers import Answer
from vllm_deepseek_ocr.apps.server.chat.parsing import FileChat, read_chat
from vllm_deepseek_ocr.apps.server.dependencies import check_query
from vllm_deepseek_ocr.apps.server.handler import JSON_HEADERS, Handler, while_connected
from vllm_deepseek_ocr.apps.server.protocol import HttpError, OcrPage, as_bytes, too_large
from vllm_deepseek_ocr.apps.server.service import CheckedRequest, Service
from vllm_deepseek_ocr.core.prompts import TASKS
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput
from vllm_deepseek_ocr.reading.pipeline.scheduler import Deliver, Job

_NOT_WORDS = re.compile(r"<\|grounding\|>|<image>|\W")
_UNUSED_HEADER = b"x-ocr-unused"


class NoFileError(Exception):
    """The request has no file after all, and nothing has been sent."""

    def __init__(self, body: bytes) -> None:
        super().__init__()
        self.body = body


class _TokenLimitError(Exception):
    """The answer has reached the request's limit on tokens."""


class Reply(Handler):
    """Sends the files' Markdown. What was unused is named beside it, as programs store the text."""

    _answer: Answer  # Set once the request has been checked.

    def __init__(self, service: Service, kind: type[Answer]) -> None:
        super().__init__(service)
        self._kind = kind
        self._remarks: list[tuple[bytes, bytes]] = []  # Further headers of the response.

    async def serve(self, http: Request, ticket: Ticket) -> None:
        service, read = self.service, partial(read_chat, self._kind.messages_key)
        chat = await bodies.json_body(http, ticket, service.settings, service.workers, read)
        if isinstance(chat, bytes):
            raise NoFileError(chat)
        check_query(http)
        documents = (one.request.document for one in chat.attachments)
        if any(document and document.file_id for document in documents):
            await refuse_strangers(http)
        await while_connected(http, self._reply(chat))

    def error_event(self, error: HttpError) -> bytes:
        return self._answer.failure(error)

    async def _put(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] += self._remarks
        await super()._put(message)

    async def _reply(self, chat: FileChat) -> None:
        task = self._task_named_by(chat.prompt)
        documents = await self._check(chat, task)
        is_followed = not chat.prompt or documents[0].job.config.task.name == task
        unused = chat.unused if is_followed else ["text", *chat.unused]
        if unused:
            self._remarks.append((_UNUSED_HEADER, ", ".join(unused).encode()))
        self._answer = answer = self._kind(documents[0].summary.model, chat.delivery, unused)
        if chat.delivery.stream:
            async with self.events():
                await self.write(answer.opening())
                await self._read_all(documents)
            return await self.write(answer.closing())
        await self._read_all(documents)
        await self.begin(JSON_HEADERS)
        await self.write(as_bytes(answer.whole()))

    def _task_named_by(self, prompt: str) -> str | None:
        """Return the task whose prompt this is, but for its case, punctuation and tags."""
        own = self.service.pipeline_config().family.prompts
        known = [*own.items(), ("markdown", TASKS["markdown"])]
        words = _NOT_WORDS.sub("", prompt).casefold()
        named = (task for task, text in known if _NOT_WORDS.sub("", text).casefold() == words)
        return next(named, None) if words else None

    async def _check(self, chat: FileChat, task: str | None) -> list[CheckedRequest]:
        """Check every file before any is read. The limits of one document hold for them all."""
        service, documents, size, pages = self.service, [], 0, 0
        for one in chat.attachments:
            request = one.request.model_copy(update={"task": one.request.task or task})
            documents.append(checked := await service.check(request, one.path))
            size += checked.summary.usage_info.doc_size_bytes
            pages += checked.summary.usage_info.pages_processed
            if size > service.settings.max_bytes:
                raise too_large(service.settings.max_bytes)
            service.check_pages(checked.job.source, pages)
        return documents

    async def _read_all(self, documents: list[CheckedRequest]) -> None:
        try:
            for number, checked in enumerate(documents, 1):
                self._check_room()
                if len(documents) > 1:
                    name = _as_code(checked.name or "")
                    await self._add(f"> **File {number} of {len(documents)}.** {name}".rstrip())
                await self.service.read(checked, self._add_page, self._read_pages)
        except* _TokenLimitError:
            self._answer.is_cut = True
            await self._add("> **Note.** The request's limit on tokens left out the other pages.")

    async def _read_pages(self, job: Job, deliver: Deliver) -> None:
        async def count(output: PageOutput) -> None:
            self._answer.prompt_tokens += output.prompt_tokens
            self._answer.output_tokens += output.output_tokens
            await deliver(output)
            if output.result.number != job.numbers[-1]:
                self._check_room()

        await self.service.read_pages(job, count)

    def _check_room(self) -> None:
        if (most := self._answer.delivery.max_tokens) and self._answer.output_tokens >= most:
            raise _TokenLimitError

    async def _add_page(self, page: OcrPage) -> None:
        if page.markdown:
            await self._add(page.markdown)

    async def _add(self, markdown: str) -> None:
        event = self._answer.add(markdown)
        if self._answer.delivery.stream:
            await self.write(event)


def _as_code(name: str) -> str:
    """Return a file's name as a code span on one line, where nothing is markup."""
    line = " ".join(name.replace("`", "'").split())
    return line and f"`{line}`"
