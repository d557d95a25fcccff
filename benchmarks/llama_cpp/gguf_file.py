"""A checkpoint's decoder as a GGUF file, written a tensor at a time."""

import json
from pathlib import Path

import gguf
import torch
from safetensors import safe_open

_OF_A_LAYER = {
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "attn_output": "self_attn.o_proj",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
}
_PARTS = ("gate", "up", "down")


def write_gguf(folder, path, kind):
    """`kind` is BF16, F16 or Q8_0. As in llama.cpp's converter, norms and routers are float32."""
    config = json.loads(Path(folder, "config.json").read_text())
    writer = gguf.GGUFWriter(path, "deepseek2-ocr", use_temp_file=True)
    _describe(writer, config)
    with safe_open(Path(folder, "model.safetensors"), "pt") as tensors:
        for name, sources in _sources(config).items():
            is_small = "norm" in name or "gate_inp" in name
            own = gguf.GGMLQuantizationType["F32" if is_small else kind]
            parts = [
                _stored(rows, own)
                for source in sources
                for rows in tensors.get_tensor(f"{source}.weight").split(8192)
            ]
            stored = torch.stack(parts) if name.endswith("_exps") else torch.cat(parts)
            writer.add_tensor(f"{name}.weight", stored.numpy(), raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _stored(rows, kind):
    if kind.name == "BF16":
        return rows.view(torch.uint8)
    return torch.from_numpy(gguf.quantize(rows.float().numpy(), kind))


def _describe(writer, config):
    writer.add_tokenizer_model("none")
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(10_000)
    for add, key in {
        writer.add_vocab_size: "vocab_size",
        writer.add_context_length: "max_position_embeddings",
        writer.add_embedding_length: "hidden_size",
        writer.add_block_count: "num_hidden_layers",
        writer.add_leading_dense_block_count: "first_k_dense_replace",
        writer.add_feed_forward_length: "intermediate_size",
        writer.add_head_count: "num_attention_heads",
        writer.add_head_count_kv: "num_key_value_heads",
        writer.add_expert_count: "n_routed_experts",
        writer.add_expert_used_count: "num_experts_per_tok",
        writer.add_expert_shared_count: "n_shared_experts",
        writer.add_expert_feed_forward_length: "moe_intermediate_size",
    }.items():
        add(config[key])


def _sources(config):
    """Each tensor's name in GGUF, with those in the checkpoint that it is made of."""
    names = {"token_embd": ["model.embed_tokens"], "output_norm": ["model.norm"]}
    names["output"], experts = ["lm_head"], range(config["n_routed_experts"])
    for layer in range(config["num_hidden_layers"]):
        own = {name: [source] for name, source in _OF_A_LAYER.items()}
        if layer < config["first_k_dense_replace"]:
            own |= {f"ffn_{part}": [f"mlp.{part}_proj"] for part in _PARTS}
        else:
            own["ffn_gate_inp"] = ["mlp.gate"]
            for part in _PARTS:
                own[f"ffn_{part}_shexp"] = [f"mlp.shared_experts.{part}_proj"]
                own[f"ffn_{part}_exps"] = [f"mlp.experts.{one}.{part}_proj" for one in experts]
        for name, sources in own.items():
            names[f"blk.{layer}.{name}"] = [f"model.layers.{layer}.{one}" for one in sources]
    return names
