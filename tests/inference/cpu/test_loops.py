"""The compiled loops, against the plain formulas."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from vllm_deepseek_ocr.inference.cpu.loops import biased, decoder, lanes, paged
from vllm_deepseek_ocr.inference.cpu.loops.products import Matrices, multiply
from vllm_deepseek_ocr.inference.encoder.attention import attend_in_windows, grid_attention

both_types = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_close(actual, expected, atol):
    torch.testing.assert_close(torch.as_tensor(actual), expected.float(), atol=atol, rtol=0)


def test_exp_is_right_to_the_last_few_bits():
    @numba.njit
    def apply(x):
        for index in range(0, len(x), lanes.LANES):
            lanes.store(x, index, lanes.exp(lanes.load(x, index)))

    x = np.linspace(-60, 88, 2**16, dtype=np.float32)
    expected, odd = np.exp(x.astype(float)), np.float32([-np.inf, np.nan] * 8)
    apply(x)
    apply(odd)
    np.testing.assert_allclose(x, expected, rtol=4 * 2**-23)
    np.testing.assert_allclose(odd[:2], [0, np.nan], atol=1e-26)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
@pytest.mark.parametrize("outputs", [1, 22])
def test_every_size_of_tile(dtype, outputs):
    groups = np.repeat([4, 0, 2, 1, 3, 0], [1, 2, 3, 4, 5, 7])
    x, weights = torch.randn(len(groups), 64), (9 * torch.randn(5, outputs, 64)).to(dtype)
    expected = torch.einsum("ni,noi->no", x.double(), weights[groups].double())
    assert_close(multiply(x.numpy(), Matrices.of(weights), groups, 3), expected, 1e-4)


@both_types
@pytest.mark.parametrize(("heads", "kv_heads"), [(2, 2), (6, 2)])
@pytest.mark.parametrize(("new", "length"), [(1, 1), (3, 3), (1, 24), (2, 25), (5, 71), (20, 70)])
@pytest.mark.parametrize("sharpness", [1, 50])
def test_attention_over_scattered_blocks(heads, kv_heads, new, length, sharpness, dtype):
    qkv = torch.randn(length + 1, heads + 2 * kv_heads, 32)
    cache = torch.full((5, 24, kv_heads, 64), torch.nan, dtype=dtype)
    slots = paged.as_slots(cache.transpose(1, 2))
    blocks, places = np.int32([3, 0, 4]), np.arange(length)
    paged.write_to_cache(qkv.numpy(), slots, np.append(blocks[places // 24] * 24 + places % 24, -1))
    q, k, v = qkv[:length].split([heads, kv_heads, kv_heads], dim=1)
    assert cache.isfinite().sum() == k.numel() + v.numel()
    q = q[-new:].contiguous()
    actual = paged.attend(q.numpy(), sharpness / 2, slots, blocks, 24, length, 3)

    k, v = (t.to(dtype).double().repeat_interleave(heads // kv_heads, dim=1) for t in (k, v))
    is_later = torch.ones(new, length, dtype=torch.bool).triu(length - new + 1)
    scores = torch.einsum("nhd,mhd->hnm", sharpness / 2 * q.double(), k)
    weights = scores.masked_fill(is_later, -torch.inf).softmax(-1)
    assert_close(actual, torch.einsum("hnm,mhd->nhd", weights, v), 1e-4)


def windows_and_exact_result(side, window, sharpness, dtype):
    qkv, padding = torch.randn(2, side, side, 3, 3 * 24), torch.randn(3 * 3 * 24)
    qkv[..., 0, :] *= sharpness
    offsets = torch.randn(2, 2 * window, 24) * 0.6 / sharpness
    inputs = [tensor.to(dtype) for tensor in (qkv.flatten(3), padding, offsets)]
    return inputs, attend_in_windows(*(tensor.double() for tensor in inputs), grid_attention)


WINDOWS = pytest.mark.parametrize(("side", "window"), [(1, 2), (20, 14), (16, 16), (8, 4), (4, 3)])


@WINDOWS
@pytest.mark.parametrize("sharpness", [1, 20])
def test_attention_with_a_bias_of_rows_and_columns(side, window, sharpness):
    inputs, expected = windows_and_exact_result(side, window, sharpness, torch.float32)
    assert_close(biased.attend(*inputs), expected, 5e-5)


@pytest.mark.full
@WINDOWS
@pytest.mark.parametrize("sharpness", [1, 20])
def test_attention_in_bfloat16_is_as_exact_as_torchs(side, window, sharpness):
    inputs, expected = windows_and_exact_result(side, window, sharpness, torch.bfloat16)
    actual, plain = biased.attend(*inputs), attend_in_windows(*inputs, grid_attention)
    assert actual.dtype == torch.bfloat16
    assert (actual - expected).norm() <= (plain - expected).norm()


def test_swiglu():
    x = torch.randn(3, 64) * torch.tensor([[1], [10], [1000]])
    gate, value = x.double().chunk(2, dim=1)
    np.testing.assert_allclose(decoder.swiglu(x.numpy()), F.silu(gate) * value, 1e-6, 1e-20)


@pytest.mark.parametrize("is_renormalised", [False, True])
def test_each_token_goes_to_its_best_experts(is_renormalised):
    scores = 3 * torch.randn(5, 9)
    experts, tokens, weights = decoder.routed(scores.numpy(), 3, is_renormalised, 1.0)
    best, chosen = scores.softmax(1).topk(3)
    best /= best.sum(1, keepdim=True) if is_renormalised else 1
    actual = np.zeros((5, 9), np.float32)
    actual[tokens, experts] = weights
    assert_close(actual, torch.zeros(5, 9).scatter(1, chosen, best), 1e-6)
    assert (len(experts), experts.tolist()) == (15, sorted(experts))


@pytest.mark.full
def test_the_same_for_cpus_without_avx512(tmp_path):
    env = os.environ | {"ATEN_CPU_CAPABILITY": "default", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-m", "not full"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
