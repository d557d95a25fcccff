"""What `convert` needs to know about a model family."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from vllm_deepseek_ocr.readers.blocks import Block, Size


@dataclass(frozen=True)
class Task:
    name: str  # A named task, "locate", or "prompt" for the user's own words.
    prompt: str

    @property
    def transcribes(self) -> bool:
        """Whether the answer is the page's text, so that it can be checked and read in parts."""
        return self.name in ("markdown", "text", "lines")


@dataclass(frozen=True)
class Reader:
    name: str
    # From a task's name, text to find, or a prompt. Raises ValueError for what the model lacks.
    task: Callable[[str | None, str | None, str | None], Task]
    # From the output, the picture's size and the task's name. Takes any text at all.
    parse: Callable[[str, Size, str], list[Block]]
    # Request arguments that may break a loop.
    stronger_guard: Mapping[str, Any] = field(default_factory=dict)
    has_modes: bool = False
