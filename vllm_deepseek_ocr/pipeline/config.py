"""How every page of a run, or of one request to the server, is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vllm_deepseek_ocr.engines.engine import Engine
from vllm_deepseek_ocr.pages.workers import WorkerPool
from vllm_deepseek_ocr.pipeline.second_reader import SecondReader
from vllm_deepseek_ocr.readers.reader import Reader, Task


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
