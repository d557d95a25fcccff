"""The pages of every request, through the server's one engine."""

import asyncio
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_deepseek_ocr.documents.pages import ReadPage, read_page
from vllm_deepseek_ocr.documents.reading import Method
from vllm_deepseek_ocr.documents.room import Place, Room
from vllm_deepseek_ocr.documents.settings import chosen_pages
from vllm_deepseek_ocr.documents.sources import Source, inspect
from vllm_deepseek_ocr.documents.workers import WorkError, Workers, usual_count
from vllm_deepseek_ocr.engines.client import ClientEngine
from vllm_deepseek_ocr.engines.scores import ScoredText
from vllm_deepseek_ocr.imaging.geometry import family_of
from vllm_deepseek_ocr.imaging.options import Options
from vllm_deepseek_ocr.readers.choice import choose_reader
from vllm_deepseek_ocr.server import metrics
from vllm_deepseek_ocr.server.fetch import Fetcher
from vllm_deepseek_ocr.server.layout import Layout
from vllm_deepseek_ocr.server.refusal import RefusalError, bad_document, too_large
from vllm_deepseek_ocr.server.request import OcrRequest
from vllm_deepseek_ocr.server.response import OcrPage, Summary, Usage
from vllm_deepseek_ocr.server.settings import ServerSettings

# How far a document reads ahead of a slow page or client: so many times the concurrency, in pages.
_AHEAD, _MOST_WAITING_BYTES = 2, 32 * 2**20

_Scored = tuple[ReadPage, Sequence[ScoredText]]


@dataclass(frozen=True)
class Job:
    request: OcrRequest
    method: Method
    source: Source
    numbers: list[int]
    summary: Summary


class Service:
    def __init__(
        self, engine: ClientEngine, names: Sequence[str], settings: ServerSettings
    ) -> None:
        """`names` are those under which the model is served."""
        self.settings, self._engine, self._names = settings, engine, names
        self._config = config = engine.client.model_config
        self._reader = choose_reader(settings.reader, f"{engine.model} {config.model}")
        self._reader.parse("", (1, 1), "markdown")  # Its imports would hold up the first request.
        self.workers = Workers(settings.render_timeout, usual_count() + 1)
        pages = settings.concurrency or engine.start(settings.drafts)
        self._room = Room(pages, self.workers.count + 1)
        self._fetcher = Fetcher(config, settings.max_bytes)
        self._documents = 0

    @asynccontextmanager
    async def admission(self) -> AsyncIterator[Path]:
        """A place for one request, and a temporary name for its document."""
        if self._documents >= (most := self.settings.max_documents):
            message = f"The server is reading {most} documents (--max-documents). Try again soon."
            raise RefusalError(message, 429)
        with tempfile.TemporaryDirectory(prefix="vllm-ocr-") as folder:
            self._documents += 1
            try:
                with metrics.DOCUMENTS.track_inprogress():
                    yield Path(folder, "document")
            finally:
                self._documents -= 1

    async def job(self, request: OcrRequest, path: Path) -> Job:
        """Everything that can be refused is refused here."""
        method, settings = self._method(request), self.settings
        if request.document and request.document.url:
            path = await self._fetcher.fetch(request.document.url, path)
        if (size := path.stat().st_size) > settings.max_bytes:
            raise too_large(settings.max_bytes)
        try:
            source = await self.workers.run(inspect, path, request.password)
        except WorkError as error:
            name = (request.document and request.document.document_name) or "document"
            raise RefusalError(f"{name}: {error}", field="document") from None
        if source.origin:
            raise bad_document("These are embeddings. Send them in a chat, or to convert.")
        if not (numbers := chosen_pages(request.ranges, source.page_count)):
            message = f"pages: The document has only pages 0 to {source.page_count - 1}."
            raise RefusalError(message, field="pages")
        if len(numbers) > (most := settings.max_document_pages):
            raise RefusalError(
                f"This is {len(numbers):,} pages, over the limit of {most:,} "
                "(--max-document-pages). Ask for a part at a time, with pages.",
                field="pages",
            )
        usage = Usage(pages_processed=len(numbers), doc_size_bytes=size)
        return Job(
            request, method, source, numbers, Summary(model=self._names[0], usage_info=usage)
        )

    def _method(self, request: OcrRequest) -> Method:
        name, reader = request.model, self._reader
        if not (name is None or name in self._names or name.startswith("mistral-ocr")):
            served = ", ".join(self._names)
            raise RefusalError(f"model: There is no {name!r}. Use {served}.", 404, "model")
        if request.confidence_scores_granularity and "logprobs" not in self._config.logprobs_mode:
            field = "confidence_scores_granularity"
            raise RefusalError(f"{field}: This server's --logprobs-mode gives logits.", field=field)
        options = {} if request.mode is None else {"mode": request.mode}
        try:
            if options and not reader.has_modes:
                raise ValueError(f"{reader.name} has no modes to choose from.")
            if options:
                Options(family_of(self._config.architectures)).updated(options)
            task = reader.task(request.task, None, None)
        except ValueError as error:
            raise RefusalError(str(error)) from None
        return Method(self._engine, self.workers, reader, task, options, self.settings.drafts)

    async def read(self, job: Job, deliver: Callable[[OcrPage], Awaitable[None]]) -> None:
        """Delivers the pages in order. Cancelling this aborts all that are under way."""
        layout, room = Layout(job.request), self._room
        started: asyncio.Queue[asyncio.Task[_Scored]] = asyncio.Queue(_AHEAD * room.most_pages)
        waiting: dict[int, int] = {}  # The bytes of figures on each page that is not delivered.
        delivered = asyncio.Event()
        # Short of all workers and all places, so that endless pages shut out no other document.
        most_drawing = max(1, min(self.workers.count, room.most_pages) - 1)

        async def read_one(number: int, place: Place) -> _Scored:
            read, answers = await self._page(job, number, place)
            waiting[number] = sum(map(len, read.figures.values()))
            return read, answers

        async def feed() -> None:
            latest: deque[Place] = deque()
            for number in job.numbers:
                if len(latest) == most_drawing:
                    await latest.popleft().is_drawn.wait()
                while sum(waiting.values()) > _MOST_WAITING_BYTES:
                    delivered.clear()
                    await delivered.wait()
                latest.append(place := await room.enter())
                try:
                    task = tasks.create_task(read_one(number, place))
                except RuntimeError:  # The group has just begun to shut down.
                    return place.leave()
                task.add_done_callback(place.leave)
                await started.put(task)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(feed())
            for number in job.numbers:
                scored = await (await started.get())
                await deliver(await asyncio.to_thread(layout.page, *scored))
                del waiting[number]
                delivered.set()

    async def _page(self, job: Job, number: int, place: Place) -> _Scored:
        answers: list[ScoredText] = []
        is_scored = job.request.confidence_scores_granularity is not None
        engine = replace(self._engine, answers=answers if is_scored else None)
        read = await read_page(replace(job.method, engine=engine), job.source, number, place)
        metrics.count(read)
        return read if job.request.include_image_base64 else replace(read, figures={}), answers
