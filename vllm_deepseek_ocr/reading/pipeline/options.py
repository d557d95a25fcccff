"""The options that `convert` and `serve` share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.core.options import OptionSet, limit, option
from vllm_deepseek_ocr.reading.engines.engine import Engine
from vllm_deepseek_ocr.reading.families.catalog import READERS
from vllm_deepseek_ocr.reading.families.family import Reader, Task
from vllm_deepseek_ocr.reading.pipeline.second_reader import CHOICES, SecondReader
from vllm_deepseek_ocr.reading.rendering.workers import USUAL_MEGABYTES, WorkerPool

_CHECKING = "checking"


@dataclass(frozen=True, kw_only=True)
class PipelineOptions(OptionSet):
    reader: str | None = option(
        None, "for a model whose config does not tell its family", group="model", choices=READERS
    )
    drafts: bool = option(True, "do not draft from a PDF's text", group="model")
    check: bool = option(True, "compare nothing with the page", group=_CHECKING)
    repair: bool = option(True, "report findings, and leave the model's words", group=_CHECKING)
    second_reader: str = option(
        "auto", "for pages without text (default: auto)", group=_CHECKING, choices=CHOICES
    )
    tesseract_languages: str | None = option(
        None, "those of the scans (default: by each page)", group=_CHECKING, metavar="eng+deu"
    )
    concurrency: int | None = limit(None, "pages under way at once", int, "N")
    render_timeout: float = limit(120, "how long rendering one page may take", float, "SECONDS")
    render_memory_mb: float = limit(USUAL_MEGABYTES, "and how much memory", float, "MB")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.second_reader not in CHOICES:
            choices = ", ".join(CHOICES)
            raise UsageError(f"second_reader is one of {choices}, not {self.second_reader!r}.")

    def find_second_reader(self) -> SecondReader:
        choice = self.second_reader if self.check else "none"
        return SecondReader.found(choice, self.tesseract_languages)


@dataclass(frozen=True)
class PipelineConfig:
    engine: Engine
    workers: WorkerPool
    reader: Reader
    task: Task
    processor_options: Mapping[str, Any]
    drafts: bool
    may_turn: bool = True
    logprobs: bool = False
    keeps_figures: bool = True  # Otherwise they get names and boxes, and no files.
    checks: bool = False
    repairs: bool = False
    second_reader: SecondReader = field(default_factory=SecondReader)

    @property
    def wants_drafts(self) -> bool:
        """For an engine of our own. Scans get them too, from the output's history."""
        return self.drafts and self.task.transcribes and self.reader.suits_drafts
