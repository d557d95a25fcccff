"""What the pipeline needs to know about a model family."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.core.imaging.modes import Options
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.reading.rendering.regions import Region
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage
from vllm_deepseek_ocr.reading.rendering.workers import WorkerPool


@dataclass(frozen=True)
class Task:
    """What the model is asked to do."""

    name: str  # A named task, "locate", or "prompt" for the user's own words.
    prompt: str

    @property
    def transcribes(self) -> bool:
        """Whether the answer is the page's text, so that it can be checked and read in parts."""
        return self.name in ("markdown", "text", "lines")


class Ask(Protocol):
    """How a family's `read` gets answers. Await one call at a time."""

    workers: WorkerPool  # For slow work on pixels, such as `regions.cut`.

    async def __call__(
        self, region: Region | None = None, task: Task | None = None
    ) -> Sequence[Block]:
        """Send the page or a region, and return the parsed answer with its boxes on the page.

        The default task is the user's. The pipeline watches for loops, retries, and records each
        answer. It notes a failure for the page's status, and returns whatever was read.
        """


async def read_whole(page: RenderedPage, ask: Ask) -> Sequence[Block]:
    """Read a page with one request, as most families do."""
    return await ask()


@dataclass(frozen=True, kw_only=True)
class Family:
    """Models that are asked in the same way and answer in the same form."""

    name: str  # For --reader, and `reader` in document.json.
    prompts: Mapping[str, str]  # By the task's name. "markdown" is the default task.
    # Turns an answer, the picture's size and the task's name into blocks. It must take any text.
    parse: Callable[[str, Size, str], list[Block]]
    # Transcribes a page, or each part of an oversized one. Other tasks are always one request.
    read: Callable[[RenderedPage, Ask], Awaitable[Sequence[Block]]] = read_whole
    # If `read` only joins answers to the user's task: the pattern that splits `raw` back into them.
    between_answers: re.Pattern[str] | None = None
    # Takes the place of `prompts` in `task`, for a family that can also find text.
    prompt_for: Callable[[str | None, str | None, str | None], str] | None = None

    # How its models are recognised.
    models: str | None = None  # A pattern found in their names, in lower case with hyphens.
    publisher: str = ""  # The hub account whose model names are trusted without a config.
    architecture: str = ""  # A pattern for the architecture in their configs.
    shares_architecture: bool = False  # Unrelated models have it too, so the name must also fit.
    # Recognises a config that names another family's architecture.
    owns_config: Callable[[Mapping[str, Any]], bool] | None = None

    # What a request holds besides the picture and the prompt.
    stronger_guard: Mapping[str, Any] = field(default_factory=dict)  # For a retry after a loop.
    end_tokens: tuple[int, ...] = ()  # Besides those that the checkpoint names.
    template_options: Mapping[str, Any] = field(default_factory=dict)
    # Gives the default modes and tiles for a model's name or architecture, if it has any.
    processor: Callable[[str], Options] | None = None
    suits_drafts: bool = True

    # Finds a table in an answer from which a server has dropped the special tokens.
    stripped_table: re.Pattern[str] | None = None

    @property
    def needs_replay(self) -> bool:
        """Whether only `read` can turn the answers into blocks, so that a page stores them all."""
        return self.read is not read_whole and self.between_answers is None

    def task(
        self, name: str | None = None, find: str | None = None, prompt: str | None = None
    ) -> Task:
        """Return the task for a name, text to find, or a prompt. Raises ValueError."""
        if self.prompt_for:
            text = self.prompt_for(name, find, prompt)
        elif find is not None or (name is not None and name not in self.prompts):
            tasks = f"{', '.join(self.prompts)} task{'s' * (len(self.prompts) > 1)}"
            raise ValueError(f"{self.name} has only the {tasks}. For others, give a prompt.")
        elif prompt is not None and name is not None:
            raise ValueError("Give only one of task, find and prompt.")
        else:
            text = self.prompts[name or "markdown"] if prompt is None else prompt
        if prompt is not None:
            name = next((one for one in self.prompts if self.prompts[one] == prompt), "prompt")
        return Task("locate" if find is not None else name or "markdown", text)


def own_name(model: str) -> str:
    """Return a model's name without its owner or its parent folders, which may be misleading."""
    return re.sub(r"/snapshots/\w+$", "", model.rstrip("/")).rpartition("/")[2]
