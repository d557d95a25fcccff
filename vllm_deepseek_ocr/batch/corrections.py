"""A document's `corrections.json`, and our record of all that it has ever held."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache

from vllm_deepseek_ocr.assembly.corrections import (
    CORRECTIONS,
    Correction,
    Corrections,
    CorrectionsError,
    read_corrections,
)
from vllm_deepseek_ocr.assembly.merging import Replacement, carried_over
from vllm_deepseek_ocr.schema.results import PageResult
from vllm_deepseek_ocr.schema.serialize import FORMAT_VERSION, encoded
from vllm_deepseek_ocr.storage import earlier
from vllm_deepseek_ocr.storage.directory import Directory
from vllm_deepseek_ocr.storage.results import STATE, stored_pages

_SAVED = re.compile(r"corrections(?: ?\(\d+\)|-\d+)?\.json")  # Browsers number a second download.
_RECORD = f"{STATE}/{CORRECTIONS}"
_REPLACED = f"{STATE}/replaced-{{}}.json"


def recorded_corrections(files: Directory) -> Corrections:
    """Give those of earlier runs, and restate in the record any whose block has been replaced."""
    recorded = read_corrections(files.read(_RECORD)) if files.exists(_RECORD) else []
    corrections = Corrections(restated := _carried_over(files, recorded))
    if restated != recorded:
        files.write(_RECORD, corrections.as_json())
    return corrections


def take_corrections(files: Directory) -> Corrections:
    """A file that was saved from an older review page lacks later ones, so they add up.

    Only deleting the file takes them all back.
    """
    recorded = recorded_corrections(files)
    names = sorted(
        filter(_SAVED.fullmatch, files.names()), key=lambda name: (files.changed(name), name)
    )
    if not names:
        if recorded.all:
            earlier.keep(files, [_RECORD], f"{CORRECTIONS} is gone. What it held is")
            files.delete(_RECORD)
        return Corrections()
    saved = _carried_over(files, (one for name in names for one in _read(files, name)))
    corrections = Corrections([*recorded.all, *saved])
    if not set(recorded.all) <= set(corrections.all):
        earlier.keep(files, [_RECORD], "A correction has been replaced. The earlier ones are")
    if corrections.all != recorded.all:
        files.write(_RECORD, corrections.as_json())
    return corrections


def note_replacements(files: Directory, number: int, blocks: Sequence[Replacement]) -> None:
    """Record what a new check made of a page's blocks, for corrections that name the old ones."""
    if blocks:
        record = {"format_version": FORMAT_VERSION, "blocks": [*map(asdict, blocks)]}
        files.write(_REPLACED.format(number), encoded(record))


def _carried_over(files: Directory, corrections: Iterable[Correction]) -> list[Correction]:
    @cache
    def replaced(number: int) -> tuple[PageResult, list[Replacement]] | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            blocks = json.loads(files.read(_REPLACED.format(number)))["blocks"]
            return next(stored_pages(files, [number])), [Replacement(**one) for one in blocks]
        return None

    return [carried_over(one, *now) if (now := replaced(one.page)) else one for one in corrections]


def _read(files: Directory, name: str) -> list[Correction]:
    try:
        return read_corrections(files.read(name), name)
    except OSError as error:
        raise CorrectionsError(f"Cannot read {name}: {error.strerror}.") from None
