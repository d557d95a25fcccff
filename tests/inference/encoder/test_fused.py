"""Our Triton kernel for SAM's attention: interpreted, and compiled for GPUs."""

from itertools import product
from types import SimpleNamespace

import pytest
import torch
from vllm.platforms import current_platform

from testkit.checkpoints import make_config
from testkit.engines import in_fresh_process
from tests.support.compiling import compiled
from vllm_deepseek_ocr.inference.encoder import fused
from vllm_deepseek_ocr.inference.encoder.layers import offset_table
from vllm_deepseek_ocr.inference.encoder.sizes import read_sizes
from vllm_deepseek_ocr.inference.model import vllm_layers


def plain_formula(qkv, padding, rows, columns):
    """The tables are as in a checkpoint: by the query's place less the key's."""
    views, side, _, _ = qkv.shape
    window, d = (len(rows) + 1) // 2, rows.shape[1]
    offsets = torch.arange(window)[:, None] - torch.arange(window) + window - 1
    rows, columns = rows[offsets], columns[offsets]
    padded = padding.repeat(views, side + window, side + window, 1)
    padded[:, :side, :side] = qkv
    out = torch.empty(*padded.shape[:3], len(padding) // 3)
    for top, left in product(range(0, side, window), repeat=2):
        place = slice(None), slice(top, top + window), slice(left, left + window)
        q, k, v = padded[place].unflatten(-1, (3, -1, d)).unbind(3)
        scores = torch.einsum("byxhd,bijhd->byxhij", q, k) / d**0.5
        scores += torch.einsum("byxhd,yid->byxhi", q, rows)[..., :, None]
        scores += torch.einsum("byxhd,xjd->byxhj", q, columns)[..., None, :]
        weights = scores.flatten(-2).softmax(-1).view_as(scores)
        out[place] = torch.einsum("byxhij,bijhd->byxhd", weights, v).flatten(-2)
    return out[:, :side, :side]


@pytest.mark.parametrize(
    ("views", "side", "window", "heads", "d", "dtype"),
    [
        pytest.param(2, 18, 14, 2, 16, torch.float32, id="windows that overhang"),
        pytest.param(1, 28, 14, 1, 16, torch.float32, id="windows that fit"),
        pytest.param(1, 5, 14, 3, 64, torch.float32, id="one window larger than the view"),
        pytest.param(2, 16, 16, 2, 32, torch.float32, id="global"),
        pytest.param(1, 20, 20, 1, 16, torch.float32, id="global, in tiles that do not fit"),
        pytest.param(1, 18, 14, 1, 64, torch.float16, id="float16"),
    ],
)
def test_equals_the_plain_formula(views, side, window, heads, d, dtype):
    torch.manual_seed(0)
    tables = torch.randn(2, 2 * window - 1, d) / 4
    inputs = [torch.randn(views, side, side, 3 * heads * d), torch.randn(3 * heads * d), *tables]
    inputs = [tensor.to(dtype) for tensor in inputs]
    qkv, padding, *tables = (tensor.to(current_platform.device_type) for tensor in inputs)
    actual = fused.fused_windows(qkv, padding, offset_table(*tables, window))
    assert actual.dtype == dtype
    expected = plain_formula(*(tensor.float() for tensor in inputs))
    tolerance = 2e-5 if dtype == torch.float32 else 2e-2
    torch.testing.assert_close(actual.cpu().float(), expected, atol=tolerance, rtol=0)


@pytest.mark.full
@pytest.mark.parametrize("capability", [80, 90])
def test_compiles_for_gpus(capability, tmp_path):
    kinds = [("bf16", 40, 14), ("bf16", 64, 64), ("fp16", 48, 48), ("fp32", 64, 14)]
    env = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    results = in_fresh_process(compiled, [(capability, *kind) for kind in kinds], env=env)
    for (dtype, _, _), (ptx, binary, shared_bytes) in zip(kinds, results, strict=True):
        assert f".target sm_{capability}" in ptx
        assert binary.startswith(b"\x7fELF")
        assert ("mma" in ptx) == (dtype != "fp32")  # Tensor cores, which would round float32.
        assert shared_bytes <= 99 * 1024  # What the smaller cards of these generations have.


@pytest.mark.parametrize(
    ("is_cuda", "capability", "dtype", "setting", "expected"),
    [
        (True, 90, torch.bfloat16, None, True),
        (True, 90, torch.bfloat16, False, False),
        (True, 86, torch.float16, None, True),
        (True, 80, torch.bfloat16, None, True),
        (True, 120, torch.float32, None, False),
        (True, 75, torch.float16, None, False),
        (True, 75, torch.float16, True, True),
        (False, 90, torch.bfloat16, None, False),  # AMD's MI200 also says 9.0.
    ],
)
def test_is_the_default_in_16_bits_from_sm_80(
    monkeypatch, is_cuda, capability, dtype, setting, expected
):
    card = SimpleNamespace(is_cuda=lambda: is_cuda, has_device_capability=capability.__ge__)
    monkeypatch.setattr(vllm_layers, "current_platform", card)
    config = SimpleNamespace(
        additional_config={} if setting is None else {"fused_sam_attention": setting},
        model_config=SimpleNamespace(dtype=dtype),
    )
    published, narrow_heads = (read_sizes(make_config(1, full_encoder=f)) for f in (True, False))
    assert vllm_layers.wants_fused(config, published) is expected
    assert vllm_layers.wants_fused(config, narrow_heads) is bool(setting)
