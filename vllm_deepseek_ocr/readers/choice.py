"""The readers, by name, and which of them a model needs."""

import re
from collections.abc import Sequence

from vllm_deepseek_ocr.errors import UsageError
from vllm_deepseek_ocr.readers import chat, deepseek, glm, granite, surya, unlimited, v4_vision
from vllm_deepseek_ocr.readers.reader import Reader

DEFAULT_MODEL = "deepseek-ai/DeepSeek-OCR"
_FAMILIES = (deepseek, unlimited, granite, glm, surya, v4_vision, chat)
READERS = {r.name: r for r in (*(family.READER for family in _FAMILIES), unlimited.READER_2)}
TASK_NAMES = list(dict.fromkeys([*deepseek.TASKS, *glm.TASKS]))
HOW_TO_NAME = f"Name its family with --reader: {', '.join(READERS)} (for any vision chat model)."


def choose_reader(name: str | None) -> Reader:
    """The named reader, or else DeepSeek-OCR's."""
    if name is not None and name not in READERS:
        raise UsageError(f"No reader {name!r}. Use one of {', '.join(READERS)}.")
    return READERS[name or deepseek.READER.name]


def reader_for(names: Sequence[str], architectures: Sequence[str] = ()) -> Reader:
    """By the architectures in a model's config if they are known, and else by its names."""
    fitting = [
        reader
        for reader in READERS.values()
        if any(re.fullmatch(reader.architecture, name) for name in architectures)
    ]
    candidates = [reader for reader in fitting if not reader.shares_architecture]
    candidates += [
        r for r in map(reader_named_in, names) if r and (r in fitting or not architectures)
    ]
    if not candidates:
        kind = f" (a {architectures[0]})" if architectures else ""
        raise UsageError(f"It is not known how to read with {names[0]}{kind}. {HOW_TO_NAME}")
    return candidates[0]


def reader_named_in(model: str) -> Reader | None:
    name = own_name(model).lower().replace("_", "-")
    return next((r for r in READERS.values() if r.models and re.search(r.models, name)), None)


def own_name(model: str) -> str:
    """Without its owner, or the folders above it, which may be named for anything."""
    return re.sub(r"/snapshots/\w+$", "", model.rstrip("/")).rpartition("/")[2]
