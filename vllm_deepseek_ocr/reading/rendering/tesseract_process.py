"""Tesseract's own process, which a worker keeps running so that it loads its languages only once.

It is told one file's name after another, and prints a table for each. Nothing marks a table's end,
so a blank dot follows each page, and the first row of the dot's table serves as the mark.
"""

import atexit
import os
import threading
import time
import tty
from contextlib import ExitStack, suppress
from subprocess import PIPE, Popen

import cv2
import numpy as np

from vllm_deepseek_ocr.reading.ink.masks import Mask

_SECONDS = 60
_UNUSED_SECONDS = 5  # It is ended after so long unused, to free its memory.
_SETTINGS = (
    *("-c", "stream_filelist=1"),
    *("-c", "tessedit_create_tsv=1"),
    *("-c", "classify_enable_learning=0"),  # A page's reading must not depend on earlier ones.
)
_DOT = np.full((1, 1), 255, np.uint8)
_FIRST_ROW = "1\t"  # A table starts with its only row of level 1, which is the whole page.
_UNCOMPRESSED = (cv2.IMWRITE_TIFF_COMPRESSION, 1)  # Such a TIFF loads faster than a PGM or a PNG.


class TesseractProcess:
    """Starts when it is first needed, and again for other languages or after a failure."""

    def __init__(self) -> None:
        self._languages: str | None = None  # Those of the running process.
        self._stack, self._last_used = ExitStack(), 0.0

    def read(self, grey: Mask, languages: str) -> list[str]:
        """Return the rows of a page's table. Raises RuntimeError or OSError."""
        try:
            if languages != self._languages or self._process.poll() is not None:
                self._start(languages)
            return self._table_of(self._saved(grey))
        except BaseException:
            self.close()
            raise
        finally:
            self._last_used = time.monotonic()

    def close_if_unused(self) -> None:
        if time.monotonic() - self._last_used > _UNUSED_SECONDS:
            self.close()

    def close(self) -> None:
        self._languages = None
        self._stack.close()

    def _start(self, languages: str) -> None:
        self.close()
        keep = self._stack.enter_context
        # The files are in memory, so they need no disk and leave no page behind.
        files = (os.fdopen(os.memfd_create(name), "w+b") for name in ("page", "dot", "log"))
        self._page, self._dot, self._log = map(keep, files)
        ours, theirs = os.openpty()  # Tesseract 4 holds back what it prints to a mere pipe.
        self._output = keep(os.fdopen(ours, encoding="utf-8", errors="replace", newline="\n"))
        with open(theirs, "wb") as terminal:
            tty.setraw(theirs)
            command = ["tesseract", "stdin", "stdout", "-l", languages, *_SETTINGS]
            process = Popen(
                command,
                bufsize=0,
                stdin=PIPE,
                stdout=terminal,
                stderr=self._log,
                pass_fds=(self._page.fileno(), self._dot.fileno()),
                env=os.environ | {"OMP_THREAD_LIMIT": "1"},  # Its threads only slow it.
            )
        self._process = keep(process)
        self._stack.callback(self._process.kill)
        self._languages = languages

    def _saved(self, grey: Mask) -> bytes:
        """Write the page and the dot to their files, and return the lines that name those."""
        for file, picture in ((self._page, grey), (self._dot, _DOT)):
            file.seek(0)
            file.write(cv2.imencode(".tif", picture, _UNCOMPRESSED)[1].tobytes())
            file.truncate()
        return b"/dev/fd/%d\n/dev/fd/%d\n" % (self._page.fileno(), self._dot.fileno())

    def _table_of(self, names: bytes) -> list[str]:
        assert self._process.stdin is not None
        rows: list[str] = []
        deadline = time.monotonic() + _SECONDS
        (timer := threading.Timer(_SECONDS, self._process.kill)).start()
        try:
            with suppress(OSError):  # Both the pipe and the terminal fail once the process is gone.
                self._process.stdin.write(names)
                for row in self._output:
                    if rows and row.startswith(_FIRST_ROW):
                        return rows
                    if rows or row.startswith(_FIRST_ROW):
                        rows.append(row.removesuffix("\n"))
        finally:
            timer.cancel()
        if time.monotonic() >= deadline:
            raise RuntimeError(f"Tesseract took over {_SECONDS} s")
        self._log.seek(0)
        raise RuntimeError(f"Tesseract failed: {self._log.read()[-200:].decode(errors='replace')}")


TESSERACT = TesseractProcess()
atexit.register(TESSERACT.close)
