"""The routes under `/v1/batch/jobs`, which follow Mistral's API."""

import asyncio
import json
from datetime import datetime
from pathlib import Path
from sqlite3 import Row
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field

from vllm_deepseek_ocr.apps.server import bodies
from vllm_deepseek_ocr.apps.server.dependencies import (
    Listing,
    OurService,
    described_body,
    query_of,
    ticket_for,
)
from vllm_deepseek_ocr.apps.server.files.store import FileStore
from vllm_deepseek_ocr.apps.server.jobs.lines import (
    JobRequest,
    list_lines,
    listed_lines,
    read_job_body,
)
from vllm_deepseek_ocr.apps.server.jobs.runner import JobRunner
from vllm_deepseek_ocr.apps.server.jobs.store import JobStore, Status, as_json
from vllm_deepseek_ocr.apps.server.protocol import HttpError, as_bytes
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError, WorkerPool

MOST_REQUESTS = 1_000_000
router = APIRouter(prefix="/v1/batch/jobs", tags=["Jobs"])
_MOST_INLINE_MB = 64


async def _create(store: JobStore, workers: WorkerPool, request: JobRequest, inline: Path) -> Row:
    """Store a job. `inline` holds the body's own requests, and is in a temporary folder."""
    file_ids = list(dict.fromkeys(request.input_files or ()))
    file_ids = file_ids or [await asyncio.to_thread(_store_inline, store.files, inline)]
    listing = inline.with_name("listing")  # On disk, since a job may have a million requests.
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


async def _runner_of(http: Request, _: OurService) -> JobRunner:
    return http.app.state.ocr_jobs


Runner = Annotated[JobRunner, Depends(_runner_of)]


class JobListing(Listing):
    status: list[Status] = Field([])
    model: str | None = None
    created_after: datetime | None = None
    order_by: Literal["created", "-created"] = "-created"
    agent_id: str | None = Field(None, description="Refused, as there are no agents.")
    created_by_me: bool = Field(False, description="Refused if true, as jobs have no owners.")


@router.post("", dependencies=query_of(), openapi_extra=described_body(JobRequest))
async def create_job(http: Request, service: OurService, runner: Runner) -> dict[str, Any]:
    with ticket_for(http, service) as ticket:
        request = await bodies.json_body(
            http, ticket, service.settings, service.workers, read_job_body
        )
        service.check_model(request.model)
        job = await _create(runner.store, service.workers, request, ticket.path)
    return as_json(job, runner.obstacle)


@router.get("")
def list_jobs(
    wanted: Annotated[JobListing, Query()], http: Request, runner: Runner
) -> dict[str, Any]:
    """Lists jobs. Any other parameter filters by metadata, as Mistral's client expects."""
    for name in ("agent_id", "created_by_me"):
        if getattr(wanted, name):
            raise HttpError(f"{name}: This parameter is not supported.", field=name)
    metadata = {
        one for one in http.query_params.multi_items() if one[0] not in JobListing.model_fields
    }
    jobs = [as_json(job, runner.obstacle) for job in runner.store.oldest_first()]
    return wanted.page_of(
        job
        for job in (jobs if wanted.order_by == "created" else reversed(jobs))
        if not wanted.status or job["status"] in wanted.status
        if wanted.model in (None, job["model"])
        if not wanted.created_after or job["created_at"] >= int(wanted.created_after.timestamp())
        if metadata <= (job["metadata"] or {}).items()
    )


@router.get("/{job_id}", dependencies=query_of("inline"))
def get_job(job_id: str, runner: Runner, inline: bool = False) -> Response:
    """With `inline`, a job that has ended has the lines of both its files in `outputs`."""
    job = as_json(runner.store.get(job_id), runner.obstacle)
    if inline and job["completed_at"]:
        store = runner.store.files
        files = [store.get(id) for id in (job["output_file"], job["error_file"]) if id]
        if sum(file.bytes for file in files) > _MOST_INLINE_MB * 2**20:
            message = f"inline: The answers are over {_MOST_INLINE_MB} MB. Download output_file."
            raise HttpError(message, field="inline")
        lines = (line for file in files for line in store.path(file.id).read_bytes().splitlines())
        job["outputs"] = list(map(json.loads, lines))
    return Response(as_bytes(job), media_type="application/json")


@router.delete("/{job_id}", dependencies=query_of())
def delete_job(job_id: str, runner: Runner) -> dict[str, Any]:
    """Deletes a job that has ended. Its files stay until they are deleted or expire."""
    runner.store.delete(job_id)
    return {"id": job_id, "object": "batch", "deleted": True}


@router.post("/{job_id}/cancel", dependencies=query_of())
def cancel_job(job_id: str, runner: Runner) -> dict[str, Any]:
    """Cancels a job. The answers that it already has are kept."""
    return as_json(runner.store.ask_to_cancel(job_id), runner.obstacle)
