"""From settings to an engine and workers that read by them."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from vllm_deepseek_ocr.batch.settings import Settings
from vllm_deepseek_ocr.engines.connect import connect
from vllm_deepseek_ocr.engines.engine import Engine
from vllm_deepseek_ocr.engines.local import LocalEngine
from vllm_deepseek_ocr.pages.workers import WorkerPool
from vllm_deepseek_ocr.pipeline.config import PipelineConfig
from vllm_deepseek_ocr.readers.choice import DEFAULT_MODEL


@asynccontextmanager
async def open_pipeline(
    settings: Settings, worker_count: int | None = None
) -> AsyncIterator[PipelineConfig]:
    """An engine of our own is not started yet."""
    async with AsyncExitStack() as stack:
        engine = await open_engine(settings)
        stack.push_async_callback(engine.close)
        reader, task = settings.reader_and_task(f"{engine.model} {engine.checkpoint}")
        workers = WorkerPool(settings.render_timeout, worker_count)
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


async def open_engine(settings: Settings) -> Engine:
    if settings.server is None:
        return LocalEngine(settings.model or DEFAULT_MODEL, settings.vllm_flags)
    return await connect(settings.server, settings.api_key, settings.model, settings.timeout)
