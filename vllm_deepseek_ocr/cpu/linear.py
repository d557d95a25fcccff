"""Matrix products. In float32, oneDNN's are two to three times as fast as torch's default."""

import platform

import torch
import torch.nn.functional as F
from torch import Tensor

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() == "x86_64"


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if _HAS_ONEDNN and x.dtype == weight.dtype == torch.float32 and x.numel() and x.ndim > 1:
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def choose_linear(model: torch.nn.Module) -> None:
    """`cpu_linear` is where vLLM's layers keep the product that suits the machine."""
    for layer in model.modules():
        if hasattr(layer, "cpu_linear") and getattr(layer, "weight", torch.empty(0)).numel():
            layer.cpu_linear = linear  # type: ignore[assignment]
