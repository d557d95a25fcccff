"""An uploaded file's results, in a folder like `convert`'s and made by the same code."""

import asyncio
import re
import zipfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from dataclasses import asdict, replace
from pathlib import Path

from vllm_deepseek_ocr.apps.batch.planning import RunContext, plan_document
from vllm_deepseek_ocr.apps.batch.progress import Progress, Tracker
from vllm_deepseek_ocr.apps.batch.report import DocumentReport, Report
from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.apps.batch.writer import DocumentWriter, open_writer
from vllm_deepseek_ocr.apps.server.protocol import HttpError, OcrRequest
from vllm_deepseek_ocr.apps.server.service import Service
from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.core.options import page_ranges
from vllm_deepseek_ocr.core.schema import FIGURES, PageResult
from vllm_deepseek_ocr.documents.corrections.saves import recorded_corrections
from vllm_deepseek_ocr.documents.formats.material import corrected_pages
from vllm_deepseek_ocr.documents.formats.result_files import JSON, MARKDOWN
from vllm_deepseek_ocr.documents.storage.directory import Directory, FolderConflictError
from vllm_deepseek_ocr.reading.pipeline.options import ReadingOptions
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput
from vllm_deepseek_ocr.reading.pipeline.scheduler import Job
from vllm_deepseek_ocr.reading.rendering.sources import Input

_LONGEST_NAME_BYTES = 200


@asynccontextmanager
async def open_document(
    service: Service, file_id: str, password: str | None, format: str | None = None
) -> AsyncIterator[DocumentWriter]:
    """Finishing it also makes `format`."""
    file = await asyncio.to_thread(service.files.get, file_id)
    config = service.pipeline_config(OcrRequest.model_validate({"include_image_base64": True}))
    options = asdict(
        replace(ReadingOptions.taken_from(service.settings), reader=config.family.name)
    )
    try:
        settings = Settings(**options, password=password, format=format)
    except UsageError as error:
        raise HttpError(str(error)) from None
    name = _folder_name(file.filename)
    one, entry = Input(service.files.path(file.id), name), DocumentReport(name)
    output, key = Directory(service.files.results(file.id)), settings.key(config.engine.model)
    tracker = Tracker(Report(), Progress(is_shown=False))
    run = RunContext([(one, entry)], page_ranges(None), output, settings, key, config, tracker)
    if (plan := await plan_document(run, one, entry)) is None:
        raise HttpError(str(entry.error))
    service.check_pages(plan.source, len(plan.numbers))
    try:
        async with open_writer(run, plan) as writer:
            yield writer
    except* FolderConflictError:
        raise HttpError("The document is busy, perhaps in another tab.", 409) from None
    finally:
        await asyncio.to_thread(service.files.note_results, file.id)


async def read(
    service: Service, writer: DocumentWriter, show: Callable[[PageResult], Awaitable[None]]
) -> None:
    """Pages that were read before are shown first, and are not read again."""

    async def show_stored(numbers: Iterable[int]) -> None:
        pages = corrected(writer, numbers)
        while page := await asyncio.to_thread(next, pages, None):
            await show(page)

    async def save(output: PageOutput) -> None:
        await writer.save(output)
        await show_stored([output.result.number])

    unread = await writer.resume()
    await show_stored(sorted({*writer.plan.numbers} - {*unread}))
    await service.read_pages(Job(writer.run.config, writer.plan.source, unread), save)
    await writer.finish()


def corrected(writer: DocumentWriter, numbers: Iterable[int]) -> Iterator[PageResult]:
    files = writer.folder.files
    yield from corrected_pages(files, numbers, recorded_corrections(files))


def write_zip(folder: Path, to: Path) -> None:
    """The Markdown, with the figures that it links to."""
    with zipfile.ZipFile(to, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in (folder / MARKDOWN, folder / JSON, *sorted(folder.glob(f"{FIGURES}/*.png"))):
            archive.write(path, path.relative_to(folder))


def _folder_name(filename: str) -> str:
    name = re.sub(r"^\.|[/\\\x00-\x1f]", "_", filename)
    return name.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
