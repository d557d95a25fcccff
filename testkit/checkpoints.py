"""Seeded checkpoints in the published layout.

The tensor lists are written out here, apart from the package's own, so that each checks the other.
"""

import json
import zlib
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

BOS, EOS, PAD = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>", "<｜▁pad▁｜>"
TAGS = [
    *("<image>", "<|ref|>", "<|/ref|>", "<|det|>", "<|/det|>", "<|grounding|>"),
    *("<td>", "</td>", "<tr>", "</tr>", "<|User|>", "<|Assistant|>"),
]
VOCAB_SIZE = 3 + 256 + len(TAGS)

PUBLISHED_SAM = {
    "width": 768,
    "layers": 12,
    "heads": 12,
    "global_attn_indexes": [2, 5, 8, 11],
    "downsample_channels": [512, 1024],
}
TINY_SAM = {
    "width": 32,
    "layers": 2,
    "heads": 2,
    "global_attn_indexes": [1],
    "downsample_channels": [24, 48],
    "neck_width": 16,
}
PUBLISHED_TOWERS = {
    1: {"width": 1024, "layers": 24, "heads": 16, "image_size": 224, "patch_size": 14},
    2: {"dim": 896},
}
TINY_TOWERS = {
    1: {"width": 48, "layers": 2, "heads": 4, "image_size": 224, "patch_size": 14},
    2: {"dim": 64, "layers": 2, "heads": 4, "kv_heads": 2, "mlp_width": 96},
}
PUBLISHED_DECODER = {
    "hidden_size": 1280,
    "intermediate_size": 6848,
    "moe_intermediate_size": 896,
    "n_routed_experts": 64,
    "num_experts_per_tok": 6,
    "num_attention_heads": 10,
    "num_key_value_heads": 10,
    "num_hidden_layers": 12,
    "vocab_size": 129280,
}
TINY_DECODER = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "moe_intermediate_size": 32,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": VOCAB_SIZE,
}


def make_config(version, *, full_encoder=False, full_decoder=False, **decoder_changes):
    """config.json for DeepSeek-OCR (version 1) or DeepSeek-OCR-2."""
    tower = (PUBLISHED_TOWERS if full_encoder else TINY_TOWERS)[version]
    decoder = {
        **(PUBLISHED_DECODER if full_decoder else TINY_DECODER),
        **dict.fromkeys(["first_k_dense_replace", "n_group", "topk_group", "eos_token_id"], 1),
        **dict.fromkeys(["qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim", "bos_token_id"], 0),
        **dict.fromkeys(["kv_lora_rank", "q_lora_rank"]),
        "n_shared_experts": 2,
        "max_position_embeddings": 8192,
        "topk_method": "greedy",
        "use_mla": False,
        "torch_dtype": "bfloat16",
        **decoder_changes,
    }
    name = "DeepseekOCR" if version == 1 else "DeepseekOCR2"
    return {
        **decoder,
        "architectures": [f"{name}ForCausalLM"],
        "model_type": "deepseek_vl_v2",
        # Remote code that does not exist: running it would fail.
        "auto_map": {"AutoConfig": f"remote.{name}Config", "AutoModel": f"remote.{name}"},
        "tile_tag": "2D",
        "global_view_pos": "head",
        "language_config": {**decoder, "architectures": ["DeepseekV2ForCausalLM"]},
        "projector_config": {
            "projector_type": "linear",
            "input_dim": 2 * tower["width"] if version == 1 else tower["dim"],
            "n_embed": decoder["hidden_size"],
        },
        "vision_config": {
            "image_size": 1024,
            "width": {
                "sam_vit_b": PUBLISHED_SAM if full_encoder else TINY_SAM,
                "clip-l-14-224" if version == 1 else "qwen2-0-5b": tower,
            },
        },
    }


def unlimited_config(version=1, window=128, **sizes):
    """config.json for Unlimited-OCR or Unlimited-OCR-2, which have DeepSeek-OCR's encoder."""
    config = make_config(1, **sizes) | {"model_type": "unlimited-ocr", "rswa_window": window}
    config["architectures"] = ["UnlimitedOCRForCausalLM"]
    config["language_config"]["architectures"] = ["DeepseekOCRForCausalLM"]  # As published.
    layers = config["num_hidden_layers"]
    if version == 2:
        config["sparse_attention_config"] = {
            **dict.fromkeys(
                ["use_sparse_attention", "image_bucket_constraint", "dash_image_only"], True
            ),
            **dict.fromkeys(["sparse_main_rope_mode", "sparse_rope_mode"], "page2d"),
            **{"training_stage": "dash", "dash_stage0": "head_cls", "sparse_rope_page_span": 0},
            **{"dash_sigma": 1.0, "dash_topk_blocks": 12, "dash_scaling_factor": 128.0},
            **{"dash_prior_floor": 1e-4, "sparse_attention_freq": [1] * layers},
            **{"sparse_block_size": 32, "sparse_local_block": window // 32},
            **{"sparse_rope_page_pairs": 1, "sparse_rope_page_mod": 2},
            **{"sparse_rope_page_theta": 256.0, "sparse_rope_tok_theta": 10000.0},
            "sparse_index_dim": config["hidden_size"] // config["num_attention_heads"],
            "image_token_id": 259 + TAGS.index("<image>"),
            "page_token_id": 259 + TAGS.index("<|User|>"),  # It is renamed in the tokenizer.
        }
    return config


def tensor_shapes(config):
    parts, projector = config["vision_config"]["width"], config["projector_config"]
    if clip := parts.get("clip-l-14-224"):
        shapes = _under("vision_model", _clip(clip)) | {"image_newline": [projector["n_embed"]]}
        tower_width = clip["width"]
    else:
        shapes = _under("qwen2_model", _query_tower(parts["qwen2-0-5b"]))
        tower_width = parts["qwen2-0-5b"]["dim"]
    shapes |= _under("sam_model", _sam(parts["sam_vit_b"], tower_width))
    shapes |= _affine("projector.layers", projector["n_embed"], projector["input_dim"])
    shapes |= {"view_seperator": [projector["n_embed"]]} | _decoder(config)
    return _under("model", shapes) | {
        "lm_head.weight": [config["vocab_size"], config["hidden_size"]]
    }


def seeded_weights(config):
    """Values large enough that leaving out or misplacing any tensor changes the output."""
    return {name: _seeded(name, shape) for name, shape in tensor_shapes(config).items()}


def write_checkpoint(folder, config, weights=None):
    """Pass `weights={}` for a folder to be loaded with vLLM's dummy weights."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "processor_config.json").write_text('{"processor_class": "DeepseekVLV2Processor"}')
    _write_tokenizer(folder, has_pages="sparse_attention_config" in config)
    if weights := seeded_weights(config) if weights is None else weights:
        save_file(weights, folder / "model.safetensors")
    return str(folder)


def _seeded(name, shape):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
    if len(shape) == 1 and name.endswith(".weight"):  # A norm's gain.
        values = 1 + 0.2 * values
    elif name.endswith(".bias") or "rel_pos" in name:
        values *= 0.2
    elif name.endswith(".weight") and not any(
        table in name for table in ("embed_tokens", "position_embedding", ".query_")
    ):
        values *= values[0].numel() ** -0.5
    # Sharp attention and logits make the tokens depend on which image row is where.
    if name.startswith(("lm_head", "model.layers")) and ("q_proj" in name or "lm_head" in name):
        values *= 3
    if name == "lm_head.weight":
        values[1] = 0  # The end token is never the likeliest.
    return values.bfloat16()


def _write_tokenizer(folder, has_pages=False):
    """One token a byte, and the published special tokens."""
    symbols = [BOS, EOS, PAD, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(f"{BOS} $A", special_tokens=[(BOS, 0)])
    tags = [tag.replace("<|User|>", "<PAGE>") for tag in TAGS] if has_pages else TAGS
    tokenizer.add_special_tokens([AddedToken(t, normalized=False) for t in (BOS, EOS, PAD, *tags)])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "LlamaTokenizerFast",  # As published, though it is byte-level.
        "bos_token": BOS,
        "eos_token": EOS,
        "pad_token": PAD,
        "unk_token": None,
        "add_bos_token": True,
        "clean_up_tokenization_spaces": False,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def _under(prefix, shapes):
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


def _affine(name, *shape):
    return {f"{name}.weight": list(shape), f"{name}.bias": [shape[0]]}


def _swiglu(name, width, inner):
    return {
        f"{name}.{part}_proj.weight": [width, inner] if part == "down" else [inner, width]
        for part in ("gate", "up", "down")
    }


def _llama_block(width, kv_width):
    rows = {"q": width, "k": kv_width, "v": kv_width, "o": width}
    norms = {"input_layernorm.weight": [width], "post_attention_layernorm.weight": [width]}
    return norms | {f"self_attn.{part}_proj.weight": [n, width] for part, n in rows.items()}


def _sam(sam, out_width):
    width, neck, middle = sam["width"], sam.get("neck_width", 256), sam["downsample_channels"][0]
    shapes = _affine("patch_embed.proj", width, 3, 16, 16)
    shapes |= _affine("neck.1", neck) | _affine("neck.3", neck)
    shapes |= {
        "pos_embed": [1, 64, 64, width],
        "neck.0.weight": [neck, width, 1, 1],
        "neck.2.weight": [neck, neck, 3, 3],
        "net_2.weight": [middle, neck, 3, 3],
        "net_3.weight": [out_width, middle, 3, 3],
    }
    for i in range(sam["layers"]):
        table = [127 if i in sam["global_attn_indexes"] else 27, width // sam["heads"]]
        block = _affine("norm1", width) | _affine("norm2", width)
        block |= _affine("attn.qkv", 3 * width, width) | _affine("attn.proj", width, width)
        block |= _affine("mlp.lin1", 4 * width, width) | _affine("mlp.lin2", width, 4 * width)
        shapes |= _under(f"blocks.{i}", block | {"attn.rel_pos_h": table, "attn.rel_pos_w": table})
    return shapes


def _clip(clip):
    width = clip["width"]
    shapes = _affine("pre_layrnorm", width) | {
        "embeddings.class_embedding": [width],
        "embeddings.patch_embedding.weight": [width, 3, 14, 14],
        "embeddings.position_embedding.weight": [257, width],
    }
    block = _affine("layer_norm1", width) | _affine("layer_norm2", width)
    block |= _affine("self_attn.qkv_proj", 3 * width, width)
    block |= _affine("self_attn.out_proj", width, width)
    block |= _affine("mlp.fc1", 4 * width, width) | _affine("mlp.fc2", width, 4 * width)
    for i in range(clip["layers"]):
        shapes |= _under(f"transformer.layers.{i}", block)
    return shapes


def _query_tower(tower):
    width = tower["dim"]
    kv_width = width // tower.get("heads", 14) * tower.get("kv_heads", 2)
    block = _llama_block(width, kv_width) | _swiglu("mlp", width, tower.get("mlp_width", 4864))
    for part, rows in (("q", width), ("k", kv_width), ("v", kv_width)):
        block[f"self_attn.{part}_proj.bias"] = [rows]
    shapes = {
        "query_768.weight": [144, width],
        "query_1024.weight": [256, width],
        "model.model.norm.weight": [width],
    }
    for i in range(tower.get("layers", 24)):
        shapes |= _under(f"model.model.layers.{i}", block)
    return shapes


def _decoder(config):
    width, inner = config["hidden_size"], config["moe_intermediate_size"]
    experts = {"mlp.gate.weight": [config["n_routed_experts"], width]}
    experts |= _swiglu("mlp.shared_experts", width, 2 * inner)
    for expert in range(config["n_routed_experts"]):
        experts |= _swiglu(f"mlp.experts.{expert}", width, inner)
    shapes = {"embed_tokens.weight": [config["vocab_size"], width], "norm.weight": [width]}
    for i in range(config["num_hidden_layers"]):
        mlp = experts if i else _swiglu("mlp", width, config["intermediate_size"])
        shapes |= _under(f"layers.{i}", _llama_block(width, width) | mlp)
        if sparse := config.get("sparse_attention_config"):
            size = sparse["sparse_index_dim"]
            router = {f"{part}_proj.weight": [size, width] for part in "qk"} | {"head_cls": [size]}
            router |= {f"{part}_norm.weight": [size] for part in "qk"}
            shapes |= _under(f"layers.{i}.self_attn.dash_router", router)
            shapes[f"layers.{i}.self_attn.indexer.q_proj.weight"] = [size, width]
    return shapes
