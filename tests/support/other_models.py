"""Seeded tiny checkpoints of GLM-OCR's and Surya OCR 2's architectures, made by transformers."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers


def write_glm(folder):
    """Special tokens have their published ids."""
    ids = {"<|endoftext|>": 59246, "<|user|>": 59253, "<|assistant|>": 59254, "<|image|>": 59280}
    ids |= {"<|begin_of_image|>": 59256, "<|end_of_image|>": 59257, "<|video|>": 59281}
    ids |= {"<|begin_of_video|>": 59258, "<|end_of_video|>": 59259}
    rope = {"mrope_section": [4, 6, 6], "partial_rotary_factor": 1.0}
    config = hf.GlmOcrConfig(
        text_config=_decoder(59392, rope) | {"pad_token_id": 59246, "eos_token_id": 59246},
        vision_config=_VISION | {"image_size": 336, "patch_size": 14},
        image_token_id=59280,
        video_token_id=59281,
        image_start_token_id=59256,
        image_end_token_id=59257,
        video_start_token_id=59258,
        video_end_token_id=59259,
    )
    image = "<|begin_of_image|><|image|><|end_of_image|>"
    processor = hf.Glm46VProcessor(
        hf.Glm46VImageProcessor(size=_SIZE),
        _tokenizer(59392, ids, "<|endoftext|>"),
        hf.Glm46VVideoProcessor(size=_SIZE),
        chat_template=_template("<|user|>", image, "<|assistant|>"),
    )
    return _write(folder, hf.GlmOcrForConditionalGeneration, config, processor)


def write_surya(folder):
    """Its config names an end token other than 2, as the published one reportedly does."""
    names = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>"]
    ids = {name: i for i, name in enumerate([*names, "<|image_pad|>", "<|video_pad|>"])}
    rope = {"mrope_section": [3, 3, 2], "mrope_interleaved": True, "partial_rotary_factor": 0.5}
    linear = {"linear_key_head_dim": 32, "linear_value_head_dim": 32, "eos_token_id": 0}
    linear |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
    linear |= {"layer_types": ["linear_attention", "full_attention"]}
    config = hf.Qwen3_5Config(
        text_config=_decoder(320, rope) | linear,
        vision_config=_VISION | {"num_position_embeddings": 64},
        vision_start_token_id=3,
        vision_end_token_id=4,
        image_token_id=5,
        video_token_id=6,
    )
    image = "<|vision_start|><|image_pad|><|vision_end|>"
    processor = hf.Qwen3VLProcessor(
        hf.Qwen2VLImageProcessor(size=_SIZE, patch_size=16),
        _tokenizer(320, ids, "<|endoftext|>"),
        hf.Qwen3VLVideoProcessor(size=_SIZE),
        chat_template=_template("<|im_start|>user", image, "<|im_end|><|im_start|>assistant"),
    )
    return _write(folder, hf.Qwen3_5ForConditionalGeneration, config, processor)


_SIZE = {"shortest_edge": 64**2, "longest_edge": 320**2}
_VISION = {"hidden_size": 64, "depth": 2, "num_heads": 2}
_VISION |= {"intermediate_size": 96, "out_hidden_size": 64}


def _decoder(vocabulary, rope):
    return {
        "vocab_size": vocabulary,
        "hidden_size": 64,
        "intermediate_size": 192,  # vLLM's GLM-OCR needs three times the width, as published.
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "max_position_embeddings": 8192,
        "rope_parameters": {"rope_type": "default", "rope_theta": 10_000, **rope},
    }


def _template(before, image, after):
    part = f"{{% if p.type == 'text' %}}{{{{ p.text }}}}{{% else %}}{image}{{% endif %}}"
    turn = f"{before}{{% for p in m.content %}}{part}{{% endfor %}}"
    return f"{{% for m in messages %}}{turn}{{% endfor %}}{after}"


def _tokenizer(size, special, end):
    """One token a byte, and fillers up to the size."""
    symbols, names = sorted(pre_tokenizers.ByteLevel.alphabet()), {i: t for t, i in special.items()}
    rest = iter([*symbols, *(f"w{i}" for i in range(size))])
    tokenizer = Tokenizer(models.BPE({names.get(i) or next(rest): i for i in range(size)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(special))
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=end, pad_token=end)


def _write(folder, model_class, config, processor):
    torch.manual_seed(0)
    model = model_class(config)
    for weight in model.parameters():  # Large enough that the answer depends on the page.
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=weight[0].numel() ** -0.5)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
