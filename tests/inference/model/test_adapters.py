"""What LoRA needs on a CPU, and quantising a plain checkpoint as it loads."""

import pytest
import torch
from vllm.engine.arg_utils import EngineArgs
from vllm.platforms import current_platform

from testkit.checkpoints import make_config, write_checkpoint
from testkit.engines import (
    BUILT_IN,
    IN_PROCESS,
    in_fresh_process,
    offline_engine,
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
