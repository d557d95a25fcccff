"""Random weights whose tokens spread over the experts."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from testkit.checkpoints import _seeded, make_config, tensor_shapes, write_checkpoint

# Untrained attention hands every token much the same average of the page. At full strength that
# drowns the token itself, all tokens pick the same few experts, and a step reads too few weights.
_ATTENTION_GAIN = 0.1


def config_for(workload):
    """The built-in model's encoder comes in one size only."""
    return make_config(1, full_encoder=True, full_decoder=not workload.small)


def write_weights(folder, config, tokenizer_folder=None):
    """Weights that are already there are kept."""
    if folder.exists():
        return folder
    shapes = tensor_shapes(config)
    with ThreadPoolExecutor() as pool:
        weights = dict(zip(shapes, pool.map(_seeded, shapes, shapes.values()), strict=True))
    for name, values in weights.items():
        if name.startswith("model.layers.") and "o_proj" in name:
            values *= _ATTENTION_GAIN
    unfinished = folder.with_name(f"{folder.name}.unfinished")
    write_checkpoint(unfinished, config, weights)
    for name in ("tokenizer.json", "tokenizer_config.json") if tokenizer_folder else ():
        shutil.copyfile(tokenizer_folder / name, unfinished / name)
    return unfinished.rename(folder)
