import pytest
import torch
import torch.nn.functional as F
from vllm.platforms import current_platform

from vllm_deepseek_ocr.inference.encoder.attention import attend_in_windows, grid_attention
from vllm_deepseek_ocr.inference.encoder.layers import offset_table
from vllm_deepseek_ocr.inference.model.vllm_layers import fused_attention


def attention_inputs(heads, side, width):
    torch.manual_seed(0)
    return *torch.randn(3, heads, side**2, width), *torch.randn(2, heads, side**2, side)


def plain_attention(q, k, v, row_bias, column_bias):
    bias = (row_bias[..., :, None] + column_bias[..., None, :]).flatten(2)
    return (q @ k.mT * q.shape[-1] ** -0.5 + bias).softmax(-1) @ v


@pytest.mark.parametrize(("heads", "side"), [(3, 5), (7, 40), (130, 14)])
def test_piecewise_bias_equals_the_plain_formula(heads, side):
    inputs = attention_inputs(heads, side, 8)
    torch.testing.assert_close(grid_attention(*inputs), plain_attention(*inputs))


def test_vllms_fused_kernel_is_called_rightly():
    inputs = attention_inputs(2, 10, 16)
    actual = fused_attention(*(t.to(current_platform.device_type) for t in inputs))
    torch.testing.assert_close(actual.cpu(), plain_attention(*inputs), atol=1e-2, rtol=0)


def test_the_whole_bias_never_exists(monkeypatch):
    sizes, attend = [], F.scaled_dot_product_attention

    def spy(q, k, v, attn_mask):
        sizes.append(attn_mask.untyped_storage().nbytes() // 4)
        return attend(q, k, v, attn_mask=attn_mask)

    monkeypatch.setattr(F, "scaled_dot_product_attention", spy)
    grid_attention(*attention_inputs(2, 64, 8))
    assert max(sizes) <= 4096**2 // 4


@pytest.mark.parametrize("side", [3, 4, 8, 9, 11])
def test_windows_attend_to_padding_but_never_from_it(side):
    torch.manual_seed(0)
    window, heads, width = 4, 2, 8
    qkv, padding = torch.randn(2, side, side, 3 * heads * width), torch.randn(3 * heads * width)
    offsets = offset_table(*torch.randn(2, 2 * window - 1, width), window)
    queries = []

    def counting(q, *rest):
        queries.append(q.shape[0] * q.shape[1])
        return plain_attention(q, *rest)

    actual = attend_in_windows(qkv, padding, offsets, counting)
    assert sum(queries) == 2 * heads * side**2

    padded = padding.repeat(2, 12, 12, 1)
    padded[:, :side, :side] = qkv
    expected = attend_in_windows(padded, padding, offsets, plain_attention)
    torch.testing.assert_close(actual, expected[:, :side, :side])
