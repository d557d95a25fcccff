"""Copies of what a run is about to replace, in `earlier/1`, `earlier/2` and so on."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count, pairwise
from pathlib import PurePosixPath

from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.documents.storage.rehearsal import Rehearsal

logger = logging.getLogger(__name__)

_UNFINISHED = "UNFINISHED"  # Marks a copy while it is made. A bucket cannot rename a folder.


def keep(
    files: Directory, names: Sequence[str], what: str, made: Mapping[str, bytes] | None = None
) -> None:
    """Copy these files to the next free `earlier/N`, unless an older copy has them all.

    `made` holds further files, by name and content. `what` starts the sentence in the log.
    """
    made = made or {}
    for last, place in pairwise(f"earlier/{number}" for number in count()):
        if not files.exists(place) or files.exists(f"{place}/{_UNFINISHED}"):
            _copy(files, last, place, names, made)
            break
        copy = files / place
        is_same = all(copy.digest(name) == files.digest(name) for name in names)
        if is_same and all(copy.exists(name) and copy.read(name) == made[name] for name in made):
            break
    if not isinstance(files, Rehearsal):
        logger.warning("%s: %s kept in %s.", files.location, what, place)


def _copy(
    files: Directory, last: str, place: str, names: Sequence[str], made: Mapping[str, bytes]
) -> None:
    copy = files / place
    files.delete_folder(place)
    try:
        copy.create()
        copy.write(_UNFINISHED, b"")
        for folder in {str(PurePosixPath(name).parent) for name in names}:
            (copy / folder).create()
        for name in names:
            files.copy(name, f"{place}/{name}", f"{last}/{name}")
        for name, content in made.items():
            copy.write(name, content)
        copy.delete(_UNFINISHED)
    except OSError:
        with suppress(OSError):
            files.delete_folder(place)
        raise
