"""This package's log, on standard error."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tqdm import tqdm

_PACKAGE = logging.getLogger("vllm_deepseek_ocr")


def printable(text: str) -> str:
    """Escape terminal control codes, which a file name or a server's message may contain."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def print_line(text: str) -> None:
    """Print a line on standard error, above the progress bar if there is one."""
    with suppress(OSError):  # A closed pipe is no reason to stop a run.
        tqdm.write(text, sys.stderr)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_line(printable(record.getMessage()))
        if record.exc_info:
            print_line(printable_lines(logging.Formatter().formatException(record.exc_info)))


_STDERR = _StderrHandler()


def configure(verbose: bool) -> None:
    """Send our log to standard error. Call this only in a command, a server or a Ray worker."""
    _PACKAGE.addHandler(_STDERR)
    _PACKAGE.setLevel(logging.DEBUG if verbose else logging.INFO)
    _PACKAGE.propagate = False  # A handler that a library gives the root would repeat each line.


def is_verbose() -> bool:
    return _PACKAGE.isEnabledFor(logging.DEBUG)


@contextmanager
def warnings_shown(is_shown: bool) -> Iterator[None]:
    """Print our warnings, or not, during a library call. The user's own handlers still get them."""
    handler = _StderrHandler(logging.WARNING) if is_shown else logging.NullHandler()
    _PACKAGE.addHandler(handler)
    try:
        yield
    finally:
        _PACKAGE.removeHandler(handler)
