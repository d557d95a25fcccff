"""The routes for files, in Mistral's shapes."""

import asyncio
import re
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field, field_validator
from starlette.datastructures import UploadFile
from starlette.responses import FileResponse

from vllm_deepseek_ocr.server import upload
from vllm_deepseek_ocr.server.errors import HttpError, too_large
from vllm_deepseek_ocr.server.files.signing import SIGNED_FOLDER, file_signed_in, signed_path
from vllm_deepseek_ocr.server.files.store import PURPOSES, FileStore, no_such_file
from vllm_deepseek_ocr.server.request import checked_as
from vllm_deepseek_ocr.server.routing import Listing, OurService, described_body, ticket_for

router = APIRouter(tags=["Files"])
_LONGEST_NAME = 1024


class UploadFields(BaseModel):
    purpose: str = Field("ocr", description="ocr for a document, or batch for a job's requests.")
    expiry: float | None = Field(None, gt=0, le=10**9, description="Hours until it is deleted.")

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
    search: str = Field("", description="A part of the name.")


@router.post("/v1/files", openapi_extra=described_body(UploadFields, with_file=True))
async def upload_file(http: Request, service: OurService) -> dict[str, Any]:
    settings = service.settings
    most = int((megabytes := max(settings.max_file_mb, settings.max_document_mb)) * 2**20)
    refusal = HttpError(f"The file is over {megabytes:g} MB (--max-file-mb).", 413)
    with ticket_for(http, service) as ticket:
        async with upload.form(http, ticket, most, refusal) as form:
            fields, file = checked_as(UploadFields, dict(form)), form.get("file")
            if not isinstance(file, UploadFile) or not file.size:
                raise HttpError("file: Attach a file that is not empty.", field="file")
            if file.size > most:
                raise refusal
            if fields.purpose == "ocr" and file.size > settings.max_bytes:
                raise too_large(settings.max_bytes)
            name = (file.filename or "file")[:_LONGEST_NAME].encode(errors="replace").decode()
            add = service.files.add
            stored = await asyncio.to_thread(add, file.file, name, fields.purpose, fields.expiry)
    return stored.as_json()


@router.get("/v1/files")
def list_files(wanted: Annotated[FileListing, Query()], service: OurService) -> dict[str, Any]:
    files = (file.as_json() for file in service.files.newest_first())
    return wanted.page_of(
        file
        for file in files
        if wanted.purpose in (None, file["purpose"])
        if not wanted.sample_type or file["sample_type"] in wanted.sample_type
        if not wanted.source or file["source"] in wanted.source
        if wanted.search.casefold() in file["filename"].casefold()
    )


@router.get("/v1/files/{file_id}")
def retrieve_file(file_id: str, service: OurService) -> dict[str, Any]:
    return service.files.get(file_id).as_json()


@router.delete("/v1/files/{file_id}")
def delete_file(file_id: str, service: OurService) -> dict[str, Any]:
    service.files.delete(file_id)
    return {"id": file_id, "object": "file", "deleted": True}


@router.get("/v1/files/{file_id}/content")
def download_file(file_id: str, service: OurService) -> FileResponse:
    return _download(service.files, file_id)


@router.get("/v1/files/{file_id}/url")
def sign_url(
    file_id: str,
    http: Request,
    service: OurService,
    expiry: Annotated[float, Query(gt=0, le=168, description="In hours.")] = 24,
) -> dict[str, str]:
    path = signed_path(service.files.database, service.files.get(file_id).id, expiry)
    return {"url": str(http.base_url).removesuffix("/") + path}


@router.get(SIGNED_FOLDER + "{token}")
def download_signed_file(token: str, service: OurService) -> FileResponse:
    if not (file_id := file_signed_in(service.files.database, SIGNED_FOLDER + token)):
        raise HttpError("This URL was not signed by this server.", 401)
    return _download(service.files, file_id)


def _download(files: FileStore, file_id: str) -> FileResponse:
    """Never as a page, which could run a script in this server's name."""
    file = files.get(file_id)
    if not (path := files.path(file.id)).exists():
        raise no_such_file(file_id)
    headers = {"x-content-type-options": "nosniff", "cache-control": "private, no-store"}
    kind, name = "application/octet-stream", re.sub(r"[/\\]", "_", file.filename)
    return FileResponse(path, headers=headers, media_type=kind, filename=name)
