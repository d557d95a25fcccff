"""A run's settings, checked before any work."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from vllm_deepseek_ocr.documents.flags import text_flags
from vllm_deepseek_ocr.errors import UsageError
from vllm_deepseek_ocr.imaging.geometry import OCR, OCR2
from vllm_deepseek_ocr.imaging.options import Options
from vllm_deepseek_ocr.readers.choice import READERS, choose_reader
from vllm_deepseek_ocr.readers.reader import Reader, Task


@dataclass(frozen=True)
class Settings:
    """The arguments of `convert`, which describes them."""

    model: str | None = None
    server: str | None = None
    api_key: str | None = field(default=None, repr=False)
    reader: str | None = None
    task: str | None = None
    find: str | None = None
    prompt: str | None = None
    mode: str | None = None
    max_tiles: int | None = None
    pages: str | int | Iterable[int] | None = None
    password: str | None = field(default=None, repr=False)
    review: bool = False
    keep_orientation: bool = False
    drafts: bool = True
    concurrency: int | None = None
    timeout: float = 300
    render_timeout: float = 120
    shard: str | None = None
    ray: bool = False
    ray_address: str | None = None
    vllm_flags: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("concurrency", "timeout", "render_timeout"):
            if (value := getattr(self, name)) is not None and not 0 < value <= 10**6:
                raise UsageError(f"{name} must be above 0 and at most a million, not {value}.")
        if re.search("[\ud800-\udfff]", f"{self.prompt}{self.find}"):
            raise UsageError("The prompt is not valid UTF-8. Check the terminal's encoding.")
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
        for name in READERS:
            try:
                self.method(f"{name} {self.model or ''}")
                return
            except UsageError as error:
                errors.append(error)
        raise errors[0]

    @property
    def uses_ray(self) -> bool:
        return self.ray or self.ray_address is not None

    @property
    def options(self) -> dict[str, Any]:
        given = {"mode": self.mode, "max_tiles": self.max_tiles}
        return {name: value for name, value in given.items() if value is not None}

    def method(self, model: str) -> tuple[Reader, Task]:
        try:
            reader = choose_reader(self.reader, model)
            if self.options and not reader.has_modes:
                raise ValueError(f"{reader.name} has no modes or tiles to choose from.")
            Options(OCR2 if re.search(r"ocr[-_]?2\b", model, re.I) else OCR).updated(self.options)
            return reader, reader.task(self.task, self.find, self.prompt)
        except ValueError as error:
            raise UsageError(str(error)) from None

    def key(self, model: str, checkpoint: str = "") -> str:
        """Of everything but the input that a page's result depends on. Stored with each page."""
        reader, task = self.method(f"{model} {checkpoint}")
        # Replicas may keep the checkpoint in other folders.
        names = str(PurePath(model)), PurePath(checkpoint or model).name
        flags = text_flags(self.vllm_flags)
        return digest(names, reader.name, task.prompt, self.options, self.keep_orientation, flags)


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def page_ranges(
    pages: str | int | Iterable[int] | None, first_page: int = 1
) -> list[tuple[int, float]]:
    """First and last pages, counted from 1, from text such as "1-3,7,10-" or from numbers."""
    if pages is None:
        return [(1, math.inf)]
    text = str(pages) if isinstance(pages, str | int) else ",".join(map(str, pages))
    ranges: list[tuple[int, float]] = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*+(\d{1,9})\s*+(?:([-\u2013])\s*+(\d{1,9})?\s*+)?", part)
        first = int(found[1]) if found else -1
        last = first if not found or not found[2] else float(found[3] or math.inf)
        if not first_page <= first <= last:
            raise UsageError(
                f"{part[:50]!r} is not a page or a range. "
                f"Count from {first_page}, as in {first_page}-3,7,10-."
            )
        ranges.append((first + 1 - first_page, last + 1 - first_page))
    return ranges


def chosen_pages(ranges: Iterable[tuple[int, float]], page_count: int) -> list[int]:
    numbers = [0]
    for first, last in sorted(ranges):
        numbers += range(max(first, numbers[-1] + 1), int(min(last, page_count)) + 1)
    return numbers[1:]
