"""The routes for jobs, in Mistral's shapes."""

import json
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field

from vllm_deepseek_ocr.apps.server import upload
from vllm_deepseek_ocr.apps.server.errors import HttpError
from vllm_deepseek_ocr.apps.server.jobs.creating import create
from vllm_deepseek_ocr.apps.server.jobs.request import JobRequest, read_job_body
from vllm_deepseek_ocr.apps.server.jobs.runner import JobRunner
from vllm_deepseek_ocr.apps.server.jobs.store import Status, as_json
from vllm_deepseek_ocr.apps.server.response import as_bytes
from vllm_deepseek_ocr.apps.server.routing import (
    Listing,
    OurService,
    described_body,
    query_of,
    ticket_for,
)

router = APIRouter(prefix="/v1/batch/jobs", tags=["Jobs"])
_MOST_INLINE_MB = 64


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
        request = await upload.json_body(
            http, ticket, service.settings, service.workers, read_job_body
        )
        service.check_model(request.model)
        job = await create(runner.store, service.workers, request, ticket.path)
    return as_json(job, runner.obstacle)


@router.get("")
def list_jobs(
    wanted: Annotated[JobListing, Query()], http: Request, runner: Runner
) -> dict[str, Any]:
    """Any other parameter must be in a job's metadata, which is how Mistral's client sends it."""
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
    """The answers that it has are kept."""
    return as_json(runner.store.ask_to_cancel(job_id), runner.obstacle)
