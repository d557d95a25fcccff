"""The one interface between the page pipeline and whatever runs the model."""

import base64
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from PIL import Image

from vllm_deepseek_ocr.core.drafts import NO_DRAFT, Draft
from vllm_deepseek_ocr.core.imaging.packing import Packed, as_png
from vllm_deepseek_ocr.core.names import NO_DRAFTS


@dataclass
class ScoredText:
    """An answer's text, with each token's logprob if those were asked for."""

    text: str = ""
    starts: list[int] = field(default_factory=list)  # Of each token, in the text.
    logprobs: list[float] = field(default_factory=list)

    @classmethod
    def joined(cls, parts: Iterable["ScoredText"]) -> "ScoredText":
        """Join texts with a blank line between them, which belongs to no token."""
        whole = cls()
        for index, part in enumerate(parts):
            whole.text += "\n\n" * bool(index)
            whole.starts += [len(whole.text) + start for start in part.starts]
            whole.logprobs += part.logprobs
            whole.text += part.text
        return whole

    def add(self, text: str, tokens: Iterable[tuple[str, float]]) -> None:
        """Append text and its tokens. A token for part of a character starts at that character."""
        start = len(self.text)
        self.text += text
        for piece, logprob in tokens:
            self.starts.append(min(start, len(self.text)))
            self.logprobs.append(logprob)
            start += len(piece)

    def up_to(self, end: int) -> "ScoredText":
        count = bisect_left(self.starts, end) if end < len(self.text) else len(self.starts)
        return ScoredText(self.text[:end], self.starts[:count], self.logprobs[:count])

    def over(self, start: int, end: int) -> range:
        """Return the indices of the tokens that wrote this part of the text."""
        first_start = self.starts[bisect_right(self.starts, start) - 1]
        return range(bisect_left(self.starts, first_start), bisect_left(self.starts, end))


class PageRefusedError(Exception):
    """The engine works, but gives no answer for this page."""


@dataclass(frozen=True)
class Request:
    pixels: Packed | None
    prompt: str
    options: Mapping[str, Any] = field(default_factory=dict)  # For the processor.
    extra_args: Mapping[str, Any] = field(default_factory=dict)  # For the repeat guard.
    draft: Draft = NO_DRAFT
    embeddings: bytes = b""  # A NumPy file, in place of the picture.
    end_tokens: tuple[int, ...] = ()
    template_options: Mapping[str, Any] = field(default_factory=dict)
    logprobs: bool = False
    refuses_drafts: bool = False  # Not even drafts from the answer so far are wanted.

    def all_extra_args(self, with_draft: bool) -> dict[str, Any]:
        draft = {NO_DRAFTS: 1} if self.refuses_drafts else self.draft.as_extra_args()
        return {**self.extra_args, **(draft if with_draft and self.draft else {})}

    def for_a_blank(self) -> "Request":
        """Return this request for a blank picture, which tells a bad page from a broken engine."""
        white = np.full((256, 256), 255, np.uint8)
        return replace(self, pixels=white, embeddings=b"", extra_args={}, draft=NO_DRAFT)

    def messages(self, *, as_json: bool = False) -> list[Any]:
        """Build the chat messages. Encoding a page is too slow for the event loop's thread."""
        image: dict[str, Any]
        if self.pixels is None:
            content = base64.b64encode(self.embeddings).decode()
            image = {"type": "image_embeds", "image_embeds": content}
        elif as_json:
            url = f"data:image/png;base64,{base64.b64encode(as_png(self.pixels)).decode()}"
            image = {"type": "image_url", "image_url": {"url": url}}
        else:
            # A grey page stays grey while it waits. The processor makes it RGB.
            image = {"type": "image_pil", "image_pil": Image.fromarray(self.pixels)}
        return [{"role": "user", "content": [image, {"type": "text", "text": self.prompt}]}]


@dataclass(frozen=True)
class Answer:
    output: ScoredText
    is_whole: bool  # The model ended it, rather than a limit or the listener.
    # Only an engine in this process counts these.
    prompt_tokens: int = 0
    output_tokens: int = 0


@dataclass
class EngineStats:
    connection_failures: int = 0
    # These count only the answers for which the engine reported how its drafts did.
    drafted_tokens: int = 0
    drafted_steps: int = 0

    def add_drafted(self, tokens: int, metrics: Mapping[str, Any]) -> None:
        """Count one answer, from vLLM's metrics of its speculative decoding."""
        # Each step gives one token besides its accepted drafts, and some steps have no drafts.
        steps = tokens - metrics["num_accepted_draft_tokens"]
        # Drafts that lie beyond the answer's end count as accepted, and are not among its tokens.
        self.drafted_steps += max(steps, 1 + metrics["num_spec_steps"])
        self.drafted_tokens += tokens

    def add(self, other: "EngineStats") -> None:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)

    def take(self) -> "EngineStats":
        """Return the counts so far, and reset them."""
        taken = replace(self)
        vars(self).update(vars(EngineStats()))
        return taken


class Listener(Protocol):
    def add(self, text: str) -> bool:
        """Take more of the answer, and say whether to stop."""

    def restart(self) -> None:
        """Forget the answer so far: it is being asked for again."""


class Engine(Protocol):
    model: str
    checkpoint: str  # The folder or hub name behind `model`, if a server tells it.
    stats: EngineStats

    def start(self, drafts: bool) -> int:
        """Start, with drafts if we can choose. Return how many pages keep the batch full."""

    async def read(self, request: Request, listener: Listener) -> Answer:
        """Stream the greedy answer with special tokens. Raises PageRefusedError or EngineError."""

    async def close(self) -> None: ...
