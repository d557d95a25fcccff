"""One line of a job, from its request to the line that answers it."""

import errno
import logging
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import BinaryIO

from vllm_deepseek_ocr.apps.server.database import UNUSABLE
from vllm_deepseek_ocr.apps.server.errors import HttpError
from vllm_deepseek_ocr.apps.server.jobs.request import read_line
from vllm_deepseek_ocr.apps.server.jobs.resuming import ResumingReader
from vllm_deepseek_ocr.apps.server.jobs.store import WaitingLine
from vllm_deepseek_ocr.apps.server.response import as_bytes
from vllm_deepseek_ocr.apps.server.service import Service
from vllm_deepseek_ocr.core.errors import EngineError, first_of
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

logger = logging.getLogger(__name__)

_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EMFILE, errno.ENOMEM)


async def write_answer(
    service: Service,
    line: WaitingLine,
    document: Path,
    answer: BinaryIO,
    on_opened: Callable[[int], None],
    thread: Executor,
) -> bool:
    """Returns whether the request failed. Raises if the fault is the disk's or the engine's."""
    head: dict[str, object] = {"id": f"{line.job}-{line.number}", "custom_id": None}
    try:
        path, most = service.files.path(line.file), service.settings.max_bytes
        read = await service.workers.run(read_line, path, line.start, document, most)
        head["custom_id"] = read.custom_id
        if isinstance(read.request, Exception):
            raise read.request
        if line.document and (named := read.request.document):  # Its URL may have expired since.
            named.file_id = line.document
        checked = await service.check(read.request, document, is_job=True)
        on_opened(len(checked.job.numbers))
        answer.write(as_bytes(head)[:-1] + b',"error":null,"response":{"status_code":200,"body":')
        await service.write_json(checked, answer, ResumingReader(service, line, thread).read_pages)
        answer.write(b"}}\n")
        return False
    except Exception as error:
        failure = _of_the_request(first_of(error))
    body = failure.as_json()
    answer.seek(0)
    answer.truncate()
    response = {"status_code": failure.status, "body": body}
    answer.write(as_bytes(head | body | {"response": response}) + b"\n")
    return True


def _of_the_request(error: BaseException) -> HttpError:
    if isinstance(error, EngineError) or getattr(error, "errno", None) in _SHORTAGES:
        raise error
    if isinstance(error, OSError):
        return HttpError(f"The server cannot read this request's file: {error.strerror}.", 500)
    if isinstance(error, HttpError):
        if error.status == UNUSABLE:
            raise error
        return error
    if isinstance(error, WorkerError):
        return HttpError(f"The line could not be unpacked: {error}")
    logger.error("A job's request failed.", exc_info=error)
    return HttpError(f"The server failed on this request ({type(error).__name__}).", 500)
