"""The options for reading, which `convert` and the service share, and the keys of stored pages."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import PurePath
from typing import Any

from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.core.options import Key, OptionSet, limit, option
from vllm_deepseek_ocr.core.schema import digest
from vllm_deepseek_ocr.reading.engines.engine import Engine
from vllm_deepseek_ocr.reading.families.catalog import FAMILIES, TASK_NAMES, family_named
from vllm_deepseek_ocr.reading.families.family import Family, Task
from vllm_deepseek_ocr.reading.pipeline.scans import CHOICES, TesseractReader
from vllm_deepseek_ocr.reading.rendering.workers import USUAL_MEGABYTES, WorkerPool

# vLLM's flags that people change to get past a crash or to go faster. They stay out of the key.
_MEMORY = (
    r"gpu-memory-utilization|kv-cache-memory-bytes|num-gpu-blocks-override|block-size"
    r"|(mm-processor|encoder)-cache-(gb|size)|(cpu-|kv-)?offload.*|enforce-eager"
)
_BATCH = r"max-num-.*|enable-(prefix-caching|chunked-prefill)|async-scheduling|renderer-num-workers"
_PARALLEL = (
    r"(.*-)?parallel(-.*)?|[tpe]p|[dp]cp|dp[a-z]?|distributed-.*|mm-encoder-tp-mode|device-ids"
    r"|disable-custom-all-reduce"
)
_OTHER = r"spec-.*|speculative-config|sc|download-dir|hf-token|enable-mm-embeds"
_HARMLESS = re.compile(rf"--?(no-)?({_MEMORY}|{_BATCH}|{_PARALLEL}|{_OTHER})(\..*)?")
# Stored keys hash these options by position. Never add one: `added_to` covers new options.
_IN_FIXED_PLACES = (
    *("reader", "task", "find", "prompt", "mode", "max_tiles", "keep_orientation"),
    *("check", "repair", "second_reader", "tesseract_languages"),
)
_model = partial(option, group="model", key="resume")
_view = partial(_model, convert_only=True)
_task = partial(option, group="task", key="resume", convert_only=True)
_checking = partial(option, group="checking", key="checking")


@dataclass(frozen=True, kw_only=True)
class ReadingOptions(OptionSet):
    """How pages are read. Each field is a flag of both commands, and a keyword of `convert`."""

    keep_orientation: bool = option(False, "never turn a page", key="resume", convert_only=True)

    reader: str | None = _model(
        None, "for a model whose config does not tell its family", choices=FAMILIES
    )
    mode: str | None = _view(
        None, "tiny, small, base, large or gundam (the default)", metavar="NAME"
    )
    max_tiles: int | None = _view(
        None, "2 to 9 (default: 6); for Unlimited-OCR, up to 32", type=int, metavar="N"
    )
    drafts: bool = _model(True, "do not draft from a PDF's text", key=None)

    task: str | None = _task(None, "default: markdown", choices=TASK_NAMES)
    find: str | None = _task(None, "locate this text on each page", metavar="TEXT")
    prompt: str | None = _task(None, "your own words for the model", metavar="TEXT")

    check: bool = _checking(True, "compare nothing with the page")
    repair: bool = _checking(True, "report findings, and leave the model's words")
    second_reader: str = _checking(
        "auto", "for pages without text (default: auto)", choices=CHOICES
    )
    tesseract_languages: str | None = _checking(
        None, "those of the scans (default: by each page)", metavar="eng+deu"
    )

    concurrency: int | None = limit(None, "pages under way at once", int, "N")
    render_timeout: float = limit(120, "how long rendering one page may take", float, "SECONDS")
    render_memory_mb: float = limit(USUAL_MEGABYTES, "and how much memory", float, "MB")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.second_reader not in CHOICES:
            choices = ", ".join(CHOICES)
            raise UsageError(f"second_reader is one of {choices}, not {self.second_reader!r}.")
        if re.search("[\ud800-\udfff]", f"{self.prompt}{self.find}"):
            raise UsageError("The prompt is not valid UTF-8. Check the terminal's encoding.")

    @property
    def processor_options(self) -> dict[str, Any]:
        given = {"mode": self.mode, "max_tiles": self.max_tiles}
        return {name: value for name, value in given.items() if value is not None}

    def task_for(self, family: Family, model: str) -> Task:
        """Return the task, or refuse options that do not suit `model`, a name or architecture."""
        try:
            if self.processor_options:
                if family.processor is None:
                    raise ValueError(f"{family.name} has no modes or tiles to choose from.")
                family.processor(model).updated(self.processor_options)
            return family.task(self.task, self.find, self.prompt)
        except ValueError as error:
            raise UsageError(str(error)) from None

    def find_tesseract(self, at_once: int = 1) -> TesseractReader:
        choice = self.second_reader if self.check else "none"
        return TesseractReader.found(choice, self.tesseract_languages, at_once)

    def added_to(self, key: Key) -> list[tuple[str, Any]]:
        """List the names and values that a key holds besides its fixed part.

        An option is left out while it has its default, so that adding one changes no stored key.
        """
        marked = (f for f in fields(self) if f.metadata.get("key") == key)
        return sorted(
            (f.name, value)
            for f in marked
            if f.name not in _IN_FIXED_PLACES and (value := getattr(self, f.name)) != f.default
        )

    def resume_key(self, model: str, checkpoint: str = "", vllm_flags: Iterable[str] = ()) -> str:
        """Return a digest of all that the model's answers depend on, except the input."""
        family = family_named(self.reader)
        prompt = family.task(self.task, self.find, self.prompt).prompt
        # Replicas may keep the checkpoint in other folders.
        names = str(PurePath(model)), PurePath(checkpoint or model).name
        fixed = names, family.name, prompt, self.processor_options, self.keep_orientation
        return digest(*fixed, _flags_that_matter(vllm_flags), *self.added_to("resume"))


def _flags_that_matter(words: Iterable[str]) -> list[list[str]]:
    """List vLLM's flags that may change an answer, the same however they were spelled."""
    flags: list[list[str]] = [[""]]
    for word in words:
        if re.match("--?[a-z]", word):
            name, *value = word.split("=", 1)
            flags.append([name.replace("_", "-"), *value])
        else:
            flags[-1].append(word)
    kept = (flag for flag in flags if any(flag) and not _HARMLESS.fullmatch(flag[0]))
    return sorted(kept, key=lambda flag: flag[0])  # A repeated flag keeps its order, which counts.


@dataclass(frozen=True)
class PipelineConfig:
    """Everything that reading a page needs: the options, and what was found or started for them."""

    engine: Engine
    workers: WorkerPool
    options: ReadingOptions
    family: Family
    task: Task
    tesseract: TesseractReader = field(default_factory=TesseractReader)
    logprobs: bool = False
    keeps_figures: bool = True  # Otherwise figures get names and boxes, and no files.

    @property
    def checks(self) -> bool:
        """Whether answers are compared with the page."""
        return self.options.check and self.task.transcribes

    @property
    def checking_key(self) -> str:
        """A digest of how pages are checked. It is separate, so that unchecked pages stay valid."""
        options = self.options
        fixed = options.repair, options.second_reader, options.tesseract_languages
        return digest(*fixed, *options.added_to("checking")) if self.checks else "none"

    @property
    def wants_drafts(self) -> bool:
        """Whether pages get drafts, and our own engine starts with them."""
        return self.options.drafts and self.task.transcribes and self.family.suits_drafts
