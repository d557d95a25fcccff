"""The decoder's inputs for the canary (test) page, computed with each model's own code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from einops import rearrange
from tokenizers import Tokenizer
from torch import Tensor

from vllm_deepseek_ocr.core.imaging.modes import Options, family_of
from vllm_deepseek_ocr.core.imaging.pixels import Page
from vllm_deepseek_ocr.core.imaging.views import cut_views
from vllm_deepseek_ocr.core.prompts import TASKS, build_prompt
from vllm_deepseek_ocr.inference.export.checkpoint import Checkpoint, embed, loading

SURYA_ARCHITECTURE = "Qwen3_5ForConditionalGeneration"


@dataclass(frozen=True)
class Prefill:
    prompt: str
    input_ids: list[int]
    image_token_id: int
    end_token_ids: list[int]
    vocabulary: dict[str, int]
    token_embeddings: Tensor
    pixels: dict[str, Tensor]  # The encoder's inputs, by name.
    image_embeddings: Tensor
    most_positions: int
    rotary: Callable[[int], tuple[Tensor, Tensor]]  # Gives the cosines and sines for n positions.
    constants: dict[str, Any]


def deepseek_prefill(checkpoint: Checkpoint, page: Page) -> Prefill:
    with loading(checkpoint.name):
        tokenizer = Tokenizer.from_file(str(checkpoint.file("tokenizer.json")))
        decoder = checkpoint.config | checkpoint.config["language_config"]
        rope = decoder.get("rope_parameters") or decoder.get("rope_scaling") or {}
        if rope.get("rope_type", rope.get("type", "default")) != "default":
            raise ValueError("its rotary positions are scaled, which is not supported.")
        head_width = decoder["hidden_size"] // decoder["num_attention_heads"]
    theta = rope.get("rope_theta") or decoder.get("rope_theta") or 10_000

    def rotary(length: int) -> tuple[Tensor, Tensor]:
        frequencies = 1 / theta ** (torch.arange(0, head_width, 2) / head_width)
        angles = torch.outer(torch.arange(length), frequencies).repeat(1, 2)
        return angles.cos(), angles.sin()

    options = Options(family_of(checkpoint.config))
    layout = options.layout(page.shape[1], page.shape[0])
    views = cut_views(page, layout)
    embeddings = torch.from_numpy(embed(checkpoint.encoder(), views))
    prompt = build_prompt(TASKS["markdown"], images=1)
    image, *task = tokenizer.encode(prompt, add_special_tokens=False).ids
    [table] = checkpoint.tensors(["model.embed_tokens.weight"]).values()
    return Prefill(
        prompt=prompt,
        input_ids=[decoder.get("bos_token_id", 0), *[image] * len(embeddings), *task],
        image_token_id=image,
        end_token_ids=[decoder.get("eos_token_id", 1)],
        vocabulary=tokenizer.get_vocab(),
        token_embeddings=table,
        pixels={
            "pixel_values": _normalised(views.overview[None, None]),
            "tile_pixel_values": _normalised(views.tiles),
        },
        image_embeddings=embeddings,
        most_positions=decoder.get("max_position_embeddings", 8192),
        rotary=rotary,
        constants={
            "mode": options.mode.name,
            "tile_columns": layout.columns,
            "tile_rows": layout.rows,
        },
    )


def _normalised(grid: np.ndarray) -> Tensor:
    return rearrange(torch.tensor(grid), "i j y x c -> (i j) c y x") / 127.5 - 1


@torch.no_grad()
def surya_prefill(
    checkpoint: Checkpoint, page: Page, task: str, end_tokens: tuple[int, ...]
) -> Prefill:
    from PIL import Image
    from transformers import AutoModel, AutoProcessor

    with loading(checkpoint.name):
        processor = AutoProcessor.from_pretrained(checkpoint.name)
        model, report = AutoModel.from_pretrained(
            checkpoint.name, dtype=torch.float32, output_loading_info=True
        )
        if missing := sorted(report["missing_keys"]):  # transformers would fill them at random.
            raise ValueError(f"it lacks {', '.join(missing[:5])}.")
        content = [{"type": "image"}, {"type": "text", "text": task}]
        prompt = processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True, tokenize=False
        )
    inputs = processor(
        text=[prompt], images=[Image.fromarray(page)], add_special_tokens=False, return_tensors="pt"
    )
    ids, kinds, grid = inputs["input_ids"], inputs["mm_token_type_ids"], inputs["image_grid_thw"]
    positions, _ = model.get_rope_index(ids, kinds, image_grid_thw=grid)

    def rotary(length: int) -> tuple[Tensor, Tensor]:
        # An image takes fewer positions than tokens, and the answer continues from the highest.
        answer = positions.max() + 1 + torch.arange(length - ids.shape[1])
        every = torch.cat([positions, answer.expand(3, 1, -1)], dim=-1)
        cosines, sines = model.language_model.rotary_emb(torch.empty(0), every)
        return cosines[0], sines[0]

    [embeddings] = model.get_image_features(inputs["pixel_values"], grid).pooler_output
    ends = {*end_tokens, processor.tokenizer.eos_token_id} - {None}
    return Prefill(
        prompt=prompt,
        input_ids=ids[0].tolist(),
        image_token_id=model.config.image_token_id,
        end_token_ids=sorted(ends),
        vocabulary=processor.tokenizer.get_vocab(),
        token_embeddings=model.get_input_embeddings().weight.detach(),
        pixels={"pixel_values": inputs["pixel_values"]},
        image_embeddings=embeddings,
        most_positions=model.config.text_config.max_position_embeddings,
        rotary=rotary,
        constants={"mm_token_type_ids": kinds[0].tolist(), "image_grid_thw": grid[0].tolist()},
    )
