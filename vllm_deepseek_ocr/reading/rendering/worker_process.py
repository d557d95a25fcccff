"""What runs in a worker: it does jobs until the main process hangs up, or dies."""

import logging
import os
import pickle
import select
import signal
import socket
import traceback
import warnings
from contextlib import suppress

from vllm_deepseek_ocr.core.errors import BadFileError, FileFault
from vllm_deepseek_ocr.reading.rendering.sources import OPEN_SOURCE
from vllm_deepseek_ocr.reading.rendering.tesseract_process import TESSERACT
from vllm_deepseek_ocr.reading.rendering.worker_memory import BOUND, keep_freed_memory

# The cause, the traceback, whether it was expected, and the file's fault if it has one.
Failure = tuple[str, str, bool, FileFault | None]
# What a bad file raises. Anything else is a bug, and is logged without -v too.
_EXPECTED = (ValueError, OSError, RuntimeError, MemoryError)
_SECONDS_BETWEEN_TIDYING = 0.5


def send(connection: socket.socket, message: bytes) -> None:
    for part in (len(message).to_bytes(8), message):
        connection.sendall(part, socket.MSG_NOSIGNAL)


def receive(connection: socket.socket) -> bytes:
    return _read(connection, int.from_bytes(_read(connection, 8)))


def _read(connection: socket.socket, length: int) -> bytes:
    """Read so many bytes, usually in one call. A pipe takes many, each waiting for the GIL."""
    parts = []
    while length:
        if not (part := connection.recv(length, socket.MSG_WAITALL)):
            raise EOFError
        parts.append(part)
        length -= len(part)
    return b"".join(parts)


def _serve() -> None:
    connection = socket.socket(fileno=os.dup(0))
    # No program that a job runs may hold the connection.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for number in (signal.SIGALRM, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    warnings.simplefilter("ignore")
    logging.disable()  # A library's messages would name no file, and failures are sent back.
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # If memory runs out, the kernel kills this and not the engine.
    keep_freed_memory()
    BOUND.start_watching()
    with connection, suppress(EOFError, ConnectionError):
        while True:
            OPEN_SOURCE.close_if_unused()
            TESSERACT.close_if_unused()
            if select.select([connection], [], [], _SECONDS_BETWEEN_TIDYING)[0]:
                send(connection, _answer(receive(connection)))


def _answer(job: bytes) -> bytes:
    function, args, kwargs, seconds, megabytes = pickle.loads(job)
    # The kernel ends this process at the alarm, even inside C code and with no parent left.
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        with BOUND.of(megabytes):
            return pickle.dumps((None, function(*args, **kwargs)), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        cause = f"{cause.strip().rstrip('.')}."
        fault = error.fault if isinstance(error, BadFileError) else None
        failure = cause, traceback.format_exc(), isinstance(error, _EXPECTED), fault
        return pickle.dumps((failure, None))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


if __name__ == "__main__":
    _serve()
