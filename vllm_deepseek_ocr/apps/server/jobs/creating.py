"""Making a job. Its lines are listed by workers and on disk, as there may be a million."""

import asyncio
from pathlib import Path
from sqlite3 import Row

from vllm_deepseek_ocr.apps.server.errors import HttpError
from vllm_deepseek_ocr.apps.server.files.store import FileStore
from vllm_deepseek_ocr.apps.server.jobs.lines import list_lines, listed_lines
from vllm_deepseek_ocr.apps.server.jobs.request import JobRequest
from vllm_deepseek_ocr.apps.server.jobs.store import JobStore
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError, WorkerPool

MOST_REQUESTS = 1_000_000


async def create(store: JobStore, workers: WorkerPool, request: JobRequest, inline: Path) -> Row:
    """Store a job. `inline` holds the body's requests, in a folder that is deleted afterwards."""
    file_ids = list(dict.fromkeys(request.input_files or ()))
    file_ids = file_ids or [await asyncio.to_thread(_store_inline, store.files, inline)]
    listing = inline.with_name("listing")
    try:
        total = await _list_requests(store.files, workers, file_ids, listing)
    except WorkerError as error:
        raise HttpError(f"The server could not read the requests: {error}", 503) from None
    if not total:
        raise HttpError("input_files: They hold no request.", field="input_files")
    return await asyncio.to_thread(store.create, request, file_ids, listed_lines(listing))


def _store_inline(files: FileStore, inline: Path) -> str:
    with inline.open("rb") as lines:
        return files.add(lines, "requests.jsonl", "batch", None).id


async def _list_requests(
    files: FileStore, workers: WorkerPool, file_ids: list[str], listing: Path
) -> int:
    total, secret = 0, await asyncio.to_thread(files.database.secret)
    for file_id in file_ids:
        file = await asyncio.to_thread(files.get, file_id)
        if file.sample_type != "batch_request":
            message = f"input_files: {file.filename!r} was not uploaded with purpose batch."
            raise HttpError(message, field="input_files")
        start: int | None = 0
        while start is not None:
            listed = await workers.run(list_lines, files.path(file.id), start, listing, secret)
            if isinstance(listed, HttpError):
                raise listed
            total, start = total + listed.count, listed.next_start
            if total > MOST_REQUESTS:
                raise HttpError(f"A job has at most {MOST_REQUESTS:,} requests. Split it.")
    return total
