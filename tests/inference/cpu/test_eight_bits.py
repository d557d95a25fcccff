"""`--quantization cpu_int8`."""

from unittest.mock import patch

import pytest
import torch

from testkit import engines
from testkit.checkpoints import make_config, seeded_weights, write_checkpoint
from testkit.data import blotches
from testkit.quantising import fp8
from tests.inference.cpu.test_weights import on_our_platform
from vllm_deepseek_ocr.inference.cpu import eight_bits_config

pytestmark = on_our_platform

PROMPTS = [engines.request(blotches(300, 200)), {"prompt_token_ids": list(range(5, 200))}]


def test_no_weight_moves_by_more_than_half_a_step():
    from vllm_deepseek_ocr.inference.cpu.eight_bits import rounded

    torch.manual_seed(0)
    weights = (torch.randn(2, 700, 24) * torch.logspace(-20, 20, 700)[:, None]).bfloat16()
    weights[1, 3] = 0
    values, scales = rounded(weights)
    steps = weights.float().abs().amax(-1, keepdim=True) / 127
    assert ((values * scales[..., None] - weights).abs() <= 0.5001 * steps).all()


def test_another_platform_refuses_it():
    refusal = pytest.raises(ValueError, match="only for vllm-deepseek-ocr's CPU platform")
    with patch.object(eight_bits_config, "current_platform", object()), refusal:
        eight_bits_config.EightBits()


def configure(folder, **settings):
    from vllm import EngineArgs

    return EngineArgs(model=str(folder), quantization="cpu_int8", **settings).create_engine_config()


@pytest.mark.full
def test_a_quantised_checkpoint_is_refused(tmp_path):
    config, stored, _ = fp8(make_config(2), seeded_weights(make_config(2)))
    with pytest.raises(ValueError, match=r"already quantised \(fp8\)"):
        configure(write_checkpoint(tmp_path, config, stored))


@pytest.mark.full
def test_a_head_of_another_type_is_refused(checkpoints):
    with pytest.raises(ValueError, match="takes no head_dtype"):
        configure(checkpoints[2], dtype="bfloat16", hf_overrides={"head_dtype": "float32"})


@pytest.fixture(scope="module")
def already_rounded(tmp_path_factory):
    """A checkpoint that 8 bits hold exactly, however a row is split, and its answers."""
    config = make_config(1)
    weights = seeded_weights(config)
    for name, weight in weights.items():
        if name.startswith(("lm_head", "model.layers.")) and weight.ndim == 2:
            step = 2 ** (weight.float().abs().amax(1, keepdim=True) / 127).log2().ceil()
            values = (weight / step.clamp(min=1e-9)).round()
            values[:, ::16] = 127 * values[:, ::16].sign().add(0.5).sign()
            weights[name] = (values * step).bfloat16()
    folder = write_checkpoint(tmp_path_factory.mktemp("rounded"), config, weights)
    with engines.offline_engine(folder) as llm:
        return folder, engines.generate(llm, PROMPTS)


def narrowest(model):
    names = (name for name, one in model.named_parameters() if one.dtype == torch.int8)
    return {name.removesuffix(".weight").rpartition(".")[2] for name in names}


@pytest.mark.full
@pytest.mark.parametrize("workers", [1, 2])
def test_weights_that_fit_8_bits_give_the_same_answers(already_rounded, workers):
    folder, expected = already_rounded
    settings = {"quantization": "cpu_int8", "tensor_parallel_size": workers}
    with engines.offline_engine(folder, **settings) as llm:
        engines.assert_same_answers(engines.generate(llm, PROMPTS), expected)
        layers = {"qkv_proj", "o_proj", "gate_up_proj", "down_proj", "lm_head"}
        assert llm.apply_model(narrowest) == [layers | {"w13_weight", "w2_weight"}] * workers


@pytest.mark.full
def test_in_bfloat16_it_reads_and_refuses_new_weights(checkpoints):
    def update(model):
        with pytest.raises(ValueError, match="a running model's weights cannot change"):
            model.load_weights(
                [("lm_head.weight", seeded_weights(make_config(2))["lm_head.weight"])]
            )

    def reload(worker):
        with pytest.raises(ValueError, match="a running model's weights cannot change"):
            worker.reload_weights()

    settings = {"quantization": "cpu_int8", "dtype": "bfloat16"}
    with engines.offline_engine(checkpoints[2], **settings) as llm:
        before = engines.one_at_a_time(llm, PROMPTS)
        llm.apply_model(update)
        llm.collective_rpc(reload)
        engines.assert_same_answers(engines.one_at_a_time(llm, PROMPTS), before)
