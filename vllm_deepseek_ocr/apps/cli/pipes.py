"""`convert` in a pipe: `-` as an input, and `-o -`."""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from vllm_deepseek_ocr.apps.batch.copies import Copies
from vllm_deepseek_ocr.apps.batch.inputs import find_inputs, piped_name
from vllm_deepseek_ocr.apps.batch.progress import Progress
from vllm_deepseek_ocr.apps.batch.report import Report
from vllm_deepseek_ocr.apps.batch.run import run
from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.apps.cli.arguments import PIPE
from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.core.logs import print_line
from vllm_deepseek_ocr.documents.formats.joined import JOINED
from vllm_deepseek_ocr.documents.formats.printed import PRINTED
from vllm_deepseek_ocr.documents.formats.writing import Format
from vllm_deepseek_ocr.documents.storage.bucket import Location, Store
from vllm_deepseek_ocr.reading.rendering.embeddings import SUFFIX, is_safetensors

_STDOUT, _STDERR = 1, 2
_HEAD_BYTES = 1024
_SEVERAL = "-o - prints one document. For several, give -o a folder."


@dataclass(frozen=True, kw_only=True)
class _Printing(Settings):
    @property
    def formats(self) -> list[Format]:
        return [PRINTED]


@contextmanager
def with_standard_input(inputs: Sequence[Location], settings: Settings) -> Iterator[list[Location]]:
    """Yield the inputs, with a temporary file in place of `-`."""
    if PIPE not in inputs:
        yield list(inputs)
        return
    if inputs.count(PIPE) > 1 or (settings.as_one_document and len(inputs) > 1):
        raise UsageError("Standard input is one whole document. Give - once, and not as a part.")
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("- reads a PDF or an image from standard input. Pipe one in.")
    with TemporaryDirectory(prefix="vllm-ocr-") as folder:
        path = _saved_input(Path(folder))
        yield [path if one == PIPE else one for one in inputs]


def _saved_input(folder: Path) -> Path:
    """Name the file after its content, so that each document has a result folder of its own."""
    with (path := folder / "input").open("w+b") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
        if not file.tell():
            raise UsageError("Standard input is empty.")
        file.seek(0)
        suffix = SUFFIX * is_safetensors(file.read(_HEAD_BYTES))
        file.seek(0)
        name = piped_name(hashlib.file_digest(file, "sha256").hexdigest())
    return path.rename(folder / f"{name}{suffix}")


def print_document(inputs: Sequence[Location], settings: Settings, is_dry: bool) -> int:
    """Convert one document in a temporary folder, print its Markdown, and return the exit code."""
    if sys.stderr is None:  # It is closed, and Python would then print on standard output.
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
        os.set_inheritable(sys.stderr.fileno(), True)
    _refuse_what_needs_a_folder(settings, is_dry)
    if len(inputs) > 1 and not settings.as_one_document:
        raise UsageError(_SEVERAL)
    with with_standard_input(inputs, settings) as paths:
        descriptor = _take_standard_output()
        markdown, report = _converted(paths, settings)
    print_line(report.summary())
    with suppress(BrokenPipeError), open(descriptor, "wb") as output:
        output.write(markdown)
    return 0 if report.is_all_read else 1


def _refuse_what_needs_a_folder(settings: Settings, is_dry: bool) -> None:
    given = {
        "--dry-run": is_dry,
        "--review": settings.review,
        "--chunk-size": settings.chunk_size,
        "--format": set(settings.formats) - {JOINED},
        "--extract": settings.extraction,
        "--redo": settings.redo,
        "--shard": settings.shard,
    }
    if flag := next((flag for flag, value in given.items() if value), None):
        raise UsageError(f"{flag} needs an output folder, and -o - only prints Markdown.")


def _take_standard_output() -> int:
    """Return a descriptor of standard output, and send all else written there to standard error.

    That holds for child processes too, and is never undone, since vLLM logs until the very end.
    """
    own = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    return own


def _converted(paths: Sequence[Location], settings: Settings) -> tuple[bytes, Report]:
    with TemporaryDirectory(prefix="vllm-ocr-") as folder:
        output, report = Path(folder), Report()
        with closing(Copies(Store(settings.timeout))) as copies:
            if len(find_inputs(paths, output, settings.as_one_document, copies)[0]) > 1:
                raise UsageError(_SEVERAL)
        run(paths, output, _Printing.taken_from(settings), report, Progress(is_shown=True))
        printed = output / report.documents[0].source / PRINTED.file
        return printed.read_bytes() if printed.exists() else b"", report
