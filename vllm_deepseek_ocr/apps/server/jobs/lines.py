"""Parses a job's body and the lines of its JSON Lines files, each of which is one request.

A line may hold a whole document, so worker processes do this, and it must not import vLLM.
"""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal

from pydantic import BaseModel, Field

from vllm_deepseek_ocr.apps.server.files.signing import FILE_ID, file_signed_in
from vllm_deepseek_ocr.apps.server.protocol import (
    DocumentField,
    HttpError,
    Name,
    OcrRequest,
    StrictModel,
    most_json_bytes,
    parse_json,
    too_large,
    unpack_document,
    validated,
)

# Lines are read in parts of this size. A longer line must have its document inline.
_PART_BYTES = 2**20
# The most that one call of `list_lines` reads, so that it ends well within --render-timeout.
_LINES_A_CALL, _BYTES_A_CALL = 10_000, 16 * 2**20
_BLANK = b"\xef\xbb\xbf \t\r\n"  # White space and a byte order mark, which `json` skips.


class JobRequest(StrictModel):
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
class ParsedLine:
    custom_id: str | int | None
    request: OcrRequest | HttpError | OSError


def read_job_body(body: Path, lines: Path) -> JobRequest | HttpError:
    """Parse the body that creates a job, and move its inline requests to the file `lines`."""
    try:
        request = validated(JobRequest, parse_json(body.read_bytes(), "Use input_files."))
        if bool(request.requests) == bool(request.input_files):
            raise HttpError("Give either input_files or requests.", field="input_files")
    except HttpError as error:
        return error
    with lines.open("w") as file:
        file.writelines(f"{json.dumps(line)}\n" for line in request.requests or ())
    return request.model_copy(update={"requests": None})


def read_line(path: Path, start: int, document: Path, max_bytes: int) -> ParsedLine:
    """Parse the line at byte `start`, and move an inline document to the file `document`."""
    custom_id = None
    try:
        with path.open("rb") as file:
            file.seek(start)
            content = file.readline(most := most_json_bytes(max_bytes))
        if len(content) == most:
            raise too_large(max_bytes)
        fields = parse_json(content, advice="Each line must hold one whole request.")
        if isinstance(fields, dict) and isinstance(fields.get("custom_id"), str | int):
            custom_id = fields["custom_id"]
        request = validated(OcrRequest, validated(_Line, fields).body)
        unpack_document(request, document)
        return ParsedLine(custom_id, request)
    except (HttpError, OSError) as error:
        return ParsedLine(custom_id, error)


@dataclass(frozen=True)
class Listed:
    count: int
    next_start: int | None  # None at the end of the file.


def list_lines(path: Path, start: int, listing: Path, secret: bytes) -> Listed | HttpError:
    """Append a row to `listing` for each of the next requests in a file, from byte `start` on."""
    count, now = 0, time.time()
    with path.open("rb") as file, listing.open("a") as rows:
        if b"\0" in file.read(4):
            return HttpError("input_files: Save the file as UTF-8.", field="input_files")
        file.seek(start)
        for _ in range(_LINES_A_CALL):
            if (position := file.tell()) - start > _BYTES_A_CALL:
                break
            if not (head := file.readline(_PART_BYTES)):
                return Listed(count, None)
            if _finish_line(file, head):
                rows.write(f"{path.name},{position},{_document_in(head, secret, now) or ''}\n")
                count += 1
        return Listed(count, file.tell())


def listed_lines(listing: Path) -> Iterator[tuple[str, int, str]]:
    """Yield each request's file id, its offset there, and the id of its stored document, if any."""
    with listing.open() as rows:
        for row in rows:
            file_id, start, document = row.rstrip().split(",")
            yield file_id, int(start), document


def document_at(file: BinaryIO, start: int, secret: bytes, when: float) -> str | None:
    """Return the file id in the line at `start`, given directly or as a URL valid at `when`."""
    file.seek(start)
    return _document_in(file.readline(_PART_BYTES), secret, when)


def _document_in(head: bytes, secret: bytes, when: float) -> str | None:
    if len(head) == _PART_BYTES:
        return None
    try:
        document = validated(DocumentField, parse_json(head)["body"]["document"])
        file_id = document.file_id or file_signed_in(secret, document.url, when)
    except (HttpError, LookupError, TypeError):  # The request is refused when its turn comes.
        return None
    return file_id if file_id and re.fullmatch(FILE_ID, file_id) else None


def _finish_line(file: BinaryIO, part: bytes) -> bool:
    """Read on to the end of the line that began with `part`, and return whether it has content."""
    has_content = bool(part.strip(_BLANK))
    while not part.endswith(b"\n") and (part := file.readline(_PART_BYTES)):
        has_content = has_content or bool(part.strip(_BLANK))
    return has_content
