"""Matrix products, each computed in the fastest way for its types and its number of rows.

Weights may be narrower than the input. 8-bit weights come with `scales`, one for each output.
"""

import platform
from functools import cache
from math import inf

import numba
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from vllm_deepseek_ocr.inference.cpu.loops import products

# In float32, oneDNN is up to three times as fast as torch's default, but with AVX2 alone
# it is slower on many rows.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() == "x86_64"
_ONEDNN_ROWS = inf if torch.backends.cpu.get_cpu_capability() == "AVX512" else 128
_SMALL = 2**17  # For a weight this small, such as a router's, oneDNN's overhead dominates.
# Our loops are for up to this many rows. Above that, torch's products are faster.
FEW_ROWS = {torch.float32: 48, torch.bfloat16: 16}
_WIDENED_VALUES = 2**23  # How many weights are converted to the input's type at a time.
_ROW_STEP = 16  # An expert's rows are padded to a multiple of this.


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, scales: Tensor | None = None
) -> Tensor:
    if _suits_loops(x, weight, rows := x.shape[:-1].numel()):
        out = _multiply_in_loops(x, weight, scales, np.zeros(rows, np.int64))
    elif weight.itemsize >= x.itemsize:
        return _multiply_in_torch(x, weight, bias)
    elif scales is None:
        return _multiply_widened(x, weight, bias)
    else:
        out = _multiply_widened(x, weight, None).mul_(scales)
    return out if bias is None else out.add_(bias)


def grouped_linear(
    x: Tensor, weights: Tensor, groups: list[int], counts: list[int], scales: Tensor | None = None
) -> Tensor:
    """Multiply the first `counts[0]` rows by `weights[groups[0]]`, the next rows likewise."""
    if _suits_loops(x, weights, len(x) / len(groups)):
        return _multiply_in_loops(x, weights, scales, np.repeat(groups, counts))
    out = x.new_empty(len(x), weights.shape[1])
    for group, rows, result in zip(groups, x.split(counts), out.split(counts), strict=True):
        # oneDNN compiles and keeps code for each shape, so rows are padded to a few shapes.
        spare = 0 if _suits_loops(x, weights, len(rows)) else -len(rows) % _ROW_STEP
        padded, own = F.pad(rows, (0, 0, 0, spare)), None if scales is None else scales[group]
        result.copy_(linear(padded, weights[group], scales=own)[: len(rows)])
    return out


def _suits_loops(x: Tensor, weights: Tensor, rows: float) -> bool:
    is_narrow = weights.dtype in (torch.bfloat16, torch.int8)
    return is_narrow and 0 < rows <= FEW_ROWS.get(x.dtype, 0) and products.supports(weights)


def _multiply_in_loops(
    x: Tensor, weights: Tensor, scales: Tensor | None, groups: NDArray
) -> Tensor:
    """Multiply with our numba loops. Reshaping is done in NumPy, whose calls cost less."""
    rows = np.ascontiguousarray(x.float().numpy()).reshape(-1, x.shape[-1])
    matrices = products.Matrices.of(weights, scales)
    out = products.multiply(rows, matrices, groups, numba.get_num_threads())
    return torch.from_numpy(out.reshape(*x.shape[:-1], -1)).to(x.dtype)


def _multiply_in_torch(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    suits = x.ndim > 1 and 0 < x.shape[:-1].numel() <= _ONEDNN_ROWS and weight.numel() > _SMALL
    if _HAS_ONEDNN and suits and x.dtype == weight.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def _multiply_widened(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    step, results = _WIDENED_VALUES // weight.shape[1], []
    for start in range(0, len(weight), step):
        part = weight[start : start + step]
        wide = _scratch(x.dtype)[: part.numel()].view(part.shape).copy_(part)
        results.append(
            _multiply_in_torch(x, wide, None if bias is None else bias[start : start + step])
        )
    return torch.cat(results, dim=-1) if len(results) > 1 else results[0]


@cache
@torch.inference_mode(False)
def _scratch(dtype: torch.dtype) -> Tensor:
    return torch.empty(_WIDENED_VALUES, dtype=dtype)
