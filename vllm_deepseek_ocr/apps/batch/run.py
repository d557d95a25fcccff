"""One run of `convert`: checking its arguments, getting an engine, and leaving a report."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from vllm_deepseek_ocr.apps.batch.conversion import RunContext
from vllm_deepseek_ocr.apps.batch.copies import Copies
from vllm_deepseek_ocr.apps.batch.dry_run import rehearse
from vllm_deepseek_ocr.apps.batch.index import update_index
from vllm_deepseek_ocr.apps.batch.inputs import (
    Shard,
    find_inputs,
    index_name,
    read_shard,
    report_name,
    with_own_folders,
)
from vllm_deepseek_ocr.apps.batch.local import convert_locally
from vllm_deepseek_ocr.apps.batch.progress import Progress
from vllm_deepseek_ocr.apps.batch.report import DocumentReport, Report
from vllm_deepseek_ocr.apps.batch.reuse import Readings, without_input
from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.apps.batch.setup import open_pipeline
from vllm_deepseek_ocr.core.errors import StoreError, UsageError, first_of
from vllm_deepseek_ocr.core.installation import missing_extra, require_engine
from vllm_deepseek_ocr.core.options import page_ranges
from vllm_deepseek_ocr.core.schema import encoded
from vllm_deepseek_ocr.core.tasks import run_to_end
from vllm_deepseek_ocr.documents.corrections.ledger import CORRECTIONS
from vllm_deepseek_ocr.documents.formats.catalog import REVIEW
from vllm_deepseek_ocr.documents.storage.bucket import Location, Store, directory_at, output_bucket
from vllm_deepseek_ocr.documents.storage.directory import Directory, output_directory
from vllm_deepseek_ocr.documents.storage.holdings import holdings
from vllm_deepseek_ocr.documents.storage.rehearsal import Rehearsal
from vllm_deepseek_ocr.reading.rendering.embeddings import SUFFIX

logger = logging.getLogger(__name__)

_SPARE_COPIES_BYTES = 2**30
_EMBEDDINGS_FLAG = "--enable-mm-embeds"


def run(
    paths: Sequence[Location],
    output: Location,
    settings: Settings,
    report: Report,
    progress: Progress,
    is_dry: bool = False,
) -> None:
    """Convert the inputs. `report` is filled in on the way, so it is of use after an error too."""
    ranges, shard = page_ranges(settings.pages), read_shard(settings.shard)
    if settings.uses_ray and not (find_spec("ray") and find_spec("pyarrow")):
        require_engine("--ray", extra="ray")
        raise UsageError(missing_extra("--ray", "ray"))
    if settings.server is None and not is_dry:
        advice = "Give --server URL to use a server instead."
        require_engine("Reading pages on this machine", advice)
    started, copies = time.monotonic(), Copies(Store(settings.timeout), _SPARE_COPIES_BYTES)

    async def work(settings: Settings) -> None:
        async with AsyncExitStack() as stack:
            # The event loop cannot close while a thread is waiting out an outage.
            stack.callback(copies.store.stop_waiting)
            as_one = settings.as_one_document
            found, skipped = await asyncio.to_thread(find_inputs, paths, output, as_one, copies)
            inputs = [one for one in found if shard is None or shard.holds(one.name)]
            if settings.server is None and any(one.path.suffix == SUFFIX for one in inputs):
                settings = replace(settings, vllm_flags=[*settings.vllm_flags, _EMBEDDINGS_FLAG])
            config = await stack.enter_async_context(open_pipeline(settings))
            files = await asyncio.to_thread(_open_output, output, copies.store, is_dry)
            inputs = await asyncio.to_thread(with_own_folders, inputs, found, files)
            report.model, report.stats = config.engine.model, config.engine.stats
            report.skipped = list(map(str, skipped))
            report.documents = [DocumentReport(one.name) for one in inputs]
            entries = list(zip(inputs, report.documents, strict=True))
            held = await asyncio.to_thread(holdings, files)
            gone = await asyncio.to_thread(without_input, held, found, paths, copies.store)
            report.gone = [name for name in gone if shard is None or shard.holds(name)]
            readings = Readings(held, gone)
            context = RunContext(
                entries, ranges, files, settings, config, report, progress, copies, readings, is_dry
            )
            await (rehearse(context) if is_dry else _convert(context, shard, started))

    try:
        with closing(copies), closing(progress):
            run_to_end(work(settings))
    except BaseExceptionGroup as group:
        error = first_of(group)
        raise error from error.__cause__


async def _convert(run: RunContext, shard: Shard | None, started: float) -> None:
    """Convert the documents here or on Ray, and write the report and the index."""

    def save_report() -> None:
        run.report.seconds = time.monotonic() - started
        with run.output.replacing(report_name(shard), is_shared=True) as file:
            file.write(encoded(run.report.as_json(), indent=1) + b"\n")

    # Written first too, so that a killed run leaves no old report that says "finished".
    await asyncio.to_thread(save_report)
    try:
        if run.settings.uses_ray:
            from vllm_deepseek_ocr.apps.batch.cluster.driver import convert_on_ray

            await convert_on_ray(run)
        else:
            await convert_locally(run)
    except BaseException:
        run.copies.store.stop_waiting()
        with suppress(OSError, StoreError):
            await asyncio.to_thread(save_report)
        raise
    await asyncio.to_thread(save_report)
    is_wanted = REVIEW in run.settings.formats
    await asyncio.to_thread(update_index, run.output, index_name(shard), run.report, is_wanted)


def _open_output(output: Location, store: Store, is_dry: bool) -> Directory:
    if is_dry:  # Nothing is made, and nothing is written to see whether it can be.
        if isinstance(output, Path) and output.exists() and not output.is_dir():
            raise UsageError(f"Cannot make the output folder {output}: it is a file.")
        return Rehearsal.of(directory_at(output, store))
    folder = output_bucket(output, store) if isinstance(output, str) else output_directory(output)
    if folder.exists(CORRECTIONS):
        message = "%s in %s is not applied. Move it into its document's folder, beside document.md."
        logger.warning(message, CORRECTIONS, output)
    return folder
