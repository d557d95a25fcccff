"""A document's `corrections.json`, and our record of all that it has ever held."""

from vllm_deepseek_ocr.assembly.corrections import (
    CORRECTIONS,
    Corrections,
    CorrectionsError,
    read_corrections,
)
from vllm_deepseek_ocr.storage import earlier
from vllm_deepseek_ocr.storage.directory import Directory
from vllm_deepseek_ocr.storage.results import STATE

_RECORD = f"{STATE}/{CORRECTIONS}"


def recorded_corrections(files: Directory) -> Corrections:
    return Corrections(read_corrections(files.read(_RECORD)) if files.exists(_RECORD) else ())


def take_corrections(files: Directory) -> Corrections:
    """A file that was saved from an older review page lacks later ones, so they add up.

    Only deleting the file takes them all back.
    """
    recorded = recorded_corrections(files)
    if not files.exists(CORRECTIONS):
        if recorded.all:
            earlier.keep(files, [_RECORD], f"{CORRECTIONS} is gone. What it held is")
            files.delete(_RECORD)
        return Corrections()
    try:
        content = files.read(CORRECTIONS)
    except OSError as error:
        raise CorrectionsError(f"Cannot read {CORRECTIONS}: {error.strerror}.") from None
    corrections = Corrections([*recorded.all, *read_corrections(content)])
    if corrections.all != recorded.all:
        files.write(_RECORD, corrections.as_json())
    return corrections
