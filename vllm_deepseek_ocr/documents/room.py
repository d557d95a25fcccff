"""How many pages are under way at once: enough to fill the batch, within a bound on memory."""

import asyncio

_MOST_BYTES = 128 * 2**20  # Of pictures. Each is held a few times over while it is being sent.


class Room:
    """One feeder enters pages. A page is drawn, then held until its result is saved."""

    def __init__(self, pages: int, drawn_at_once: int) -> None:
        self._most_pages, self._most_drawing = pages, drawn_at_once
        self._pages = self._drawing = self._bytes = 0
        self._changed = asyncio.Event()

    async def enter(self) -> None:
        while (
            self._pages >= self._most_pages
            or self._drawing >= self._most_drawing
            or self._bytes >= _MOST_BYTES
        ):
            self._changed.clear()
            await self._changed.wait()
        self._pages += 1
        self._drawing += 1

    def drawn(self, size: int) -> None:
        self._drawing -= 1
        self._bytes += size
        self._changed.set()

    def leave(self, size: int | None) -> None:
        """`size` is None for a page that was never drawn."""
        self._pages -= 1
        self._drawing -= size is None
        self._bytes -= size or 0
        self._changed.set()
