"""Matrix products, each by the code that is fastest for its types and its number of rows."""

import platform
from functools import cache
from math import inf

import torch
import torch.nn.functional as F
from torch import Tensor

from vllm_deepseek_ocr.cpu import products

# In float32, oneDNN is up to three times as fast as torch's default, but with AVX2 alone
# it is slower on many rows.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() == "x86_64"
_ONEDNN_ROWS = inf if torch.backends.cpu.get_cpu_capability() == "AVX512" else 128
_SMALL = 2**17  # A weight, such as a router's, for which starting oneDNN takes longest.
# With more rows than this, it pays to widen bfloat16 weights first.
_FEW_ROWS = 48
_WIDENED_VALUES = 2**23
_ROW_STEP = 16


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not _is_narrow(x, weight):
        return _plain(x, weight, bias)
    rows = x.shape[:-1].numel()
    if rows <= _FEW_ROWS and products.takes(weight):
        out = products.multiply(x, weight, [0], [rows])
        return out if bias is None else out.add_(bias)
    return _widened(x, weight, bias)


def grouped_linear(x: Tensor, weights: Tensor, groups: list[int], counts: list[int]) -> Tensor:
    """The first `counts[0]` rows times `weights[groups[0]]`, and so on."""
    if _is_narrow(x, weights) and len(x) <= _FEW_ROWS * len(groups) and products.takes(weights):
        return products.multiply(x, weights, groups, counts)
    out = x.new_empty(len(x), weights.shape[1])
    for group, rows, result in zip(groups, x.split(counts), out.split(counts), strict=True):
        # oneDNN compiles and keeps code for each shape, so the experts share a few.
        spare = -len(rows) % _ROW_STEP if len(rows) > _FEW_ROWS else 0
        result.copy_(linear(F.pad(rows, (0, 0, 0, spare)), weights[group])[: len(rows)])
    return out


def _is_narrow(x: Tensor, weight: Tensor) -> bool:
    return x.dtype == torch.float32 and weight.dtype == torch.bfloat16


def _plain(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    suits = x.ndim > 1 and 0 < x.shape[:-1].numel() <= _ONEDNN_ROWS and weight.numel() > _SMALL
    if _HAS_ONEDNN and suits and x.dtype == weight.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def _widened(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    step, results = _WIDENED_VALUES // weight.shape[1], []
    for start in range(0, len(weight), step):
        part = weight[start : start + step]
        wide = _scratch()[: part.numel()].view(part.shape).copy_(part)
        results.append(_plain(x, wide, None if bias is None else bias[start : start + step]))
    return torch.cat(results, dim=-1) if len(results) > 1 else results[0]


@cache
@torch.inference_mode(False)
def _scratch() -> Tensor:
    return torch.empty(_WIDENED_VALUES, dtype=torch.float32)
