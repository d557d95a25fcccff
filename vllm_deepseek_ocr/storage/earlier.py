"""Copies of what a run is about to replace, in `earlier/1`, `earlier/2` and so on."""

import logging
from collections.abc import Iterable
from itertools import count

from vllm_deepseek_ocr.storage.directory import Directory

logger = logging.getLogger(__name__)

_EARLIER = "earlier"


def keep(files: Directory, names: Iterable[str], what: str) -> None:
    """`what` starts the sentence that tells the user."""
    place = next(p for p in (f"{_EARLIER}/{number}" for number in count(1)) if not files.exists(p))
    (files / place).create()
    for name in names:
        if name != _EARLIER:
            files.copy(name, f"{place}/{name.rpartition('/')[2]}")
    logger.warning("%s: %s kept in %s.", files.location, what, place)


def digests(files: Directory, names: Iterable[str]) -> dict[str, str]:
    """Of those that are files."""
    return {name: digest for name in names if (digest := files.digest(name))}
