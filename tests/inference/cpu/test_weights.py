"""Float32 arithmetic on weights that are kept in fewer bits."""

import ctypes
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from vllm.platforms import current_platform

from testkit.checkpoints import make_config, seeded_weights
from testkit.data import blotches
from testkit.engines import assert_same_answers, one_at_a_time, request
from vllm_deepseek_ocr.inference.cpu.linear import grouped_linear, linear

on_our_platform = pytest.mark.skipif(not current_platform.is_cpu(), reason="for the CPU platform")


def exact(x, weight):
    return (x.double() @ weight.double().T).float()


@settings(max_examples=60)
@given(
    rows=st.sampled_from([(), (0,), (1,), (3,), (7,), (9,), (2, 5), (48,), (49,), (200,)]),
    outputs=st.sampled_from([1, 4, 12, 271, 320]),
    inputs=st.sampled_from([7, 32, 96, 130]),
    has_bias=st.booleans(),
)
def test_products_are_as_exact_as_float32(rows, outputs, inputs, has_bias):
    torch.manual_seed(0)
    x, weight = torch.randn(*rows, 2 * inputs)[..., ::2], torch.randn(outputs, inputs).bfloat16()
    bias = torch.randn(outputs) if has_bias else None
    expected = exact(x, weight) + (bias if has_bias else 0)
    torch.testing.assert_close(linear(x, weight, bias), expected, atol=3e-5, rtol=0)


def test_a_weight_too_large_to_widen_at_once():
    torch.manual_seed(0)
    x, weight, bias = torch.randn(50, 128), torch.randn(70_000, 128).bfloat16(), torch.randn(70_000)
    torch.testing.assert_close(linear(x, weight, bias), exact(x, weight) + bias, atol=1e-4, rtol=0)


@pytest.mark.parametrize("counts", [[1, 1, 1], [9, 4, 2], [3, 5, 11], [200, 1, 60]])
def test_each_group_of_rows_meets_its_own_weights(counts):
    torch.manual_seed(0)
    x, weights, groups = torch.randn(sum(counts), 96), torch.randn(5, 20, 96).bfloat16(), [4, 0, 2]
    parts = [exact(rows, weights[g]) for rows, g in zip(x.split(counts), groups, strict=True)]
    actual = grouped_linear(x, weights, groups, counts)
    torch.testing.assert_close(actual, torch.cat(parts), atol=3e-5, rtol=0)


@settings(max_examples=30)
@given(
    rows=st.sampled_from([0, 1, 6, 17, 49]),
    inputs=st.sampled_from([7, 64]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
)
def test_products_with_8_bits_are_those_with_the_rounded_weights(rows, inputs, dtype):
    torch.manual_seed(0)
    x, bias = torch.randn(rows + 3, inputs).to(dtype), torch.randn(21).to(dtype)
    values, scales = torch.randint(-127, 128, (3, 21, inputs)).char(), torch.rand(3, 21) / 127
    weights, close = values * scales[..., None], {"atol": 3e-5, "rtol": 0}
    if dtype == torch.bfloat16:  # Up to three roundings.
        close = {"atol": 2**-6, "rtol": 2**-6}
    actual = linear(x[:rows], values[1], bias, scales[1])
    torch.testing.assert_close(actual, (exact(x[:rows], weights[1]) + bias).to(dtype), **close)
    expected = torch.cat([exact(x[:2], weights[2]), exact(x[2:], weights[0])])
    actual = grouped_linear(x, values, [2, 0], [2, rows + 1], scales)
    torch.testing.assert_close(actual, expected.to(dtype), **close)


def test_infinities_stay_in_their_own_row():
    x, weight = torch.ones(5, 32), torch.ones(8, 32).bfloat16()
    x[2, 5] = torch.inf
    assert linear(x, weight)[:, 0].tolist() == [32, 32, torch.inf, 32, 32]


def wide_matrices(model):
    return {
        name.rpartition("mlp.")[2]
        for name, parameter in model.language_model.named_parameters()
        if parameter.ndim > 1 and parameter.dtype != torch.bfloat16
    }


@on_our_platform
def test_only_the_routers_stay_in_float32(llm2):
    assert llm2.apply_model(wide_matrices) == [{"gate.weight"}]


@on_our_platform
@pytest.mark.parametrize(
    "name", ["lm_head", "model.layers.0.self_attn.k_proj", "model.layers.1.mlp.experts.2.up_proj"]
)
def test_a_tensor_that_bfloat16_would_round_is_kept_whole(llm1, name):
    original = seeded_weights(make_config(1))[f"{name}.weight"]
    finer = original.float()
    finer[0, 0] = 1 + 2**-20

    def load(model, tensor):
        [loaded] = model.load_weights([(f"{name}.weight", tensor)])
        return model.get_parameter(loaded).flatten().tolist()

    [before], [changed], [after] = (
        llm1.apply_model(lambda model, tensor=tensor: load(model, tensor))
        for tensor in (original, finer, original)
    )
    assert [new for old, new in zip(before, changed, strict=True) if old != new] == [1 + 2**-20]
    assert after == before


@on_our_platform
def test_numba_leaves_nested_threads_off(llm1):
    assert llm1.apply_model(lambda _: ctypes.CDLL(None).omp_get_max_active_levels()) == [1]


@on_our_platform
def test_reloading_keeps_the_answers_even_on_a_cpu_with_amx(llm2):
    """vLLM has compiled kernels for AMX in its CPU builds, and looks for them after each load."""

    def reload(worker):
        with patch.object(torch.cpu, "_is_amx_tile_supported", return_value=True):
            worker.reload_weights()

    prompts = [request(blotches(300, 200))]
    before = one_at_a_time(llm2, prompts)
    llm2.collective_rpc(reload)
    assert_same_answers(one_at_a_time(llm2, prompts), before)
