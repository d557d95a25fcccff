"""Documents through the engine. Pages are drawn ahead, and one file's follow the last's at once."""

import asyncio
from contextlib import closing

from vllm_deepseek_ocr.documents.folder import Folder
from vllm_deepseek_ocr.documents.ledger import Job, Ledger
from vllm_deepseek_ocr.documents.pages import read_page
from vllm_deepseek_ocr.documents.room import Place, Room

_MOST_OPEN_DOCUMENTS = 200  # Each holds a lock file open.


class Pipeline:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._room: Room | None = None

    async def convert(self) -> None:
        jobs: asyncio.Queue[Job | None] = asyncio.Queue()
        places = asyncio.Semaphore(_MOST_OPEN_DOCUMENTS)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._survey(jobs))
            while job := await jobs.get():
                await places.acquire()
                is_fed = asyncio.Event()
                task = tasks.create_task(self._document(job, is_fed))
                task.add_done_callback(lambda _: places.release())
                await is_fed.wait()

    async def _survey(self, jobs: asyncio.Queue[Job | None]) -> None:
        """Runs ahead of the reading, so that the time left is soon known."""
        ledger = self._ledger
        for one, outcome in zip(ledger.inputs, ledger.report.outcomes, strict=True):
            if job := await ledger.survey(one, outcome):
                jobs.put_nowait(job)
        jobs.put_nowait(None)

    async def _document(self, job: Job, is_fed: asyncio.Event) -> None:
        ledger = self._ledger
        try:
            with ledger.reporting_faults(job), closing(ledger.open(job)) as folder:
                async with asyncio.TaskGroup() as tasks:
                    for number in await ledger.unread(job, folder):
                        self._room = self._room or await self._start_engine()
                        place = await self._room.enter()
                        task = tasks.create_task(self._page(job, folder, number, place))
                        task.add_done_callback(place.leave)
                    is_fed.set()
                await ledger.finish(job, folder)
        finally:
            is_fed.set()

    async def _start_engine(self) -> Room:
        """A run with nothing left to read never gets here."""
        ledger, method = self._ledger, self._ledger.method
        pages = method.engine.start(method.wants_drafts)
        ledger.progress.start()
        return Room(ledger.settings.concurrency or pages, method.workers.count + 1)

    async def _page(self, job: Job, folder: Folder, number: int, place: Place) -> None:
        read = await read_page(self._ledger.method, job.source, number, place)
        await self._ledger.save(job, folder, read)
