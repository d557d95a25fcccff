"""DeepSeek-OCR-2 as transformers' own classes name it, and as its authors do."""

import re

ARCHITECTURE = "DeepseekOcr2ForConditionalGeneration"

_SAM, _TOWER = "model.vision_tower.sam_encoder.", "model.vision_tower."
# The start of a name in transformers, and in the published checkpoint. The first that fits counts.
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


def published_name(name: str) -> str:
    """A name that is already the published one stays as it is."""
    prefix = next((one for one in PREFIXES if name.startswith(one)), None)
    if prefix is None:
        return name
    rest = name.removeprefix(prefix)
    return PREFIXES[prefix] + (re.sub(r"layer_(?=norm\d)", "", rest) if _SAM in prefix else rest)
