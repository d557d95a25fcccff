import pytest
import torch

from vllm_deepseek_ocr.cpu.paged import attend_in_place


@pytest.mark.parametrize(("heads", "kv_heads"), [(2, 2), (6, 2)])
@pytest.mark.parametrize(("new", "length"), [(1, 1), (3, 3), (1, 8), (2, 9), (5, 23)])
@pytest.mark.parametrize("sharpness", [1, 50])
def test_attention_over_scattered_blocks_equals_the_plain_formula(
    heads, kv_heads, new, length, sharpness
):
    torch.manual_seed(0)
    q, history = sharpness * torch.randn(new, heads, 20), torch.randn(length, kv_heads, 40)
    cache, blocks = torch.full((5, 8, kv_heads, 40), torch.nan), torch.tensor([3, 0, 4]).int()
    for position, kv in enumerate(history):
        cache[blocks[position // 8], position % 8] = kv
    out = torch.full_like(q, torch.nan)
    attend_in_place(q, cache, blocks, length, out)

    k, v = history.repeat_interleave(heads // kv_heads, dim=1).chunk(2, dim=-1)
    is_later = torch.ones(new, length, dtype=torch.bool).triu(length - new + 1)
    weights = torch.einsum("nhd,mhd->hnm", q, k).masked_fill(is_later, -torch.inf).softmax(-1)
    torch.testing.assert_close(out, torch.einsum("hnm,mhd->nhd", weights, v), atol=1e-4, rtol=0)
