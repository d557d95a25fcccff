"""LoRA and quantisation."""

import json
import re

import pytest
import torch
from safetensors.torch import save_file
from vllm import SamplingParams
from vllm.engine.arg_utils import EngineArgs
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform

from testkit.checkpoints import make_config, seeded_weights, write_checkpoint
from testkit.data import blotches
from testkit.engines import (
    BUILT_IN,
    IN_PROCESS,
    assert_same_answers,
    generate,
    in_fresh_process,
    offline_engine,
    request,
    tokens,
)


@pytest.mark.full
def test_lora_equals_merged_weights(checkpoints, llm2, tmp_path):
    torch.manual_seed(0)
    config, adapter = make_config(2), {}
    weights = {name: tensor.float() for name, tensor in seeded_weights(config).items()}
    for name in weights:
        if re.fullmatch(r"model\.layers\.\d\.self_attn\.._proj\.weight", name):
            down, up = torch.randn(8, 64) / 8, torch.randn(64, 8) / 4
            path = f"base_model.model.{name.removesuffix('.weight')}"
            adapter |= {f"{path}.lora_A.weight": down, f"{path}.lora_B.weight": up}
            weights[name] += up @ down
    save_file(adapter, tmp_path / "adapter_model.safetensors")
    targets = ["q_proj", "k_proj", "v_proj", "o_proj"]
    settings = {"r": 8, "lora_alpha": 8, "target_modules": targets}
    (tmp_path / "adapter_config.json").write_text(json.dumps(settings))

    prompt = request(blotches(300, 200))
    with offline_engine(write_checkpoint(tmp_path / "merged", config, weights)) as llm:
        [merged] = generate(llm, prompt)
    [plain] = generate(llm2, prompt)
    assert tokens(merged) != tokens(plain)
    lora = {"enable_lora": True, "lora_target_modules": ["qkv_proj", "o_proj"]}
    with offline_engine(checkpoints[2], **lora) as llm:
        params = SamplingParams(temperature=0, max_tokens=16, logprobs=0)
        adapters = [LoRARequest("adapter", 1, str(tmp_path)), None]
        assert_same_answers(
            llm.generate([prompt] * 2, params, lora_request=adapters), [merged, plain]
        )


@pytest.mark.skipif(not current_platform.is_cpu(), reason="these work on GPUs")
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"enable_lora": True}, "LoRA on experts.*--lora-target-modules qkv_proj o_proj"),
        ({"enable_lora": True, "lora_target_modules": ["experts"]}, "LoRA on experts"),
        ({"data_parallel_size": 2}, "--data-parallel-size.*replicas"),
        (
            {"pipeline_parallel_size": 2, "spec_method": "ngram", "spec_tokens": 2},
            "speculative decoding together with --pipeline-parallel-size",
        ),
    ],
)
def test_what_the_cpu_platform_refuses(checkpoints, settings, message):
    with pytest.raises(ValueError, match=message):
        EngineArgs(checkpoints[1], **settings).create_engine_config()


def layers_offered_for_quantisation(folder):
    from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
    from vllm.model_executor.layers.quantization import register_quantization_config
    from vllm.model_executor.layers.quantization.base_config import QuantizationConfig

    offered = set()

    @register_quantization_config("recording")
    class Recording(QuantizationConfig):
        get_name = classmethod(lambda cls: "recording")
        get_supported_act_dtypes = classmethod(lambda cls: [torch.float32])
        get_min_capability = classmethod(lambda cls: 0)
        get_config_filenames = staticmethod(list)
        from_config = classmethod(lambda cls, config: cls())

        def get_quant_method(self, layer, prefix):
            offered.add(prefix)
            return UnquantizedLinearMethod() if isinstance(layer, LinearBase) else None

    with offline_engine(folder, quantization="recording", load_format="dummy"):
        return offered


@pytest.mark.full
def test_quantisation_reaches_the_layers_that_the_built_in_model_offers(version, tmp_path):
    folder = write_checkpoint(tmp_path, make_config(version, full_encoder=True), weights={})
    ours, theirs = (
        in_fresh_process(layers_offered_for_quantisation, folder, env=IN_PROCESS | env)
        for env in ({}, BUILT_IN)
    )
    assert "language_model.model.layers.0.mlp.down_proj" in ours
    assert ours == {
        name.replace("vision_model.encoder", "encoder.vision_model.transformer") for name in theirs
    }
