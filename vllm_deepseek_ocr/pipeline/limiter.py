"""How many pages are under way at once: enough to fill the batch, within a bound on memory."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

# Of pixels, on average: an A4 page takes 6 MB, or 2 MB if it is grey. Larger ones mean fewer pages.
_BYTES_A_PAGE = 8 * 2**20
_LEAST_BYTES, _MOST_BYTES = 128 * 2**20, 2 * 2**30


@dataclass(eq=False)
class Slot:
    """Held by a page from before it is rendered until its result has been handed on."""

    _changed: Callable[[], None]
    size: int = 0
    is_rendered: asyncio.Event = field(default_factory=asyncio.Event)
    is_released: bool = False
    has_made_way: bool = False

    def make_way(self) -> None:
        """If it is still being rendered, it does not count until that is over."""
        self.has_made_way = not self.is_rendered.is_set()
        self._changed()

    def rendered(self, size: int) -> None:
        self.size = size
        self.is_rendered.set()
        self._changed()

    def release(self, *_: object) -> None:
        """Made to be a task's done callback, which runs even if the task never started."""
        self.is_released = True
        self.rendered(0)


class PageLimiter:
    """First come, first served, so documents that each ask for one slot at a time alternate."""

    def __init__(self, pages: int, rendered_at_once: int) -> None:
        self.most_pages, self._most_rendering = pages, rendered_at_once
        self._most_bytes = min(max(pages * _BYTES_A_PAGE, _LEAST_BYTES), _MOST_BYTES)
        self._slots: list[Slot] = []
        self._queue, self._changed = asyncio.Lock(), asyncio.Event()

    async def acquire(self) -> Slot:
        await self._wait_for_room()
        self._slots.append(slot := Slot(self._changed.set))
        return slot

    async def note_rendered(self, slot: Slot, size: int) -> None:
        if slot.has_made_way:
            await self._wait_for_room()
            slot.has_made_way = False
        slot.rendered(size)

    async def _wait_for_room(self) -> None:
        async with self._queue:
            while self._is_full():
                self._changed.clear()
                await self._changed.wait()

    def _is_full(self) -> bool:
        self._slots = [slot for slot in self._slots if not slot.is_released]
        slots = [slot for slot in self._slots if not slot.has_made_way]
        return (
            len(slots) >= self.most_pages
            or sum(not slot.is_rendered.is_set() for slot in slots) >= self._most_rendering
            or sum(slot.size for slot in slots) >= self._most_bytes
        )
