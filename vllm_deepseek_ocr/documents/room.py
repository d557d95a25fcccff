"""How many pages are under way at once: enough to fill the batch, within a bound on memory."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

# Of pixels, on average: an A4 page takes 6 MB, or 2 MB if it is grey. Larger ones mean fewer pages.
_BYTES_A_PAGE = 8 * 2**20
_LEAST_BYTES, _MOST_BYTES = 128 * 2**20, 2 * 2**30


@dataclass(eq=False)
class Place:
    """A page's, from before it is drawn until its result is out of the way."""

    _changed: Callable[[], None]
    size: int = 0
    is_drawn: asyncio.Event = field(default_factory=asyncio.Event)
    has_left: bool = False

    def drawn(self, size: int) -> None:
        self.size = size
        self.is_drawn.set()
        self._changed()

    def leave(self, *_: object) -> None:
        """Made to be a task's done callback, which runs even if the task never started."""
        self.has_left = True
        self.drawn(0)


class Room:
    """Those who wait enter in turn, so documents that each bring one page at a time alternate."""

    def __init__(self, pages: int, drawn_at_once: int) -> None:
        self.most_pages, self._most_drawing = pages, drawn_at_once
        self._most_bytes = min(max(pages * _BYTES_A_PAGE, _LEAST_BYTES), _MOST_BYTES)
        self._places: list[Place] = []
        self._door, self._changed = asyncio.Lock(), asyncio.Event()

    async def enter(self) -> Place:
        async with self._door:
            while self._is_full():
                self._changed.clear()
                await self._changed.wait()
            self._places.append(place := Place(self._changed.set))
            return place

    def _is_full(self) -> bool:
        places = self._places = [place for place in self._places if not place.has_left]
        return (
            len(places) >= self.most_pages
            or sum(not place.is_drawn.is_set() for place in places) >= self._most_drawing
            or sum(place.size for place in places) >= self._most_bytes
        )
