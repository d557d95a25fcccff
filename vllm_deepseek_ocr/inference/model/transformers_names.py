"""Translating tensor names saved by transformers' DeepSeek-OCR-2 class to the published ones."""

import re
from collections.abc import Iterable, Iterator

from torch import Tensor

ARCHITECTURE = "DeepseekOcr2ForConditionalGeneration"
_SAM, _TOWER = "model.vision_tower.sam_encoder.", "model.vision_tower."
# Name prefixes in transformers, and in the published checkpoint. The first match is used.
PREFIXES = {
    "model.language_model.": "model.",
    f"{_SAM}layers.": "model.sam_model.blocks.",
    f"{_SAM}patch_embed.projection.": "model.sam_model.patch_embed.proj.",
    f"{_SAM}neck.conv1.": "model.sam_model.neck.0.",
    f"{_SAM}neck.layer_norm1.": "model.sam_model.neck.1.",
    f"{_SAM}neck.conv2.": "model.sam_model.neck.2.",
    f"{_SAM}neck.layer_norm2.": "model.sam_model.neck.3.",
    f"{_SAM}proj.conv1.": "model.sam_model.net_2.",
    f"{_SAM}proj.conv2.": "model.sam_model.net_3.",
    _SAM: "model.sam_model.",
    f"{_TOWER}vision_encoder.": "model.qwen2_model.model.model.",
    f"{_TOWER}query_768_resolution.": "model.qwen2_model.query_768.",
    f"{_TOWER}query_1024_resolution.": "model.qwen2_model.query_1024.",
    "model.multi_modal_projector.": "model.projector.layers.",
    "model.view_separator": "model.view_seperator",
}
_STACKED = re.compile(r"(.*\.experts)\.(gate_up|down)_proj(?:_(scale(?:_inv)?))?")


def published_name(name: str) -> str:
    """Return a tensor's name in the published checkpoint. A published name is left as it is."""
    prefix = next((one for one in PREFIXES if name.startswith(one)), None)
    if prefix is None:
        return name
    rest = name.removeprefix(prefix)
    return PREFIXES[prefix] + (re.sub(r"layer_(?=norm\d)", "", rest) if _SAM in prefix else rest)


def as_published(weights: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
    """Rename the tensors, and split transformers' stacked experts into one tensor for each."""
    for name, tensor in weights:
        if not (stacked := _STACKED.fullmatch(name := published_name(name))):
            yield name, tensor
            continue
        experts, kind, scale = stacked.groups()
        for index, expert in enumerate(tensor):
            parts = ("gate", "up") if kind == "gate_up" else ("down",)
            values = expert.chunk(2) if kind == "gate_up" and expert.numel() > 1 else [expert] * 2
            for part, value in zip(parts, values, strict=False):
                yield f"{experts}.{index}.{part}_proj.weight{f'_{scale}' * bool(scale)}", value
