"""The readers, by name, and which of them a model needs."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vllm_deepseek_ocr.core.errors import EngineError, UsageError
from vllm_deepseek_ocr.core.imaging.modes import UNLIMITED, UNLIMITED2, family_of
from vllm_deepseek_ocr.core.prompts import TASKS
from vllm_deepseek_ocr.reading.families import (
    chat,
    deepseek,
    glm,
    granite,
    surya,
    unlimited,
    v4_vision,
)
from vllm_deepseek_ocr.reading.families.family import Reader

DEFAULT_MODEL = "deepseek-ai/DeepSeek-OCR"
_FAMILIES = (deepseek, unlimited, granite, glm, surya, v4_vision, chat)
READERS = {r.name: r for r in (*(family.READER for family in _FAMILIES), unlimited.READER_2)}
TASK_NAMES = list(dict.fromkeys([*TASKS, *glm.TASKS]))
HOW_TO_NAME = f"Name its family with --reader: {', '.join(READERS)} (for any vision chat model)."
# Their models' names can be trusted, so a run with nothing left to read needs no network.
_AUTHORS = ("deepseek-ai/", "ibm-granite/", "zai-org/", "datalab-to/", "baidu/")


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


def architectures_of(model: str, *other_names: str) -> list[str]:
    """Of a folder or a hub's model. None if there is no config, and the names must do."""
    is_named = any(map(reader_named_in, (model, *other_names)))
    if is_named and model.startswith(_AUTHORS) and not os.path.isdir(model):
        return []
    try:
        config = Path(model, "config.json") if os.path.exists(model) else _downloaded(model)
        return architectures_in(json.loads(config.read_bytes()))
    except Exception as error:  # The hub's client has many classes of its own.
        if is_named:
            return []
        cause = f"its config cannot be read ({error})"
        raise EngineError(f"vLLM could not start {model}: {cause}. {HOW_TO_NAME}") from error


def architectures_in(config: Mapping[str, Any]) -> list[str]:
    """Unlimited-OCR-2 has the first one's name, so it is given vLLM's for its decoder."""
    names = list(map(str, config.get("architectures") or ()))
    is_second = UNLIMITED.architecture in names and family_of(config) is UNLIMITED2
    return ["UnlimitedOCR2TextForCausalLM"] if is_second else names


def _downloaded(model: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, "config.json"))
