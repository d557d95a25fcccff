"""Exporting assets: the folder of raw float16 files that a native decoder starts from."""

import json
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vllm_deepseek_ocr.core.errors import ExportError, UsageError
from vllm_deepseek_ocr.core.imaging.modes import OCR, OCR2
from vllm_deepseek_ocr.core.imaging.pixels import Page
from vllm_deepseek_ocr.core.schema import encoded
from vllm_deepseek_ocr.documents.storage.directory import Directory, output_directory
from vllm_deepseek_ocr.inference.export.checkpoint import Checkpoint
from vllm_deepseek_ocr.inference.export.prefill import (
    SURYA_ARCHITECTURE,
    Prefill,
    deepseek_prefill,
    surya_prefill,
)
from vllm_deepseek_ocr.reading.families import surya

FORMAT, FORMAT_VERSION = "vllm-deepseek-ocr assets", 1
_CONSTANTS, _VOCABULARY, _CANARY = "constants.json", "id_to_token.json", "canary.png"
_PREFILLS: dict[str, Callable[[Checkpoint, Page], Prefill]] = {
    OCR.architecture: deepseek_prefill,
    OCR2.architecture: deepseek_prefill,
    SURYA_ARCHITECTURE: partial(
        surya_prefill, task=surya.PROMPT, end_tokens=surya.FAMILY.end_tokens
    ),
}


def export_assets(output: Path, model: str, cache_length: int) -> None:
    output = output.resolve()
    _check_replaceable(output)
    checkpoint = Checkpoint(model)
    if not (known := [name for name in checkpoint.architectures if name in _PREFILLS]):
        raise UsageError(f"{model} is neither of DeepSeek's OCR models, nor Surya OCR 2.")
    output_directory(output.parent)
    prefill = _PREFILLS[known[0]](checkpoint, page := _canary())
    if not len(prefill.input_ids) < cache_length <= prefill.most_positions:
        raise UsageError(
            f"--max-cache-length must be over the prompt's {len(prefill.input_ids)} tokens and at "
            f"most the model's {prefill.most_positions}, not {cache_length}."
        )
    slots = [i for i, token in enumerate(prefill.input_ids) if token == prefill.image_token_id]
    arrays = _arrays(prefill, slots, cache_length)
    constants = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "model": checkpoint.name,
        "architecture": known[0],
        "dtype": "float16",
        "prompt": prefill.prompt,
        "input_ids": prefill.input_ids,
        "attention_mask": [1] * len(prefill.input_ids),
        "image_token_indices": slots,
        "end_token_ids": prefill.end_token_ids,
        "max_cache_length": cache_length,
        **prefill.constants,
        "files": {n: {"name": f"{n}.bin", "shape": list(a.shape)} for n, a in arrays.items()},
    }
    tokens = dict(sorted((index, token) for token, index in prefill.vocabulary.items()))
    with tempfile.TemporaryDirectory(prefix=f".{output.name}.", dir=output.parent) as aside:
        (draft := Path(aside, "new")).mkdir()
        for name, array in arrays.items():
            Directory(draft).write(f"{name}.bin", _float16(name, array))
        Image.fromarray(page).save(draft / _CANARY)
        Directory(draft).write(_VOCABULARY, encoded(tokens))
        Directory(draft).write(_CONSTANTS, encoded(constants) + b"\n")
        _check_replaceable(output)
        _swap(draft, output, Path(aside, "old"))


def _canary() -> Page:
    """Return a test page, A4 at 144 dpi, on which any misplaced tile or channel shows."""
    y, x = np.mgrid[:1684, :1191]
    return np.dstack([x // 5 + y // 9, x * y // 2048, (x // 8) ^ (y // 8)]).astype(np.uint8)


def _arrays(prefill: Prefill, slots: list[int], cache_length: int) -> dict[str, Tensor]:
    prompt = prefill.token_embeddings[prefill.input_ids]
    prompt[slots] = 0
    cosines, sines = prefill.rotary(cache_length)
    return {
        "token_embeddings": prefill.token_embeddings,
        "prompt_embeddings": prompt,
        "prompt_cos": cosines[: len(prompt)],
        "prompt_sin": sines[: len(prompt)],
        "decode_cos": cosines[len(prompt) :],
        "decode_sin": sines[len(prompt) :],
        **{f"canary_{name}": pixels for name, pixels in prefill.pixels.items()},
        "canary_embeddings": prefill.image_embeddings,
    }


def _float16(name: str, array: Tensor) -> bytes:
    narrow = array.to(torch.float16)
    if len(places := (~narrow.isfinite()).nonzero()):
        place = places[0].tolist()
        raise ExportError(
            f"{name}{place} is {array[tuple(place)]:g}, which overflows float16 or is not a "
            "number. Nothing was written."
        )
    return narrow.numpy().astype("<f2").tobytes()


def _check_replaceable(output: Path) -> None:
    """Raise UsageError unless the folder is missing, empty, or holds only an earlier export."""
    if not output.exists():
        return
    own: set[str] = set()
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        constants = json.loads((output / _CONSTANTS).read_bytes())
        if constants["format"] == FORMAT:
            own = {_CONSTANTS, _VOCABULARY, _CANARY}
            own |= {file["name"] for file in constants["files"].values()}
    if not output.is_dir() or set(os.listdir(output)) - own:
        raise UsageError(f"{output} holds something other than an export. Choose a new folder.")
    if output.is_mount() or output == Path.cwd():
        raise UsageError(f"{output} cannot be replaced as a whole. Name a folder inside it.")


def _swap(new: Path, place: Path, old: Path) -> None:
    try:
        with suppress(FileNotFoundError):
            place.rename(old)
        new.rename(place)
    finally:
        if old.exists() and not place.exists():
            old.rename(place)
