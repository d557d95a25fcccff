"""The encoder's sizes, read from a checkpoint's config."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from addict import Dict

from vllm_deepseek_ocr.core.imaging.modes import OCR2, FamilyGeometry, family_of


@dataclass(frozen=True)
class SamSizes:
    width: int
    layers: int
    heads: int
    mlp_width: int
    global_layers: tuple[int, ...]
    neck_width: int
    middle_width: int
    out_width: int
    trained_side: int
    patch: int = 16
    window: int = 14


@dataclass(frozen=True)
class ClipSizes:
    width: int
    layers: int
    heads: int
    mlp_width: int
    trained_side: int
    patch: int


@dataclass(frozen=True)
class QuerySizes:
    width: int
    layers: int
    heads: int
    kv_heads: int
    mlp_width: int


@dataclass(frozen=True)
class EncoderSizes:
    family: FamilyGeometry
    sam: SamSizes
    tower: ClipSizes | QuerySizes
    out_width: int


def read_sizes(config: Mapping[str, Any]) -> EncoderSizes:
    """Read the sizes from the content of config.json. Any that it lacks has the published value."""
    root = Dict(config)
    family = family_of(config)
    if root.vision_config.sam_config:
        root = _as_published(root)
    parts = root.vision_config.width
    sam = parts.sam_vit_b
    middle_width, out_width = sam.downsample_channels or (512, 1024)
    tower: ClipSizes | QuerySizes
    if family is not OCR2:
        tower = _clip_sizes(parts["clip-l-14-224"])
    else:
        tower = _query_sizes(parts["qwen2-0-5b"])
        out_width = tower.width  # The published config says 1024, its weights 896.
    if out_width != tower.width:
        raise ValueError(
            f"The config has SAM put out {out_width} channels (downsample_channels), "
            f"but CLIP is {tower.width} wide."
        )
    width = sam.width or 768
    sam_sizes = SamSizes(
        width=width,
        layers=sam.layers or 12,
        heads=sam.heads or 12,
        mlp_width=sam.mlp_width or 4 * width,
        global_layers=tuple(sam.get("global_attn_indexes", (2, 5, 8, 11))),
        neck_width=sam.neck_width or 256,
        middle_width=middle_width,
        out_width=out_width,
        trained_side=root.vision_config.image_size or 1024,
    )
    for name, part in (("SAM", sam_sizes), ("second tower", tower)):
        if part.width % part.heads:
            raise ValueError(
                f"The config's {name} is {part.width} wide, which {part.heads} heads do not divide."
            )
    return EncoderSizes(family, sam_sizes, tower, root.projector_config.n_embed or 1280)


def _as_published(native: Dict) -> Dict:
    """Convert the config of transformers' DeepSeek-OCR-2 class to the published form."""
    sam, tower = native.vision_config.sam_config, native.vision_config.encoder_config
    root = Dict(projector_config={"n_embed": native.text_config.hidden_size})
    root.vision_config.image_size = sam.image_size
    root.vision_config.width.sam_vit_b = Dict(
        sam,
        width=sam.hidden_size,
        layers=sam.num_hidden_layers,
        heads=sam.num_attention_heads,
        mlp_width=sam.mlp_dim,
        neck_width=sam.output_channels,
    )
    root.vision_config.width["qwen2-0-5b"] = Dict(
        dim=tower.hidden_size,
        layers=tower.num_hidden_layers,
        heads=tower.num_attention_heads,
        kv_heads=tower.num_key_value_heads,
        mlp_width=tower.intermediate_size,
    )
    return root


def _clip_sizes(clip: Dict) -> ClipSizes:
    width = clip.width or 1024
    return ClipSizes(
        width=width,
        layers=clip.layers or 24,
        heads=clip.heads or 16,
        mlp_width=clip.mlp_width or 4 * width,
        trained_side=clip.image_size or 224,
        patch=clip.patch_size or 14,
    )


def _query_sizes(qwen: Dict) -> QuerySizes:
    return QuerySizes(
        width=qwen.dim or 896,
        layers=qwen.layers or 24,
        heads=qwen.heads or 14,
        kv_heads=qwen.kv_heads or 2,
        mlp_width=qwen.mlp_width or 4864,
    )
