"""How many of the jobs' documents are open: enough to fill the batch, and few to read again after
a crash."""

import asyncio
from dataclasses import dataclass

_OPENED_AT_ONCE = 4


@dataclass(eq=False)
class Share:
    """One document's."""

    pages: float


class PageBudget:
    """First come, first served, so jobs take turns."""

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._shares: set[Share] = set()
        self._queue, self._changed = asyncio.Lock(), asyncio.Event()

    async def take(self) -> Share:
        most = 2 * self._concurrency
        async with self._queue:
            while sum(share.pages for share in self._shares) >= most:
                self._changed.clear()
                await self._changed.wait()
        self._shares.add(share := Share(most / _OPENED_AT_ONCE))
        return share

    def note_length(self, share: Share, pages: int) -> None:
        """Even the longest document leaves room for another."""
        share.pages = min(pages, self._concurrency)
        self._changed.set()

    def release(self, share: Share, *_: object) -> None:
        self._shares.discard(share)
        self._changed.set()
