"""Opening the engine and the workers that `convert`'s settings ask for."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.reading.engines.engine import Engine
from vllm_deepseek_ocr.reading.engines.local import LocalEngine
from vllm_deepseek_ocr.reading.families.catalog import DEFAULT_MODEL, architectures_of, family_for
from vllm_deepseek_ocr.reading.families.family import Family, Task
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig
from vllm_deepseek_ocr.reading.rendering.workers import WorkerPool


@asynccontextmanager
async def open_pipeline(
    settings: Settings, worker_count: int | None = None
) -> AsyncIterator[PipelineConfig]:
    """Open the engine and the workers. An engine of our own is started later, if it is needed."""
    async with AsyncExitStack() as stack:
        engine = await _open_engine(settings)
        stack.push_async_callback(engine.close)
        family, task = _family_and_task(settings, engine)
        workers = WorkerPool(settings.render_timeout, worker_count, settings.render_memory_mb)
        stack.push_async_callback(workers.close)
        options = replace(settings, reader=family.name)
        tesseract = settings.find_tesseract(workers.count)
        yield PipelineConfig(engine, workers, options, family, task, tesseract)


def _family_and_task(settings: Settings, engine: Engine) -> tuple[Family, Task]:
    checkpoint, architectures = engine.checkpoint or engine.model, []
    # A server's checkpoint may be on this machine too.
    is_here = os.path.isabs(checkpoint) and os.path.isfile(f"{checkpoint}/config.json")
    if settings.reader is None and (settings.server is None or is_here):
        architectures = architectures_of(checkpoint, engine.model)
    family = family_for([checkpoint, engine.model], architectures, settings.reader)
    return family, settings.task_for(family, " ".join(architectures) or checkpoint)


async def _open_engine(settings: Settings) -> Engine:
    if settings.server is None:
        return LocalEngine(settings.model or DEFAULT_MODEL, settings.vllm_flags)
    from vllm_deepseek_ocr.reading.engines.remote import connect  # openai is slow to import.

    return await connect(settings.server, settings.api_key, settings.model, settings.timeout)
