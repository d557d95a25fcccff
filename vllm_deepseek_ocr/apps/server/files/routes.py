"""The routes under `/v1/files`, which follow Mistral's API."""

import asyncio
import re
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from pydantic import Field, field_validator
from starlette.datastructures import UploadFile
from starlette.responses import FileResponse

from vllm_deepseek_ocr.apps.server import bodies
from vllm_deepseek_ocr.apps.server.dependencies import (
    Listing,
    OurService,
    described_body,
    query_of,
    ticket_for,
)
from vllm_deepseek_ocr.apps.server.files.signing import SIGNED_FOLDER, signed_path
from vllm_deepseek_ocr.apps.server.files.store import PURPOSES, FileStore, no_such_file
from vllm_deepseek_ocr.apps.server.protocol import HttpError, StrictModel, too_large, validated

router = APIRouter(tags=["Files"])
_LONGEST_NAME, _LONGEST_TYPE = 1024, 255


class UploadFields(StrictModel):
    purpose: str = Field("ocr", description="ocr or user_data, or batch for a job's requests.")
    expiry: float | None = Field(None, gt=0, le=10**9, description="Hours until it is deleted.")
    visibility: Literal["workspace"] = Field("workspace", description="Every key sees every file.")

    @field_validator("purpose")
    @classmethod
    def _known(cls, purpose: str) -> str:
        if purpose not in PURPOSES:
            raise ValueError(f"Use {' or '.join(PURPOSES)}")
        return purpose


class FileListing(Listing):
    purpose: str | None = None
    sample_type: list[str] = Field([])
    source: list[str] = Field([])
    mimetypes: list[str] = Field([])
    search: str = Field("", description="A part of the name.")
    include_total: bool = True


@router.post(
    "/v1/files", dependencies=query_of(), openapi_extra=described_body(UploadFields, with_file=True)
)
async def upload_file(http: Request, service: OurService) -> dict[str, Any]:
    settings = service.settings
    most = int((megabytes := max(settings.max_file_mb, settings.max_document_mb)) * 2**20)
    refusal = HttpError(f"The file is over {megabytes:g} MB (--max-file-mb).", 413)
    with ticket_for(http, service) as ticket:
        async with bodies.form(http, ticket, most, refusal) as form:
            given = dict(form)
            file = given.pop("file", None)
            if not isinstance(file, UploadFile) or not file.size:
                raise HttpError("file: Attach a file that is not empty.", field="file")
            fields = validated(UploadFields, given)
            if file.size > most:
                raise refusal
            if fields.purpose != "batch" and file.size > settings.max_bytes:
                raise too_large(settings.max_bytes)
            name = (file.filename or "file")[:_LONGEST_NAME].encode(errors="replace").decode()
            kind = (file.content_type or "")[:_LONGEST_TYPE].partition(";")[0].strip().lower()
            stored = await asyncio.to_thread(
                service.files.add, file.file, name, fields.purpose, fields.expiry, kind or None
            )
    return stored.as_json()


@router.get("/v1/files", dependencies=query_of(*FileListing.model_fields))
def list_files(wanted: Annotated[FileListing, Query()], service: OurService) -> dict[str, Any]:
    files = (file.as_json() for file in service.files.newest_first())
    listed = wanted.page_of(
        file
        for file in files
        if wanted.purpose in (None, file["purpose"])
        if not wanted.sample_type or file["sample_type"] in wanted.sample_type
        if not wanted.source or file["source"] in wanted.source
        if not wanted.mimetypes or file["mimetype"] in map(str.lower, wanted.mimetypes)
        if wanted.search.casefold() in file["filename"].casefold()
    )
    return listed if wanted.include_total else listed | {"total": None}


@router.get("/v1/files/{file_id}", dependencies=query_of())
def retrieve_file(file_id: str, service: OurService) -> dict[str, Any]:
    return service.files.get(file_id).as_json()


@router.delete("/v1/files/{file_id}", dependencies=query_of())
def delete_file(file_id: str, service: OurService) -> dict[str, Any]:
    service.files.delete(file_id)
    return {"id": file_id, "object": "file", "deleted": True}


@router.get("/v1/files/{file_id}/content", dependencies=query_of())
def download_file(file_id: str, service: OurService) -> FileResponse:
    return _download(service.files, file_id)


@router.get("/v1/files/{file_id}/url", dependencies=query_of("expiry"))
def sign_url(
    file_id: str,
    http: Request,
    service: OurService,
    expiry: Annotated[float, Query(gt=0, le=168, description="In hours.")] = 24,
) -> dict[str, str]:
    path = signed_path(service.files.database.secret(), service.files.get(file_id).id, expiry)
    return {"url": str(http.base_url).removesuffix("/") + path}


@router.get(SIGNED_FOLDER + "{token}")
def download_signed_file(token: str, service: OurService) -> FileResponse:
    if not (file_id := service.files.signed_in(SIGNED_FOLDER + token)):
        raise HttpError("This URL was not signed by this server.", 401)
    return _download(service.files, file_id)


def _download(files: FileStore, file_id: str) -> FileResponse:
    """Send a file as an attachment. Shown as a page, it could run scripts on our origin."""
    file = files.get(file_id)
    if not (path := files.path(file.id)).exists():
        raise no_such_file(file_id)
    headers = {"x-content-type-options": "nosniff", "cache-control": "private, no-store"}
    kind, name = "application/octet-stream", re.sub(r"[/\\]", "_", file.filename)
    return FileResponse(path, headers=headers, media_type=kind, filename=name)
