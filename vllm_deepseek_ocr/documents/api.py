"""`convert`, for Python programs."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from vllm_deepseek_ocr.documents.progress import Progress
from vllm_deepseek_ocr.documents.report import Outcome, Report
from vllm_deepseek_ocr.documents.results import Document, page_from_json
from vllm_deepseek_ocr.documents.run import run
from vllm_deepseek_ocr.documents.settings import Settings
from vllm_deepseek_ocr.errors import UsageError

PathName = str | os.PathLike[str]


def convert(
    inputs: PathName | Iterable[PathName],
    output: PathName,
    *,
    model: str | None = None,
    server: str | None = None,
    api_key: str | None = None,
    reader: str | None = None,
    task: str | None = None,
    find: str | None = None,
    prompt: str | None = None,
    mode: str | None = None,
    max_tiles: int | None = None,
    pages: str | int | Iterable[int] | None = None,
    password: str | None = None,
    review: bool = False,
    keep_orientation: bool = False,
    drafts: bool = True,
    concurrency: int | None = None,
    timeout: float = Settings.timeout,
    render_timeout: float = Settings.render_timeout,
    shard: str | None = None,
    ray: bool = False,
    ray_address: str | None = None,
    vllm_flags: Sequence[str] = (),
    progress: bool = True,
) -> list[Document]:
    """Do what `vllm-ocr convert` does, and return one document for each input file, in order.

    The keywords are the command's flags; `vllm_flags` is what follows its `--`. A file that cannot
    be read gives a document with an `error`.

    Raises:
        ValueError: The arguments are wrong.
        EngineError: There is no engine or server. Finished pages are saved for the next call.
        OSError: The disk is full. Likewise.
    """
    settings = Settings(
        model=model,
        server=server,
        api_key=api_key,
        reader=reader,
        task=task,
        find=find,
        prompt=prompt,
        mode=mode,
        max_tiles=max_tiles,
        pages=pages,
        password=password,
        review=review,
        keep_orientation=keep_orientation,
        drafts=drafts,
        concurrency=concurrency,
        timeout=timeout,
        render_timeout=render_timeout,
        shard=shard,
        ray=ray,
        ray_address=ray_address,
        vllm_flags=vllm_flags,
    )
    paths = list(map(_path, [inputs] if isinstance(inputs, str | os.PathLike) else inputs))
    report = Report()
    run(paths, _path(output), settings, report, Progress(progress))
    return [_document(_path(output), report.model, outcome) for outcome in report.outcomes]


def _path(name: PathName) -> Path:
    if name == "":
        raise UsageError("A path is empty. For the current folder, use '.'.")
    return Path(name).expanduser()


def _document(output: Path, model: str, outcome: Outcome) -> Document:
    folder = output / outcome.source
    if outcome.error:
        return Document(outcome.source, model, folder, error=outcome.error)
    pages = json.loads((folder / "document.json").read_bytes())["pages"]
    return Document(outcome.source, model, folder, tuple(map(page_from_json, pages)))
