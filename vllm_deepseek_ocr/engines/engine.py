"""The one interface between the page pipeline and whatever runs the model."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol


class PageRefusedError(Exception):
    """The engine works, but gives no answer for this page."""


@dataclass(frozen=True)
class Request:
    png: bytes
    prompt: str
    options: Mapping[str, Any] = field(default_factory=dict)  # For the processor.
    extra_args: Mapping[str, Any] = field(default_factory=dict)  # For the repeat guard.

    def messages(self) -> list[Any]:
        url = f"data:image/png;base64,{base64.b64encode(self.png).decode()}"
        image = {"type": "image_url", "image_url": {"url": url}}
        return [{"role": "user", "content": [image, {"type": "text", "text": self.prompt}]}]


class Listener(Protocol):
    def add(self, text: str) -> bool:
        """Take more of the answer, and say whether to stop."""

    def restart(self) -> None:
        """Forget the answer so far: it is being asked for again."""


class Engine(Protocol):
    model: str
    connection_failures: int

    def start(self) -> int:
        """Get ready, if need be, and say how many pages at once keep the batch full."""

    async def read(self, request: Request, listener: Listener) -> bool:
        """Stream the greedy answer, special tokens included. True if the model finished it.

        Raises PageRefusedError or EngineError.
        """

    async def close(self) -> None: ...
