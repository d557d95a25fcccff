"""Helpers for running work concurrently with asyncio."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, closing, suppress
from typing import Any, TypeVar

from vllm_deepseek_ocr.core.errors import first_of

T = TypeVar("T")


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[None]], at_once: int) -> None:
    """Await `work` for each item, a few at once. The first error cancels the rest."""
    waiting = iter(items)

    async def take_turns() -> None:
        for item in waiting:
            await work(item)

    try:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(at_once):
                tasks.create_task(take_turns())
    except BaseExceptionGroup as group:
        error = first_of(group)
        raise error from error.__cause__


@asynccontextmanager
async def in_thread(manager: AbstractContextManager[T]) -> AsyncIterator[T]:
    """Enter and leave a blocking context manager in a thread. After an error it is left here."""
    with ExitStack() as stack:
        yield await asyncio.to_thread(stack.enter_context, manager)
        await asyncio.to_thread(stack.pop_all().close)


def run_to_end(work: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine, in another thread if this one has an event loop, as a notebook does."""
    loop = None
    with suppress(RuntimeError):
        loop = asyncio.get_running_loop()
    if loop is None:
        return asyncio.run(work)
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(work)
        try:
            return thread.submit(loop.run_until_complete, task).result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            raise
