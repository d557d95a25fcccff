"""Our norms and rotations, against vLLM's own."""

import pytest
import torch
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding

from tests.inference.cpu.test_weights import on_our_platform

pytestmark = on_our_platform


@pytest.fixture(autouse=True)
def as_in_a_worker():
    import vllm_deepseek_ocr.inference.cpu.adapted_layers  # noqa: F401  (registers itself)

    torch.manual_seed(0)
    with set_current_vllm_config(VllmConfig()), torch.no_grad():
        yield


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(0,), (1,), (7,), (2, 3)])
def test_norms(shape, dtype):
    norm = RMSNorm(70, eps=0.1, dtype=dtype)
    norm.weight.normal_()
    x, residual = torch.randn(*shape, 140, dtype=dtype).chunk(2, dim=-1)
    for inputs in ([x], [x, residual]):
        actual = norm.forward_native(*inputs)
        torch.testing.assert_close(actual, RMSNorm.forward_native(norm, *inputs))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("turned", "is_neox"), [(16, True), (16, False), (8, True)])
@pytest.mark.parametrize("tokens", [1, 5])
def test_rotations(tokens, turned, is_neox, dtype):
    rotation = RotaryEmbedding(16, turned, 100, 1e4, is_neox, dtype)
    query, key = torch.randn(tokens, 80, dtype=dtype).split([48, 32], dim=-1)
    inputs = torch.randint(100, [tokens]), query, key
    actual = rotation.forward_native(*inputs)
    torch.testing.assert_close(actual, RotaryEmbedding.forward_native(rotation, *inputs))


def layer_classes(model):
    kinds = RMSNorm | RotaryEmbedding
    return {type(part).__name__ for part in model.modules() if isinstance(part, kinds)}


def test_the_engine_uses_them(llm1):
    assert llm1.apply_model(layer_classes) == [{"LoopedNorm", "LoopedRotation"}]
