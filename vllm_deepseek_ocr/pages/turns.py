"""Whose job a worker does next, so that documents that are slow to render hold up no others."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

# A server sets this for each request, and the request's tasks inherit it.
OWNER: ContextVar[object] = ContextVar("owner", default=None)
SLOW_SECONDS = 2
_MOST_EXTRA_WORKERS = 16


@dataclass(eq=False)
class _Turn:
    owner: object = field(default_factory=OWNER.get)
    has_come: asyncio.Event = field(default_factory=asyncio.Event)
    is_slow: bool = False


class Turns:
    """A free worker goes to the owner that has fewest.

    An owner that has none does not wait for slow jobs: it gets an extra worker.
    """

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._waiting: list[_Turn] = []
        self._running: list[_Turn] = []

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        self._waiting.append(turn := _Turn())
        timer = None
        try:
            self._hand_out()
            await turn.has_come.wait()
            timer = asyncio.get_running_loop().call_later(SLOW_SECONDS, self._note_slow, turn)
            yield
        finally:
            if timer:
                timer.cancel()
            (self._running if turn.has_come.is_set() else self._waiting).remove(turn)
            self._hand_out()

    def _note_slow(self, turn: _Turn) -> None:
        turn.is_slow = True
        self._hand_out()

    def _hand_out(self) -> None:
        while self._waiting and len(self._running) < self._workers + _MOST_EXTRA_WORKERS:
            held = Counter(turn.owner for turn in self._running)
            turn = min(self._waiting, key=lambda turn: held[turn.owner])
            in_the_way = [one for one in self._running if held[turn.owner] or not one.is_slow]
            if len(in_the_way) >= self._workers:
                return
            self._waiting.remove(turn)
            self._running.append(turn)
            turn.has_come.set()
