"""What `convert` needs to know about a model family."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.core.schema import Block


@dataclass(frozen=True)
class Task:
    name: str  # A named task, "locate", or "prompt" for the user's own words.
    prompt: str

    @property
    def transcribes(self) -> bool:
        """Whether the answer is the page's text, so that it can be checked and read in parts."""
        return self.name in ("markdown", "text", "lines")


# From a task's name, text to find, or a prompt. Raises ValueError for what the model lacks.
TaskChoice = Callable[[str | None, str | None, str | None], Task]


@dataclass(frozen=True)
class Strips:
    """How to cut a page for a model that would shrink it too far."""

    letters: int  # A page with no more than these is sent whole.
    pixels: int  # A larger page is first shrunk to so many.
    height: Callable[[int], int]  # The most for a strip of this width.
    aspect: float  # A flatter strip is padded to this width over height.


@dataclass(frozen=True)
class Reader:
    name: str
    task: TaskChoice
    # From the output, the picture's size and the task's name. Takes any text at all.
    parse: Callable[[str, Size, str], list[Block]]
    models: str | None = None  # A pattern in the names of its models, in lower case with hyphens.
    architecture: str = ""  # A pattern for that of its models' configs.
    shares_architecture: bool = False  # With other models, so that the name must agree too.
    # Request arguments that may break a loop.
    stronger_guard: Mapping[str, Any] = field(default_factory=dict)
    end_tokens: tuple[int, ...] = ()  # Besides those that the checkpoint names.
    template_options: Mapping[str, Any] = field(default_factory=dict)
    stripped_table: re.Pattern[str] | None = None  # What is left of one without special tokens.
    has_modes: bool = False
    suits_drafts: bool = True
    strips: Strips | None = None


def named_tasks(reader: str, prompts: Mapping[str, str]) -> TaskChoice:
    def choose(task: str | None, find: str | None, prompt: str | None) -> Task:
        if find is not None or (task is not None and task not in prompts):
            tasks = f"{', '.join(prompts)} task{'s' * (len(prompts) > 1)}"
            raise ValueError(f"{reader} has only the {tasks}. For others, give a prompt.")
        if prompt is None:
            return Task(task or "markdown", prompts[task or "markdown"])
        if task is not None:
            raise ValueError("Give only one of task, find and prompt.")
        return Task(next((name for name in prompts if prompts[name] == prompt), "prompt"), prompt)

    return choose
