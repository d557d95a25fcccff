"""From settings to an engine and workers that read by them."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.reading.engines.engine import Engine
from vllm_deepseek_ocr.reading.engines.local import LocalEngine
from vllm_deepseek_ocr.reading.engines.remote import connect
from vllm_deepseek_ocr.reading.families.catalog import (
    DEFAULT_MODEL,
    architectures_of,
    choose_reader,
    reader_for,
)
from vllm_deepseek_ocr.reading.families.family import Reader, Task
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.rendering.workers import WorkerPool


@asynccontextmanager
async def open_pipeline(
    settings: Settings, worker_count: int | None = None
) -> AsyncIterator[PipelineConfig]:
    """An engine of our own is not started yet."""
    async with AsyncExitStack() as stack:
        engine = await open_engine(settings)
        stack.push_async_callback(engine.close)
        reader, task = _reader_and_task(settings, engine)
        workers = WorkerPool(settings.render_timeout, worker_count, settings.render_memory_mb)
        stack.push_async_callback(workers.close)
        yield PipelineConfig(
            engine,
            workers,
            reader,
            task,
            settings.processor_options,
            settings.drafts,
            may_turn=not settings.keep_orientation,
            checks=settings.check,
            repairs=settings.repair,
            second_reader=settings.find_second_reader(),
        )


def _reader_and_task(settings: Settings, engine: Engine) -> tuple[Reader, Task]:
    checkpoint, architectures = engine.checkpoint or engine.model, []
    if settings.reader is not None:
        reader = choose_reader(settings.reader)
    else:
        # A server's checkpoint may be on this machine too.
        is_here = os.path.isabs(checkpoint) and os.path.isfile(f"{checkpoint}/config.json")
        if settings.server is None or is_here:
            architectures = architectures_of(checkpoint, engine.model)
        reader = reader_for([checkpoint, engine.model], architectures)
    return reader, settings.task_for(reader, " ".join(architectures) or checkpoint)


async def open_engine(settings: Settings) -> Engine:
    if settings.server is None:
        return LocalEngine(settings.model or DEFAULT_MODEL, settings.vllm_flags)
    return await connect(settings.server, settings.api_key, settings.model, settings.timeout)
