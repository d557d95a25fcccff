"""Both models in transformers' layers, to compare ours with.

DeepSeek-OCR-2 is transformers' own. DeepSeek-OCR is that model's SAM and decoder around
transformers' CLIP, with the sequence put together token by token.
"""

import json
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from transformers import (
    CLIPVisionConfig,
    DeepseekOcr2Config,
    DeepseekOcr2ForConditionalGeneration,
    UnlimitedOcrConfig,
    UnlimitedOcrForConditionalGeneration,
)
from transformers.models.clip.modeling_clip import CLIPEncoder

from testkit.checkpoints import TINY_DECODER, TINY_TOWERS


def native_model(folder, dtype):
    config = json.loads(Path(folder, "config.json").read_text())
    has_clip = "clip-l-14-224" in config["vision_config"]["width"]
    model, report = DeepseekOcr2ForConditionalGeneration.from_pretrained(
        folder,
        config=_native_config(config),
        dtype=dtype,
        ignore_mismatched_sizes=has_clip,
        output_loading_info=True,
    )
    assert has_clip or not any(report.values()), report
    return model


class Reference:
    def __init__(self, folder):
        config = json.loads(Path(folder, "config.json").read_text())
        stored = load_file(Path(folder, "model.safetensors"))
        self.weights = {name: tensor.float() for name, tensor in stored.items()}
        self.clip = config["vision_config"]["width"].get("clip-l-14-224")
        self.model = native_model(folder, torch.float32)

    @torch.no_grad()
    def embed(self, views):
        overview = normalised(views.overview[None])
        rows, columns = views.tiles.shape[:2]
        tiles = normalised(views.tiles).flatten(0, 1) if rows else None
        if not self.clip:
            features = self.model.get_image_features(overview, tiles, [rows * columns])
            return features.pooler_output[0]
        sequence = self._lines(tiles, rows, columns) if rows else []
        sequence += self._lines(overview, 1, 1)
        return torch.stack([*sequence, self.weights["model.view_seperator"]])

    @torch.no_grad()
    def greedy(self, prompt_ids, image_id, embeddings, count):
        ids = torch.tensor([prompt_ids])
        inputs = self.model.get_input_embeddings()(ids)
        inputs[ids == image_id] = embeddings
        output = self.model.generate(inputs_embeds=inputs, do_sample=False, max_new_tokens=count)
        return output[0].tolist()

    def _lines(self, pixels, rows, columns):
        grids = self.model.model.vision_tower.sam_encoder(pixels).last_hidden_state
        side, sam = grids.shape[-1], grids.flatten(2).transpose(1, 2)
        features = torch.cat([self._clip(sam, side)[:, 1:], sam], dim=-1)
        projected = F.linear(features, *self._affine("model.projector.layers"))
        sequence = []
        for y in range(rows * side):
            for x in range(columns * side):
                view = y // side * columns + x // side
                sequence.append(projected[view, y % side * side + x % side])
            sequence.append(self.weights["model.image_newline"])
        return sequence

    def _clip(self, patches, side):
        prefix, width = "model.vision_model", self.clip["width"]
        table = self.weights[f"{prefix}.embeddings.position_embedding.weight"]
        grid = table[1:].T.reshape(1, width, 16, 16)
        grid = F.interpolate(grid, side, mode="bicubic", antialias=True).reshape(width, -1).T
        first = self.weights[f"{prefix}.embeddings.class_embedding"] + table[0]
        x = torch.cat([first.expand(len(patches), 1, width), patches + grid], dim=1)
        x = F.layer_norm(x, [width], *self._affine(f"{prefix}.pre_layrnorm"))
        state = {}
        for name, tensor in self.weights.items():
            if name.startswith(f"{prefix}.transformer."):
                name = name.removeprefix(f"{prefix}.transformer.")
                parts = (
                    zip("qkv", tensor.chunk(3), strict=True) if "qkv" in name else [("", tensor)]
                )
                state |= {name.replace("qkv", letter): part for letter, part in parts}
        encoder = CLIPEncoder(
            CLIPVisionConfig(
                hidden_size=width,
                intermediate_size=4 * width,
                num_attention_heads=self.clip["heads"],
                num_hidden_layers=self.clip["layers"],
                attn_implementation="eager",
            )
        )
        encoder.load_state_dict(state)
        return encoder(x).last_hidden_state

    def _affine(self, name):
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]


def normalised(pixels):
    return (torch.tensor(pixels).movedim(-1, -3) / 255 - 0.5) / 0.5


def _native_config(config):
    parts = config["vision_config"]["width"]
    sam, tower = parts["sam_vit_b"], parts.get("qwen2-0-5b", TINY_TOWERS[2])
    middle, out = sam["downsample_channels"]
    return DeepseekOcr2Config(
        vision_config={
            "sam_config": {
                "hidden_size": sam["width"],
                "num_hidden_layers": sam["layers"],
                "num_attention_heads": sam["heads"],
                "global_attn_indexes": sam["global_attn_indexes"],
                "output_channels": sam.get("neck_width", 256),
                "downsample_channels": [middle, tower["dim"] if "qwen2-0-5b" in parts else out],
            },
            "encoder_config": {
                "hidden_size": tower["dim"],
                "intermediate_size": tower.get("mlp_width", 4864),
                "num_hidden_layers": tower.get("layers", 24),
                "num_attention_heads": tower.get("heads", 14),
                "num_key_value_heads": tower.get("kv_heads", 2),
                "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
            },
        },
        text_config={
            **{key: config[key] for key in (*TINY_DECODER, "n_group", "topk_group")},
            "bos_token_id": 0,
            "eos_token_id": 1,
            "mlp_layer_types": ["dense"] + ["sparse"] * (config["num_hidden_layers"] - 1),
        },
    )


def unlimited_model(folder):
    """transformers' own Unlimited-OCR."""
    config = json.loads(Path(folder, "config.json").read_text())
    clip = config["vision_config"]["width"]["clip-l-14-224"]
    sizes = _native_config(config)
    sam = sizes.vision_config.sam_config.to_diff_dict()
    native = UnlimitedOcrConfig(
        vision_config={
            "sam_config": {key: value for key, value in sam.items() if key != "model_type"},
            "encoder_config": {
                "hidden_size": clip["width"],
                "intermediate_size": 4 * clip["width"],
                "num_hidden_layers": clip["layers"],
                "num_attention_heads": clip["heads"],
            },
        },
        text_config={key: config[key] for key in TINY_DECODER}
        | {"sliding_window": config["rswa_window"]},
        image_token_id=259,
    )
    model, report = UnlimitedOcrForConditionalGeneration.from_pretrained(
        folder, config=native, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    return model
