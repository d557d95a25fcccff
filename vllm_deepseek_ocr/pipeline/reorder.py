"""Putting finished pages back in order, and bounding how many wait for their turn."""

import asyncio

from vllm_deepseek_ocr.pipeline.page import PageOutput

_MOST_FIGURE_BYTES = 32 * 2**20


class ReorderBuffer:
    def __init__(self, most_pages: int) -> None:
        self._most_pages, self._reserved = most_pages, 0
        self._finished: dict[int, PageOutput] = {}
        self._figure_bytes = 0
        self._changed = asyncio.Condition()

    async def reserve(self) -> None:
        """Wait until another page may be started."""
        async with self._changed:
            await self._changed.wait_for(self._has_space)
            self._reserved += 1

    async def put(self, output: PageOutput) -> None:
        async with self._changed:
            self._finished[output.result.number] = output
            self._figure_bytes += _figure_bytes(output)
            self._changed.notify_all()

    async def get(self, number: int) -> PageOutput:
        """The page keeps its space until it is removed."""
        async with self._changed:
            await self._changed.wait_for(lambda: number in self._finished)
            return self._finished[number]

    async def remove(self, number: int) -> None:
        async with self._changed:
            self._figure_bytes -= _figure_bytes(self._finished.pop(number))
            self._reserved -= 1
            self._changed.notify_all()

    def _has_space(self) -> bool:
        return self._reserved < self._most_pages and self._figure_bytes <= _MOST_FIGURE_BYTES


def _figure_bytes(output: PageOutput) -> int:
    return sum(map(len, output.figures.values()))
