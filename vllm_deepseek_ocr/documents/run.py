"""One run of `convert`: checking its arguments, getting an engine, and leaving a report."""

import asyncio
import os
import time
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing, suppress
from pathlib import Path
from typing import Any

from vllm_deepseek_ocr.documents.atomic import write
from vllm_deepseek_ocr.documents.inputs import find_inputs
from vllm_deepseek_ocr.documents.pipeline import Pipeline
from vllm_deepseek_ocr.documents.progress import Progress
from vllm_deepseek_ocr.documents.reading import Method
from vllm_deepseek_ocr.documents.report import Outcome, Report
from vllm_deepseek_ocr.documents.results import encoded
from vllm_deepseek_ocr.documents.settings import Settings, page_ranges
from vllm_deepseek_ocr.documents.workers import Workers
from vllm_deepseek_ocr.engines.connect import connect
from vllm_deepseek_ocr.engines.engine import Engine
from vllm_deepseek_ocr.engines.local import LocalEngine
from vllm_deepseek_ocr.errors import UsageError
from vllm_deepseek_ocr.readers.choice import DEFAULT_MODEL

REPORT = "report.json"


def run(
    paths: Sequence[Path], output: Path, settings: Settings, report: Report, progress: Progress
) -> None:
    """Fills in `report`, which thus also tells of a run that ends with an exception."""
    try:
        _complete(_run(paths, output, settings, report, progress))
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):  # The first failure cancelled the rest.
            error = error.exceptions[0]
        raise error from error.__cause__


def _complete(work: Coroutine[Any, Any, None]) -> None:
    """In a thread if this one already has an event loop, as a notebook does."""
    if not _has_event_loop():
        return asyncio.run(work)
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(work)
        try:
            return thread.submit(loop.run_until_complete, task).result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            raise


def _has_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


async def _run(
    paths: Sequence[Path], output: Path, settings: Settings, report: Report, progress: Progress
) -> None:
    started = time.monotonic()
    ranges = page_ranges(settings.pages)
    inputs, skipped = find_inputs(paths, output)
    async with AsyncExitStack() as stack:
        engine, checkpoint = await _engine(settings, progress)
        stack.push_async_callback(engine.close)
        reader, task = settings.method(f"{engine.model} {checkpoint}")
        _make_folder(output)
        workers = Workers(settings.render_timeout)
        stack.push_async_callback(workers.close)
        stack.callback(progress.close)

        report.model, report.tally = engine.model, engine.tally
        report.skipped = list(map(str, skipped))
        report.outcomes = [Outcome(one.name) for one in inputs]
        method = Method(engine, workers, reader, task, settings.options, settings.drafts)

        key = settings.key(engine.model, checkpoint)

        def save_report() -> None:
            report.seconds = time.monotonic() - started
            write(output / REPORT, encoded(report.as_json(), indent=1) + b"\n")

        save_report()  # So that a killed run leaves no earlier report that says it finished.
        try:
            await Pipeline(
                inputs, method, settings, key, ranges, output, report, progress
            ).convert()
        except BaseException:
            with suppress(OSError):
                save_report()
            raise
        save_report()


async def _engine(settings: Settings, progress: Progress) -> tuple[Engine, str]:
    if settings.server is None:
        return LocalEngine(settings.model or DEFAULT_MODEL, settings.vllm_flags), ""
    return await connect(
        settings.server, settings.api_key, settings.model, settings.timeout, progress.say
    )


def _make_folder(output: Path) -> None:
    try:
        output.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, FileNotFoundError, PermissionError) as error:
        raise UsageError(f"Cannot make the output folder {output}: {error.strerror}.") from None
    if not os.access(output, os.W_OK):
        raise UsageError(f"Cannot write in the output folder {output}.")
