"""`convert`, for Python programs."""

import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import wraps
from typing import ParamSpec, TypeVar

from vllm_deepseek_ocr.apps.batch.progress import Progress
from vllm_deepseek_ocr.apps.batch.report import DocumentReport, Report
from vllm_deepseek_ocr.apps.batch.run import run
from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.core import logs
from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.core.schema import Document
from vllm_deepseek_ocr.documents.folder import read_pages
from vllm_deepseek_ocr.documents.storage.bucket import Location, Store, directory_at, location
from vllm_deepseek_ocr.documents.storage.directory import Directory

PathName = str | os.PathLike[str]
P = ParamSpec("P")
A = TypeVar("A")
R = TypeVar("R")


@dataclass(frozen=True)
class ConvertArguments(Settings):
    inputs: PathName | Iterable[PathName]
    output: PathName
    _: KW_ONLY
    progress: bool = True


def _arguments_of(kind: Callable[P, A]) -> Callable[[Callable[[A], R]], Callable[P, R]]:
    """Give a function a dataclass's fields as its arguments, for `help` and type checkers too."""

    def decorate(function: Callable[[A], R]) -> Callable[P, R]:
        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            return function(kind(*args, **kwargs))

        signature, returned = inspect.signature(kind), function.__annotations__["return"]
        vars(call)["__signature__"] = signature.replace(return_annotation=returned)
        types = {name: one.annotation for name, one in signature.parameters.items()}
        call.__annotations__ = types | {"return": returned}
        return call

    return decorate


@_arguments_of(ConvertArguments)
def convert(arguments: ConvertArguments) -> list[Document]:
    """Do what `vllm-ocr convert` does, and return one document for each input file, in order.

    The keywords are the command's flags; `vllm_flags` is what follows its `--`. A file that cannot
    be read gives a document with an `error`.

    Raises:
        ValueError: The arguments are wrong.
        EngineError: There is no engine, server or bucket. Finished pages are kept for next time.
        OSError: The disk is full. Finished pages are kept too.
    """
    inputs, output, report = arguments.inputs, _path(arguments.output), Report()
    paths = list(map(_path, [inputs] if isinstance(inputs, str | os.PathLike) else inputs))
    with logs.warnings_shown(arguments.progress):
        run(paths, output, Settings.taken_from(arguments), report, Progress(arguments.progress))
    files = directory_at(output, Store(arguments.timeout))
    return [_document(files, report.model, entry) for entry in report.documents]


def _path(name: PathName) -> Location:
    if name == "":
        raise UsageError("A path is empty. For the current folder, use '.'.")
    place = location(os.fspath(name))
    return place if isinstance(place, str) else place.expanduser()


def _document(output: Directory, model: str, entry: DocumentReport) -> Document:
    files = output / entry.source
    if entry.error:
        return Document(entry.source, model, files.location, error=entry.error)
    pages = tuple(read_pages(files, entry.numbers))
    return Document(entry.source, model, files.location, pages, problems=tuple(entry.problems))
