"""The list of model families, and finding the one that a model belongs to."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from vllm_deepseek_ocr.core.errors import EngineError, UsageError
from vllm_deepseek_ocr.reading.families.family import Family, own_name

DEFAULT_MODEL = "deepseek-ai/DeepSeek-OCR"
# The files beside this one that define a `Family`. "chat" stays last, for `_HOW_TO_NAME`.
_FILES = ("deepseek", "unlimited", "granite", "glm", "surya", "v4_vision", "chat")
_DEFINED = (one for name in _FILES for one in vars(import_module(f".{name}", __package__)).values())
FAMILIES = {one.name: one for one in _DEFINED if isinstance(one, Family)}
_HOW_TO_NAME = f"Name its family with --reader: {', '.join(FAMILIES)} (for any vision chat model)."
TASK_NAMES = list(dict.fromkeys(name for family in FAMILIES.values() for name in family.prompts))


def family_named(name: str | None) -> Family:
    """Return the family that --reader names, or DeepSeek-OCR's by default."""
    if name is not None and name not in FAMILIES:
        raise UsageError(f"No reader {name!r}. Use one of {', '.join(FAMILIES)}.")
    return FAMILIES[name or "deepseek-ocr"]


def family_for(
    names: Sequence[str], architectures: Sequence[str] = (), reader: str | None = None
) -> Family:
    """Find a model's family: by --reader, else by its config's architectures, else by its names."""
    if reader is not None:
        return family_named(reader)
    fitting = [
        family
        for family in FAMILIES.values()
        if any(re.fullmatch(family.architecture, name) for name in architectures)
    ]
    candidates = [family for family in fitting if not family.shares_architecture]
    named = filter(None, map(guess_family, names))
    candidates += [family for family in named if family in fitting or not architectures]
    if not candidates:
        kind = f" (a {architectures[0]})" if architectures else ""
        raise UsageError(f"It is not known how to read with {names[0]}{kind}. {_HOW_TO_NAME}")
    return candidates[0]


def guess_family(model: str) -> Family | None:
    """Return the family that a model's name suggests, if any."""
    name = own_name(model).lower().replace("_", "-")
    return next((f for f in FAMILIES.values() if f.models and re.search(f.models, name)), None)


def architectures_of(model: str, *other_names: str) -> list[str]:
    """Read the architectures of a model in a folder or on the hub. Empty means: go by its names."""
    is_named = any(map(guess_family, (model, *other_names)))
    publishers = tuple(f"{f.publisher}/" for f in FAMILIES.values() if f.publisher)
    if is_named and model.startswith(publishers) and not os.path.isdir(model):
        return []  # So a run with nothing left to read needs no network.
    try:
        config = Path(model, "config.json") if os.path.exists(model) else _downloaded(model)
        return architectures_in(json.loads(config.read_bytes()))
    except Exception as error:  # The hub's client has many exception classes of its own.
        if is_named:
            return []
        cause = f"its config cannot be read ({error})"
        raise EngineError(f"vLLM could not start {model}: {cause}. {_HOW_TO_NAME}") from error


def architectures_in(config: Mapping[str, Any]) -> list[str]:
    """Return the architectures that a config names, or that of a family which owns the config."""
    owned = [f.architecture for f in FAMILIES.values() if f.owns_config and f.owns_config(config)]
    return owned or list(map(str, config.get("architectures") or ()))


def _downloaded(model: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, "config.json"))
