"""What a checkpoint's config says that it is, without starting an engine."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vllm_deepseek_ocr.errors import EngineError
from vllm_deepseek_ocr.imaging.geometry import UNLIMITED, UNLIMITED2, family_of
from vllm_deepseek_ocr.readers.choice import HOW_TO_NAME, reader_named_in

# Their models' names can be trusted, so a run with nothing left to read needs no network.
_AUTHORS = ("deepseek-ai/", "ibm-granite/", "zai-org/", "datalab-to/", "baidu/")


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
