"""When a server's answer is overdue. A page may queue for long, but not stall."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass


@dataclass(eq=False)
class _Stream:
    timeout: asyncio.Timeout
    last_extended: float | None = None  # By a token of its own.


class Deadlines:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._streams: list[_Stream] = []  # In the order of their requests.

    @asynccontextmanager
    async def watch(self) -> AsyncIterator[Callable[[], None]]:
        """Gives what to call at each token. Raises TimeoutError."""
        async with asyncio.timeout(self._seconds) as timeout:
            self._streams.append(stream := _Stream(timeout))
            try:
                yield lambda: self._extend(stream)
            finally:
                self._streams.remove(stream)

    def _extend(self, stream: _Stream) -> None:
        """A token is progress for its own request, and for those that queue behind it."""
        now = asyncio.get_running_loop().time()
        if stream.last_extended is not None and now - stream.last_extended < self._seconds / 20:
            return
        stream.last_extended = now
        for other in self._streams[self._streams.index(stream) :]:
            if (other is stream or other.last_extended is None) and not other.timeout.expired():
                other.timeout.reschedule(now + self._seconds)
