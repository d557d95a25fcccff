"""Reading a job's document so that no interruption costs a page that was read."""

import asyncio
import logging
from collections import deque
from concurrent.futures import Executor
from dataclasses import dataclass, replace

from vllm_deepseek_ocr.apps.server.jobs.kept_pages import KeptPages
from vllm_deepseek_ocr.apps.server.jobs.store import WaitingLine
from vllm_deepseek_ocr.apps.server.protocol import HttpError
from vllm_deepseek_ocr.apps.server.service import Service
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput
from vllm_deepseek_ocr.reading.pipeline.scheduler import Deliver, Job

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResumingReader:
    """Reads those pages of a request that were not kept before, and keeps them as they come."""

    service: Service
    line: WaitingLine
    thread: Executor  # Jobs are ended on this thread too, so a page is saved before that.

    async def read_pages(self, job: Job, deliver: Deliver) -> None:
        """Deliver all the pages in order, as `Service.read_pages` does."""
        kept = KeptPages(self.service.files, self.line, self.service.reading_key(job))
        run = asyncio.get_running_loop().run_in_executor
        ids = await run(self.thread, kept.claim, job.numbers)
        due = deque(job.numbers)
        saving: dict[int, asyncio.Future[None]] = {}

        def keep(output: PageOutput) -> None:
            if output.is_final and len(job.numbers) > 1:  # A lone page's answer is stored at once.
                saving[output.result.number] = run(self.thread, _try_to_save, kept, output)

        async def deliver_kept() -> None:
            while due and due[0] in ids:
                await deliver(await asyncio.to_thread(kept.load, ids[due.popleft()]))

        async def deliver_read(output: PageOutput) -> None:
            if saved := saving.pop(due.popleft(), None):
                await asyncio.shield(saved)
            await deliver(output)
            await deliver_kept()

        await deliver_kept()
        unread = [number for number in job.numbers if number not in ids]
        await self.service.read_pages(replace(job, numbers=unread, on_read=keep), deliver_read)


def _try_to_save(kept: KeptPages, output: PageOutput) -> None:
    """Save a page if the disk allows. Reading goes on either way, as the answer has the page."""
    try:
        kept.save(output)
    except HttpError as error:
        logger.warning("%s A page of job %s is not kept.", error.message, kept.line.job)
