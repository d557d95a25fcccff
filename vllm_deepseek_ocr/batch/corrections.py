"""A document's `corrections.json`, and our record of all that it has ever held."""

import re

from vllm_deepseek_ocr.assembly.corrections import (
    CORRECTIONS,
    Correction,
    Corrections,
    CorrectionsError,
    read_corrections,
)
from vllm_deepseek_ocr.storage import earlier
from vllm_deepseek_ocr.storage.directory import Directory
from vllm_deepseek_ocr.storage.results import STATE

_SAVED = re.compile(r"corrections(?: ?\(\d+\)|-\d+)?\.json")  # Browsers number a second download.
_RECORD = f"{STATE}/{CORRECTIONS}"


def recorded_corrections(files: Directory) -> Corrections:
    return Corrections(read_corrections(files.read(_RECORD)) if files.exists(_RECORD) else ())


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
    corrections = Corrections(
        [*recorded.all, *(one for name in names for one in _read(files, name))]
    )
    if not set(recorded.all) <= set(corrections.all):
        earlier.keep(files, [_RECORD], "A correction has been replaced. The earlier ones are")
    if corrections.all != recorded.all:
        files.write(_RECORD, corrections.as_json())
    return corrections


def _read(files: Directory, name: str) -> list[Correction]:
    try:
        return read_corrections(files.read(name), name)
    except OSError as error:
        raise CorrectionsError(f"Cannot read {name}: {error.strerror}.") from None
