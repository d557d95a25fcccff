"""Limits the number of requests under way, and drops a slow upload to make room for a new one."""

import asyncio
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from vllm_deepseek_ocr.apps.server import metrics
from vllm_deepseek_ocr.apps.server.protocol import HttpError
from vllm_deepseek_ocr.apps.server.settings import ServerSettings

_SLOWEST = 16_000  # The lowest acceptable upload rate, in bytes a second.
_GRACE_SECONDS = 5  # An upload that lags by more than this may be dropped for a new request.


def _now() -> float:
    return asyncio.get_running_loop().time()


@dataclass(eq=False)
class Ticket:
    """One admitted request, with the progress of its upload."""

    client: str  # The client's IP address.
    path: Path  # A temporary file for the request's document.
    timeout: float
    began: float = field(default_factory=_now)
    received: int = 0
    upload: asyncio.Timeout | None = None  # Set only while the body is arriving.
    refusal: HttpError | None = None

    @asynccontextmanager
    async def uploading(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self.timeout) as self.upload:
                yield
        except TimeoutError:
            raise self.refusal or HttpError(
                f"The upload stalled for {self.timeout:g} s (--client-timeout), or fell as far "
                f"behind {_SLOWEST // 1000} kB a second.",
                408,
            ) from None
        finally:
            self.upload = None

    def count(self, size: int) -> None:
        """Record that `size` more bytes have arrived, and move the upload's deadline."""
        self.received += size
        if self.upload and not self.refusal and not self.upload.expired():
            self.upload.reschedule(_now() + self.timeout - max(0, self.lag))

    @property
    def lag(self) -> float:
        """How many seconds the upload is behind one at the lowest acceptable rate."""
        return _now() - self.began - self.received / _SLOWEST

    def refuse(self, refusal: HttpError) -> None:
        assert self.upload is not None
        self.refusal = refusal
        self.upload.reschedule(_now())


class Admission:
    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._tickets: set[Ticket] = set()

    @contextmanager
    def ticket(self, client: str) -> Iterator[Ticket]:
        if len(self._tickets) >= (most := self._settings.max_documents):
            busy = f"The server is reading {most} documents (--max-documents). Try again soon."
            if not (displaced := self._displaced_by(client)):
                raise HttpError(busy, 429)
            displaced.refuse(HttpError(f"The upload had to make way. {busy}", 429))
            self._tickets.remove(displaced)
        with tempfile.TemporaryDirectory(prefix="vllm-ocr-") as folder:
            ticket = Ticket(client, Path(folder, "document"), self._settings.client_timeout)
            self._tickets.add(ticket)
            try:
                with metrics.DOCUMENTS.track_inprogress():
                    yield ticket
            finally:
                self._tickets.discard(ticket)

    def _displaced_by(self, client: str) -> Ticket | None:
        """Return the upload to drop: the slowest that lags, or whose client has over its share."""
        held = Counter(ticket.client for ticket in self._tickets)
        candidates = (
            ticket
            for ticket in self._tickets
            if ticket.upload and not ticket.upload.expired()
            if ticket.lag > _GRACE_SECONDS or held[ticket.client] > held[client] + 1
        )
        return max(candidates, key=lambda ticket: ticket.lag, default=None)
