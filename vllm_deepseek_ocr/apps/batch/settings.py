"""The options of `convert`. Its flags and its Python arguments both come from these fields."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.core.imaging.modes import OCR, OCR2, UNLIMITED, UNLIMITED2, Options
from vllm_deepseek_ocr.core.options import limit, option, page_ranges
from vllm_deepseek_ocr.core.schema import PageResult, digest
from vllm_deepseek_ocr.documents.formats.catalog import (
    CHUNKS,
    FORMATS,
    REVIEW,
    Format,
    formats_named,
)
from vllm_deepseek_ocr.reading.families.catalog import (
    DEFAULT_MODEL,
    READERS,
    TASK_NAMES,
    choose_reader,
    own_name,
    reader_named_in,
)
from vllm_deepseek_ocr.reading.families.family import Reader, Task
from vllm_deepseek_ocr.reading.pipeline.options import PipelineOptions

# Flags that one changes to get past a crash or to go faster.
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
_FORMATS, _MACHINES = "formats", "several machines"
USUAL_CHUNK, _SMALLEST_CHUNK = 2000, 50


def text_flags(words: Iterable[str]) -> list[list[str]]:
    """Each flag that matters with its values, the same however they were spelled and ordered."""
    flags: list[list[str]] = [[""]]
    for word in words:
        if re.match("--?[a-z]", word):
            name, *value = word.split("=", 1)
            flags.append([name.replace("_", "-"), *value])
        else:
            flags[-1].append(word)
    kept = (flag for flag in flags if any(flag) and not _HARMLESS.fullmatch(flag[0]))
    return sorted(kept, key=lambda flag: flag[0])  # Of a flag that is given twice, the last counts.


def redone_pages(redo: str | int | Iterable[int] | None) -> Callable[[PageResult], bool]:
    if isinstance(redo, str) and redo.strip().lower() == "doubtful":
        return lambda page: page.is_doubtful
    ranges = [] if redo is None else page_ranges(redo)
    return lambda page: any(first <= page.number <= last for first, last in ranges)


@dataclass(frozen=True, kw_only=True)
class Settings(PipelineOptions):
    pages: str | int | Iterable[int] | None = option(
        None, "only these pages of each file, counting from 1", metavar="1-3,7"
    )
    password: str | None = option(None, "for PDFs that need one", is_secret=True, metavar="TEXT")
    redo: str | int | Iterable[int] | None = option(
        None, "read these finished pages again", metavar="1-3,7|doubtful"
    )
    as_one_document: bool = option(False, "read a folder's files as the pages of one document")
    keep_orientation: bool = option(False, "never turn a page")

    review: bool = option(False, "also write review.html for each document", group=_FORMATS)
    format: str | Iterable[str] | None = option(
        None,
        f"also write these: {','.join(FORMATS)}",
        group=_FORMATS,
        action="append",
        metavar="LIST",
    )
    chunk_size: int | None = option(
        None,
        f"the most characters of a chunk (default: {USUAL_CHUNK})",
        group=_FORMATS,
        type=int,
        metavar="N",
    )

    model: str | None = option(
        None, f"default: {DEFAULT_MODEL}, or the server's only model", group="model", metavar="NAME"
    )
    server: str | None = option(
        None, "an OpenAI-compatible server, as http://host:8000/v1", group="model", metavar="URL"
    )
    api_key: str | None = option(
        None, "default: $VLLM_API_KEY", group="model", is_secret=True, metavar="KEY"
    )
    mode: str | None = option(
        None, "tiny, small, base, large or gundam (the default)", group="model", metavar="NAME"
    )
    max_tiles: int | None = option(
        None,
        "2 to 9 (default: 6); for Unlimited-OCR, up to 32",
        group="model",
        type=int,
        metavar="N",
    )

    task: str | None = option(None, "default: markdown", group="task", choices=TASK_NAMES)
    find: str | None = option(None, "locate this text on each page", group="task", metavar="TEXT")
    prompt: str | None = option(None, "your own words for the model", group="task", metavar="TEXT")

    shard: str | None = option(
        None, "only this share of the files, from 1/N to N/N", group=_MACHINES, metavar="I/N"
    )
    ray: bool = option(
        False, "read the pages on a Ray cluster; an address may follow", group=_MACHINES
    )
    ray_address: str | None = option(
        None, "host:port, auto or local; implies --ray", group=_MACHINES, metavar="ADDRESS"
    )

    timeout: float = limit(300, "how long a server may be silent or away", float, "SECONDS")
    vllm_flags: Sequence[str] = ()  # On the command line, what follows --.

    def __post_init__(self) -> None:
        super().__post_init__()
        if re.search("[\ud800-\udfff]", f"{self.prompt}{self.find}"):
            raise UsageError("The prompt is not valid UTF-8. Check the terminal's encoding.")
        for name in ("redo", "format"):  # They are gone through more than once.
            if isinstance(value := getattr(self, name), Iterator):
                object.__setattr__(self, name, list(value))
        redone_pages(self.redo)
        if lack := next((one.lack for one in self.formats if one.lack), None):
            raise UsageError(lack)
        if (size := self.chunk_size) is not None and not (
            isinstance(size, int) and size >= _SMALLEST_CHUNK
        ):
            raise UsageError(f"--chunk-size is at least {_SMALLEST_CHUNK}, not {self.chunk_size}.")
        if not isinstance(self.ray, bool):
            raise UsageError("ray is True or False. A cluster's address goes in ray_address.")
        if isinstance(self.vllm_flags, str):
            raise UsageError("vllm_flags is a list, such as ['--dtype', 'float32'].")
        if self.server is not None and self.vllm_flags:
            raise UsageError("vLLM's flags are for an engine of our own. Give them to the server.")
        if any(flag.partition("=")[0] == "--model" for flag in self.vllm_flags):
            raise UsageError("Give --model before the --, and not among vLLM's flags.")
        if self.server is not None:
            self._check_some_model_fits()

    def _check_some_model_fits(self) -> None:
        """Which one a server has is not known yet."""
        errors = []
        named = reader_named_in(self.model or "")
        for name in [self.reader] if self.reader else [named.name] if named else READERS:
            try:
                self.task_for(choose_reader(name), self.model or "")
                return
            except UsageError as error:
                errors.append(error)
        raise errors[0]

    @property
    def formats(self) -> list[Format]:
        implied = [CHUNKS] * bool(self.chunk_size) + [REVIEW] * bool(self.review)
        return list(dict.fromkeys(formats_named(self.format) + implied))

    @property
    def uses_ray(self) -> bool:
        return self.ray or self.ray_address is not None

    @property
    def processor_options(self) -> dict[str, Any]:
        given = {"mode": self.mode, "max_tiles": self.max_tiles}
        return {name: value for name, value in given.items() if value is not None}

    def task_for(self, reader: Reader, model: str) -> Task:
        """`model` is its architecture or its name."""
        try:
            if self.processor_options and not reader.has_modes:
                raise ValueError(f"{reader.name} has no modes or tiles to choose from.")
            is_second = re.search(r"ocr[-_]?2(?:\b|For)", own_name(model), re.I)
            others = {family.name.lower(): family for family in (UNLIMITED, UNLIMITED2)}
            Options(others.get(reader.name, OCR2 if is_second else OCR)).updated(
                self.processor_options
            )
            return reader.task(self.task, self.find, self.prompt)
        except ValueError as error:
            raise UsageError(str(error)) from None

    def key(self, model: str, checkpoint: str = "") -> str:
        """Of everything but the input that a page's result depends on. Stored with each page."""
        reader = choose_reader(self.reader)
        task = reader.task(self.task, self.find, self.prompt)
        # Replicas may keep the checkpoint in other folders.
        names = str(PurePath(model)), PurePath(checkpoint or model).name
        flags = text_flags(self.vllm_flags)
        return digest(
            names, reader.name, task.prompt, self.processor_options, self.keep_orientation, flags
        )

    def checking(self, task: Task) -> str:
        """Stored beside the key, so that pages from before there was any checking stay valid."""
        if not (self.check and task.transcribes):
            return "none"
        return digest(self.repair, self.second_reader, self.tesseract_languages)
