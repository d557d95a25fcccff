"""What a client sends for a job. Worker processes parse it, as it may hold whole documents."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from vllm_deepseek_ocr.apps.server.errors import HttpError, too_large
from vllm_deepseek_ocr.apps.server.request import (
    Name,
    OcrRequest,
    checked,
    checked_as,
    most_json_bytes,
    parsed,
    unpack_document,
)


class JobRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    endpoint: Literal["/v1/ocr"]
    input_files: list[Name] | None = Field(None, max_length=1000, description="JSON Lines files.")
    requests: list[Any] | None = Field(None, description="Or what would be their lines.")
    model: Name | None = None
    agent_id: None = None
    metadata: dict[Name, Name] | None = Field(None, max_length=64)
    timeout_hours: float = Field(24, gt=0, le=10**5)


class _Line(BaseModel):
    custom_id: Name | int | None = None
    url: Literal["/v1/ocr"] | None = None  # OpenAI's files have one.
    body: dict[str, Any]


@dataclass(frozen=True)
class ReadLine:
    custom_id: str | int | None
    request: OcrRequest | HttpError | OSError


def read_job_body(body: Path, lines: Path) -> JobRequest | HttpError:
    """Inline requests are written to `lines`, and left out of what is returned."""
    try:
        request = checked_as(JobRequest, parsed(body.read_bytes(), "Use input_files."))
        if bool(request.requests) == bool(request.input_files):
            raise HttpError("Give either input_files or requests.", field="input_files")
    except HttpError as error:
        return error
    with lines.open("w") as file:
        file.writelines(f"{json.dumps(line)}\n" for line in request.requests or ())
    return request.model_copy(update={"requests": None})


def read_line(path: Path, start: int, document: Path, max_bytes: int) -> ReadLine:
    """A data URL is decoded into `document`."""
    custom_id = None
    try:
        with path.open("rb") as file:
            file.seek(start)
            content = file.readline(most := most_json_bytes(max_bytes))
        if len(content) == most:
            raise too_large(max_bytes)
        fields = parsed(content, advice="Each line must hold one whole request.")
        if isinstance(fields, dict) and isinstance(fields.get("custom_id"), str | int):
            custom_id = fields["custom_id"]
        request = checked(checked_as(_Line, fields).body)
        unpack_document(request, document)
        return ReadLine(custom_id, request)
    except (HttpError, OSError) as error:
        return ReadLine(custom_id, error)
