"""The options of `convert`. Its flags and its Python arguments both come from these fields."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from typing import Any

from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.core.options import limit, option, page_ranges
from vllm_deepseek_ocr.core.schema import PageResult
from vllm_deepseek_ocr.documents.extraction.request import (
    Extraction,
    ExtractionOptions,
    Fields,
    check_schema,
    extraction_option,
    read_schema,
)
from vllm_deepseek_ocr.documents.formats.catalog import (
    CHUNKS,
    FORMATS,
    REVIEW,
    Format,
    formats_named,
)
from vllm_deepseek_ocr.documents.formats.chunks import USUAL_CHUNK
from vllm_deepseek_ocr.reading.families import catalog
from vllm_deepseek_ocr.reading.pipeline.options import ReadingOptions

_formats = partial(option, group="formats")
_model = partial(option, group="model")
_machines = partial(option, group="several machines")
Schema = str | PathLike[str] | dict[str, Any]  # A file, or its content.
_SMALLEST_CHUNK = 50


def redone_pages(redo: str | int | Iterable[int] | None) -> Callable[[PageResult], bool]:
    """Turn the value of --redo into a test for a stored page."""
    if isinstance(redo, str) and redo.strip().lower() == "doubtful":
        return lambda page: page.is_doubtful
    ranges = [] if redo is None else page_ranges(redo)
    return lambda page: any(first <= page.number <= last for first, last in ranges)


@dataclass(frozen=True, kw_only=True)
class Settings(ExtractionOptions, ReadingOptions):
    """The options for reading, and those for a run's inputs, outputs and engine."""

    pages: str | int | Iterable[int] | None = option(
        None, "only these pages of each file, counting from 1", metavar="1-3,7"
    )
    password: str | None = option(None, "for PDFs that need one", is_secret=True, metavar="TEXT")
    redo: str | int | Iterable[int] | None = option(
        None, "read these finished pages again", metavar="1-3,7|doubtful"
    )
    as_one_document: bool = option(False, "read a folder's files as the pages of one document")

    review: bool = _formats(False, "also write review.html for each document")
    format: str | Iterable[str] | None = _formats(
        None, f"also write these: {','.join(FORMATS)}", action="append", metavar="LIST"
    )
    chunk_size: int | None = _formats(
        None, f"the most characters of a chunk (default: {USUAL_CHUNK})", type=int, metavar="N"
    )

    extract: Schema | None = extraction_option(  # noqa: RUF009 (its default is None)
        None, "write extracted.json, with the fields of this JSON Schema", metavar="SCHEMA.json"
    )
    extract_prompt: str | None = extraction_option(
        None, "further instructions for the language model", metavar="TEXT"
    )

    model: str | None = _model(
        None, f"default: {catalog.DEFAULT_MODEL}, or the server's only model", metavar="NAME"
    )
    server: str | None = _model(
        None, "an OpenAI-compatible server, as http://host:8000/v1", metavar="URL"
    )
    api_key: str | None = _model(None, "default: $VLLM_API_KEY", is_secret=True, metavar="KEY")

    shard: str | None = _machines(
        None, "only this share of the files, from 1/N to N/N", metavar="I/N"
    )
    ray: bool = _machines(False, "read the pages on a Ray cluster; an address may follow")
    ray_address: str | None = _machines(
        None, "host:port, auto or local; implies --ray", metavar="ADDRESS"
    )

    timeout: float = limit(300, "how long a server may be silent or away", float, "SECONDS")
    vllm_flags: Sequence[str] = ()  # On the command line, what follows --.

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("redo", "format"):  # These are read more than once.
            if isinstance(value := getattr(self, name), Iterator):
                object.__setattr__(self, name, list(value))
        redone_pages(self.redo)
        if lack := next((one.lack for one in self.formats if one.lack), None):
            raise UsageError(lack)
        size = self.chunk_size
        if size is not None and not (isinstance(size, int) and size >= _SMALLEST_CHUNK):
            raise UsageError(f"--chunk-size is at least {_SMALLEST_CHUNK}, not {size}.")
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
        self._read_schema()

    def _read_schema(self) -> None:
        if (self.extract is None) != (self.extract_server is None):
            raise UsageError("--extract and --extract-server go together.")
        if self.extract is None and self.extract_prompt:
            raise UsageError("--extract-prompt needs --extract.")
        if isinstance(self.extract, str | PathLike):
            object.__setattr__(self, "extract", read_schema(self.extract) or {})
        if self.extract is not None:
            check_schema(self.extract)

    @cached_property
    def extraction(self) -> Extraction | None:
        if not isinstance(self.extract, dict):
            return None
        return Extraction(Fields(self.extract, self.extract_prompt), self)

    def _check_some_model_fits(self) -> None:
        """Refuse options that suit no family, before it is known which model the server has."""
        errors = []
        named = catalog.guess_family(self.model or "")
        for name in [self.reader] if self.reader else [named.name] if named else catalog.FAMILIES:
            try:
                self.task_for(catalog.family_named(name), self.model or "")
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
