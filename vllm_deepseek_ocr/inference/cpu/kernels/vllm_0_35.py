"""The replacements that differ for vLLM 0.35. The rest of the package is written for 0.36."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from torch import Tensor

from vllm_deepseek_ocr.inference.cpu.kernels import batch, sampling
from vllm_deepseek_ocr.inference.cpu.kernels.launch import Grid, Ints

IS_INSTALLED = version("vllm").startswith("0.35.")


def count_sampled(grid: Grid, **arguments: Any) -> None:
    """Call `batch.count_sampled` for a kernel that has no `is_single_token` argument."""
    batch.count_sampled(grid, **arguments, is_single_token=False)


def keep_likeliest(
    grid: Grid, *, k: Ints, p: Tensor, topk_enabled: bool, topp_enabled: bool, **others: Any
) -> None:
    """Apply top-k and top-p, which 0.35 does in a Triton kernel even on a CPU."""
    sampling.keep_likeliest(
        others["logits"], k if topk_enabled else None, p if topp_enabled else None
    )


REPLACEMENTS: dict[str, Callable[..., None]] = {
    "vllm.v1.worker.gpu.input_batch._get_num_sampled_and_rejected_kernel": count_sampled,
    "vllm.v1.sample.ops.topk_topp_triton._topk_topp_kernel": keep_likeliest,
}
