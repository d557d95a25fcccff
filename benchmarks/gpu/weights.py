"""Random weights whose tokens spread over the experts."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from testkit.checkpoints import (
    _seeded,
    make_config,
    tensor_shapes,
    unlimited_config,
    write_checkpoint,
)
from testkit.quantising import ENCODER, compressed, fp8

# Untrained attention hands every token much the same average of the page. At full strength that
# drowns the token itself, all tokens pick the same few experts, and a step reads too few weights.
_ATTENTION_GAIN = 0.1
_IMAGE_TOKEN_ID = 128815


def _quantised(quantise, *settings):
    return lambda config, weights: quantise(config, weights, *settings)[:2]


# What is done to the plain weights for each other kind of checkpoint.
VARIANTS = {
    "fp8_all": _quantised(fp8),
    "compressed_all": _quantised(compressed, "FP8_DYNAMIC"),
    "compressed_decoder": _quantised(compressed, "FP8_DYNAMIC", ENCODER),
}


def config_for(workload, variant=None):
    """The built-in model's encoder comes in one size only."""
    sizes = {"full_encoder": True, "full_decoder": not workload.small}
    if variant not in ("unlimited", "unlimited_2"):
        return make_config(2 if variant == "ocr_2" else 1, **sizes)
    config = unlimited_config(2 if variant == "unlimited_2" else 1, **sizes)
    if sparse := config.get("sparse_attention_config"):
        # The start token stands for <PAGE>, so that DeepSeek's tokenizer and prompt will do.
        sparse["page_token_id"] = 0
        sparse["image_token_id"] = sparse["image_token_id"] if workload.small else _IMAGE_TOKEN_ID
    return config


def write_weights(folder, config, tokenizer_folder=None, variant=None):
    """Weights that are already there are kept."""
    if folder.exists():
        return folder
    shapes = tensor_shapes(config)
    with ThreadPoolExecutor() as pool:
        weights = dict(zip(shapes, pool.map(_seeded, shapes, shapes.values()), strict=True))
    for name, values in weights.items():
        if name.startswith("model.layers.") and "o_proj" in name:
            values *= _ATTENTION_GAIN
    if variant in VARIANTS:
        config, weights = VARIANTS[variant](config, weights)
    unfinished = folder.with_name(f"{folder.name}.unfinished")
    write_checkpoint(unfinished, config, weights)
    for name in ("tokenizer.json", "tokenizer_config.json") if tokenizer_folder else ():
        shutil.copyfile(tokenizer_folder / name, unfinished / name)
    return unfinished.rename(folder)
