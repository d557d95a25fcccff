"""Running pages through the encoder alone, and writing their embeddings to files."""

import asyncio
import logging
import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.core.imaging.modes import Options, family_of
from vllm_deepseek_ocr.core.imaging.views import cut_views
from vllm_deepseek_ocr.core.schema import encoded
from vllm_deepseek_ocr.documents.storage.directory import Directory, output_directory
from vllm_deepseek_ocr.inference.encoder.pages import Encoder
from vllm_deepseek_ocr.inference.export.checkpoint import Checkpoint, embed
from vllm_deepseek_ocr.reading.pipeline.options import ReadingOptions
from vllm_deepseek_ocr.reading.rendering import rendering
from vllm_deepseek_ocr.reading.rendering.embeddings import (
    FORMAT,
    FORMAT_VERSION,
    SUFFIX,
    Origin,
    as_safetensors,
)
from vllm_deepseek_ocr.reading.rendering.sources import Input, Source, inspect
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError, WorkerPool

logger = logging.getLogger(__name__)


def encode(
    found: Sequence[Input],
    output: Path,
    model: str,
    options: Mapping[str, Any],
    password: str | None,
    as_bin: bool,
) -> tuple[int, int]:
    """Encode the inputs. Return how many pages were written, and how many pages or files failed."""
    inputs = [one for one in found if one.path.suffix != SUFFIX]
    _check_stems(inputs)
    checkpoint = Checkpoint(model)
    try:
        chosen = Options(family_of(checkpoint.config)).updated(options)
    except ValueError as error:
        raise UsageError(str(error)) from None
    writer, written, failed = _Writer(checkpoint, chosen, output_directory(output), as_bin), 0, 0
    with closing(_pages(inputs, password)) as pages:
        for name, page in pages:
            if isinstance(page, WorkerError):
                failed += 1
                logger.warning("%s: %s", name, page)
            elif taken := writer.foreign_file(page):
                failed += 1
                logger.warning("%s: %s is in the way, and encode did not write it.", name, taken)
            else:
                written += 1
                tokens = writer.write(page)
                logger.info("%s: %d tokens", name, tokens)
    return written, failed


@dataclass(frozen=True)
class _Page:
    one: Input
    source: Source
    number: int
    pixels: NDArray[np.uint8]
    is_blank: bool

    @property
    def stem(self) -> str:
        return _stem(self.one) + f"-page-{self.number:04}" * (self.source.page_count > 1)


def _stem(one: Input) -> str:
    return PurePosixPath(one.name).with_suffix("").as_posix()


def _check_stems(inputs: Sequence[Input]) -> None:
    if not inputs:
        raise UsageError("Found no PDF and no image to encode.")
    owners = {_stem(one): one for one in inputs}
    for one in inputs:
        for stem in (_stem(one), re.sub(r"-page-\d{4,}$", "", _stem(one))):
            if (other := owners.get(stem, one)) is not one:
                raise UsageError(f"{one.path} and {other.path} would share a name. Rename one.")


def _pages(
    inputs: Sequence[Input], password: str | None
) -> Generator[tuple[str, _Page | WorkerError]]:
    with asyncio.Runner() as runner:
        workers = WorkerPool(ReadingOptions.render_timeout, 1)
        try:
            for one in inputs:
                try:
                    source = runner.run(workers.run(inspect, one.path, password))
                except WorkerError as error:
                    yield one.name, error
                    continue
                for number in range(1, source.page_count + 1):
                    name = one.name + f", page {number}" * (source.page_count > 1)
                    try:
                        rendered = runner.run(workers.run(rendering.pixels, source, number))
                    except WorkerError as error:
                        yield name, error
                    else:
                        yield name, _Page(one, source, number, *rendered)
        finally:
            runner.run(workers.close())


@dataclass
class _Writer:
    checkpoint: Checkpoint
    options: Options
    output: Directory
    as_bin: bool

    @cached_property
    def _encoder(self) -> Encoder:
        return self.checkpoint.encoder()

    def foreign_file(self, page: _Page) -> Path | None:
        """Return the file that writing this page would replace, if `encode` did not write it."""
        suffixes = (".json", ".bin") if self.as_bin else (SUFFIX,)
        paths = [self.output.path / f"{page.stem}{suffix}" for suffix in suffixes]
        with suppress(OSError), paths[0].open("rb") as file:
            if FORMAT.encode() in file.read(2**14):
                return None
        return next(filter(Path.exists, paths), None)

    def write(self, page: _Page) -> int:
        height, width, _ = page.pixels.shape
        layout = self.options.layout(width, height)
        values = embed(self._encoder, cut_views(page.pixels, layout))
        origin = Origin(
            model=self.checkpoint.name,
            architecture=self.options.family.architecture,
            mode=self.options.mode.name,
            max_tiles=self.options.max_tiles,
            tile_columns=layout.columns,
            tile_rows=layout.rows,
            source=page.one.name,
            sha256=page.source.sha256,
            page=page.number,
            width=width,
            height=height,
            blank=page.is_blank,
        )
        (self.output.path / page.stem).parent.mkdir(parents=True, exist_ok=True)
        if self.as_bin:
            shape = {"rows": len(values), "channels": values.shape[1], "dtype": "float32"}
            facts = {"format": FORMAT, "format_version": FORMAT_VERSION, **shape, **vars(origin)}
            self.output.write(f"{page.stem}.json", encoded(facts, indent=1) + b"\n")
            self.output.write(f"{page.stem}.bin", values.astype("<f4").tobytes())
        else:
            self.output.write(f"{page.stem}{SUFFIX}", as_safetensors(values, origin))
        return len(values)
