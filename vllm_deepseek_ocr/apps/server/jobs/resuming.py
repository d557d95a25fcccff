"""Reading a job's document so that no interruption costs a page that was read."""

import asyncio
import base64
import io
import json
import logging
import uuid
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, replace
from typing import Any

from vllm_deepseek_ocr.apps.server.files.store import FileStore
from vllm_deepseek_ocr.apps.server.jobs.store import WaitingLine
from vllm_deepseek_ocr.apps.server.protocol import HttpError
from vllm_deepseek_ocr.apps.server.service import Service
from vllm_deepseek_ocr.core.schema import Block, PageResult, encoded, from_json, page_to_json
from vllm_deepseek_ocr.reading.engines.engine import ScoredText
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput
from vllm_deepseek_ocr.reading.pipeline.scheduler import Deliver, Job

_IS_WAITING = "SELECT 1 FROM waiting WHERE job = :job AND number = :number"
_OWN_AND_THEN_FREE = """
    SELECT id, page, bytes, job = :job AND number = :number AS is_own FROM pages
    WHERE key = :key AND (is_own OR job IN (SELECT id FROM jobs WHERE completed_at IS NOT NULL))
    ORDER BY is_own DESC
"""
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


@dataclass(frozen=True)
class KeptPages:
    """The pages that were read for one request, which has no answer yet. Its methods block.

    Two requests for the same document never touch each other's pages. Once a job has ended,
    another request with the same key may take its pages over.
    """

    files: FileStore
    line: WaitingLine
    key: str  # A digest of the document and of all else that its pages' readings depend on.

    @property
    def _owner(self) -> dict[str, Any]:
        line = self.line
        file = line.document or line.file
        return {"job": line.job, "number": line.number, "file": file, "key": self.key}

    def claim(self, numbers: Sequence[int]) -> dict[int, str]:
        """Take over those of these pages that are kept, and return their ids by number."""
        wanted = set(numbers)
        found: dict[int, str] = {}
        with self.files.database.writing() as db:
            if not db.execute(_IS_WAITING, self._owner).fetchone():
                return {}
            for page_id, number, size, _ in db.execute(_OWN_AND_THEN_FREE, self._owner):
                if number in wanted and self.files.size_of(page_id) == size:
                    found.setdefault(number, page_id)
            db.executemany(
                "UPDATE pages SET job = :job, number = :number, file = :file WHERE id = :id",
                (self._owner | {"id": page_id} for page_id in found.values()),
            )
        return found

    def save(self, output: PageOutput) -> None:
        """Keep a page, unless its request has stopped waiting and its file may be gone."""
        content, page_id = io.BytesIO(_as_bytes(output)), str(uuid.uuid4())
        try:
            with self.files.database.writing() as db:
                if db.execute(_IS_WAITING, self._owner).fetchone():
                    size = self.files.append(page_id, 0, content)
                    db.execute(
                        "INSERT INTO pages VALUES (:id, :key, :page, :size, :job, :number, :file)",
                        self._owner | {"id": page_id, "page": output.result.number, "size": size},
                    )
        except Exception:
            self.files.path(page_id).unlink(missing_ok=True)
            raise

    def load(self, page_id: str) -> PageOutput:
        record = json.loads(self.files.path(page_id).read_bytes())
        return PageOutput(
            from_json(PageResult, record["page"]),
            {path: base64.b64decode(text) for path, text in record["figures"].items()},
            is_final=True,
            dpi=record["dpi"],
            scores=ScoredText(**record["scores"]),
            scored_blocks=from_json(tuple[Block, ...], record["scored_blocks"]),
        )


def _as_bytes(output: PageOutput) -> bytes:
    figures = {path: base64.b64encode(content).decode() for path, content in output.figures.items()}
    return encoded(
        {
            "page": page_to_json(output.result),
            "figures": figures,
            "dpi": output.dpi,
            "scores": vars(output.scores),
            "scored_blocks": list(map(asdict, output.scored_blocks)),
        }
    )


def _try_to_save(kept: KeptPages, output: PageOutput) -> None:
    """Save a page if the disk allows. Reading goes on either way, as the answer has the page."""
    try:
        kept.save(output)
    except HttpError as error:
        logger.warning("%s A page of job %s is not kept.", error.message, kept.line.job)
