"""Finding the requests in a job's files, and the stored document that each of them names."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from vllm_deepseek_ocr.apps.server.errors import HttpError
from vllm_deepseek_ocr.apps.server.files.signing import FILE_ID, file_signed_in
from vllm_deepseek_ocr.apps.server.request import DocumentField, checked_as, parsed

# A longer line holds its document, since all of a request's other fields are short.
_PART_BYTES = 2**20
# What one turn of a worker goes through, so that it stays far within --render-timeout.
_LINES_A_TURN, _BYTES_A_TURN = 10_000, 16 * 2**20
_BLANK = b"\xef\xbb\xbf \t\r\n"  # With a byte order mark, which `json` skips.


@dataclass(frozen=True)
class Listed:
    count: int
    next_start: int | None  # None at the end of the file.


def list_lines(path: Path, start: int, listing: Path, secret: bytes) -> Listed | HttpError:
    """Add the next requests of a stored file to `listing`. A worker process runs this."""
    count, now = 0, time.time()
    with path.open("rb") as file, listing.open("a") as rows:
        if b"\0" in file.read(4):
            return HttpError("input_files: Save the file as UTF-8.", field="input_files")
        file.seek(start)
        for _ in range(_LINES_A_TURN):
            if (position := file.tell()) - start > _BYTES_A_TURN:
                break
            if not (head := file.readline(_PART_BYTES)):
                return Listed(count, None)
            if _finish_line(file, head):
                rows.write(f"{path.name},{position},{_document_in(head, secret, now) or ''}\n")
                count += 1
        return Listed(count, file.tell())


def listed_lines(listing: Path) -> Iterator[tuple[str, int, str]]:
    """Give each request's file, its start there, and the id of its document or an empty text."""
    with listing.open() as rows:
        for row in rows:
            file_id, start, document = row.rstrip().split(",")
            yield file_id, int(start), document


def document_at(file: BinaryIO, start: int, secret: bytes, when: float) -> str | None:
    """Give the id that the line at `start` names, itself or in a URL that was valid `when`."""
    file.seek(start)
    return _document_in(file.readline(_PART_BYTES), secret, when)


def _document_in(head: bytes, secret: bytes, when: float) -> str | None:
    if len(head) == _PART_BYTES:
        return None
    try:
        document = checked_as(DocumentField, parsed(head)["body"]["document"])
        file_id = document.file_id or file_signed_in(secret, document.url, when)
    except (HttpError, LookupError, TypeError):  # The request is refused when its turn comes.
        return None
    return file_id if file_id and re.fullmatch(FILE_ID, file_id) else None


def _finish_line(file: BinaryIO, part: bytes) -> bool:
    """Read on to the line's end, a part at a time, and say whether it holds anything."""
    has_content = bool(part.strip(_BLANK))
    while not part.endswith(b"\n") and (part := file.readline(_PART_BYTES)):
        has_content = has_content or bool(part.strip(_BLANK))
    return has_content
