"""From settings to an engine and workers that read by them."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from vllm_deepseek_ocr.documents.reading import Method
from vllm_deepseek_ocr.documents.settings import Settings
from vllm_deepseek_ocr.documents.workers import Workers
from vllm_deepseek_ocr.engines.connect import connect
from vllm_deepseek_ocr.engines.engine import Engine
from vllm_deepseek_ocr.engines.local import LocalEngine
from vllm_deepseek_ocr.readers.choice import DEFAULT_MODEL


@asynccontextmanager
async def open_method(
    settings: Settings, say: Callable[[str], None], worker_count: int | None = None
) -> AsyncIterator[tuple[Method, str]]:
    """Also gives the key of what results depend on. An engine of our own is not started yet."""
    async with AsyncExitStack() as stack:
        engine = await _engine(settings, say)
        stack.push_async_callback(engine.close)
        reader, task = settings.method(f"{engine.model} {engine.checkpoint}")
        workers = Workers(settings.render_timeout, worker_count)
        stack.push_async_callback(workers.close)
        may_turn = not settings.keep_orientation
        method = Method(engine, workers, reader, task, settings.options, settings.drafts, may_turn)
        yield method, settings.key(engine.model, engine.checkpoint)


async def _engine(settings: Settings, say: Callable[[str], None]) -> Engine:
    if settings.server is None:
        return LocalEngine(settings.model or DEFAULT_MODEL, settings.vllm_flags)
    return await connect(settings.server, settings.api_key, settings.model, settings.timeout, say)
