"""The encoder's layers as vLLM supplies them: parallel, quantized and compiled."""

from collections.abc import Callable, Set
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from vllm.compilation.decorators import should_torch_compile_mm_encoder, support_torch_compile
from vllm.config import VllmConfig
from vllm.model_executor.layers.attention import MMEncoderAttention
from vllm.model_executor.layers.linear import (
    ColumnParallelLinear,
    QKVParallelLinear,
    RowParallelLinear,
)
from vllm.model_executor.models.deepencoder import deepencoder_rel_pos_attention
from vllm.model_executor.models.vision import (
    is_vit_use_data_parallel,
    run_dp_sharded_vision_model,
)
from vllm.platforms import current_platform

from vllm_deepseek_ocr.inference import kernel_checks
from vllm_deepseek_ocr.inference.encoder import operators
from vllm_deepseek_ocr.inference.encoder.attention import HEAD_WIDTHS
from vllm_deepseek_ocr.inference.encoder.layers import Block, FeedForward, Layers
from vllm_deepseek_ocr.inference.encoder.sizes import EncoderSizes, QuerySizes

# `compile_mm_encoder` compiles the part of a block after its attention. That part treats each token
# alike and takes the weights as inputs, so one graph serves every block and view size of a tower.
_compiled: Callable[[type[nn.Module]], type[nn.Module]] = support_torch_compile(
    dynamic_arg_dims={"x": 0, "attended": 0},
    enable_if=should_torch_compile_mm_encoder,
    is_encoder=True,
)
# The only encoder layers that vLLM's built-in model quantizes.
QUANTIZED = "vision_model.transformer."
_FUSED, _FUSED_OPERATORS = "fused_sam_attention", "fused_encoder_operators"  # --additional-config.


# vLLM caches a compiled graph on disk by class and method, so each tower needs its own class.
@_compiled
class SamFeedForward(nn.Module):
    def forward(self, block: Block, x: Tensor, attended: Tensor) -> Tensor:
        return block.feed_forward(x, attended)


@_compiled
class TowerFeedForward(nn.Module):
    def forward(self, block: Block, x: Tensor, attended: Tensor) -> Tensor:
        return block.feed_forward(x, attended)


def token_by_token(graph: nn.Module) -> FeedForward:
    """Wrap `graph` to take any shape. Once traced, it checks neither shapes nor strides."""

    def feed_forward(block: Block, x: Tensor, attended: Tensor) -> Tensor:
        rows = (tensor.flatten(0, -2).contiguous() for tensor in (x, attended))
        return graph(block, *rows).view(x.shape)

    return feed_forward


class VllmLayers(Layers):
    def __init__(
        self,
        vllm_config: VllmConfig,
        sizes: EncoderSizes,
        prefix: str,
        plain: Set[str] = frozenset(),
    ) -> None:
        """`plain` names the layers that a quantized checkpoint stores in 16 bits."""
        super().__init__(wants_fused(vllm_config, sizes))
        self.prefix, self.plain = prefix, plain
        self.quant_config = vllm_config.quant_config
        devices = vllm_config.parallel_config.tensor_parallel_size
        tower = sizes.tower
        head_counts = (
            sizes.sam.heads,
            tower.kv_heads if isinstance(tower, QuerySizes) else tower.heads,
        )
        self.data_parallel = devices > 1 and any(map(is_vit_use_data_parallel, head_counts))
        self.shards = 1 if self.data_parallel else devices
        # Before sm_80, vLLM's kernel gets no tensor cores, and torch's attention does.
        self.lacks_tensor_cores = (
            current_platform.is_cuda() and not current_platform.has_device_capability(80)
        )
        dtype = cast(torch.dtype, vllm_config.model_config.dtype)
        is_gpu = current_platform.is_cuda_alike()
        if self.is_fused and is_gpu:
            check = partial(_fused_agrees, sizes, self.shards, dtype)
            self.is_fused = kernel_checks.passes("SAM's attention", check)
        if _setting(vllm_config, _FUSED_OPERATORS) is not False and is_gpu:
            check = partial(operators.agrees, dtype, torch.device(current_platform.device_type))
            if kernel_checks.passes("the encoder's operators", check):
                self.operators = operators.FusedOperators()
        is_compiled = should_torch_compile_mm_encoder(vllm_config)
        self.graphs = (SamFeedForward(), TowerFeedForward()) if is_compiled else None

    def qkv(self, name: str, width: int, heads: int) -> nn.Module:
        return QKVParallelLinear(width, width // heads, heads, **self._settings(name))

    def column(self, name: str, inputs: int, outputs: int, bias: bool = True) -> nn.Module:
        return ColumnParallelLinear(inputs, outputs, bias=bias, **self._settings(name))

    def row(self, name: str, inputs: int, outputs: int, bias: bool = True) -> nn.Module:
        return RowParallelLinear(inputs, outputs, bias=bias, **self._settings(name))

    def attention(self, name: str, heads: int, head_width: int) -> nn.Module:
        return MMEncoderAttention(
            heads // self.shards, head_width, head_width**-0.5, prefix=f"{self.prefix}.{name}"
        )

    def feed_forward(self, name: str) -> FeedForward:
        # Blocks that share a graph must be alike, and a checkpoint may quantize only some.
        if self.graphs is None or self._settings(name)["quant_config"] is not None:
            return super().feed_forward(name)
        sam, tower = self.graphs
        return token_by_token(sam if name.startswith("sam_model.") else tower)

    def global_attention(
        self, q: Tensor, k: Tensor, v: Tensor, row_bias: Tensor, column_bias: Tensor
    ) -> Tensor:
        if q.is_cuda and not self.lacks_tensor_cores and q.shape[-1] in HEAD_WIDTHS:
            return fused_attention(q, k, v, row_bias, column_bias)
        return super().global_attention(q, k, v, row_bias, column_bias)

    def spread(self, encode: Callable[[Tensor], Tensor], views: Tensor) -> Tensor:
        if self.data_parallel:
            return run_dp_sharded_vision_model(views, cast(nn.Module, encode))
        return encode(views)

    def _settings(self, name: str) -> dict[str, Any]:
        is_quantized = name.startswith(QUANTIZED) and f"model.{name}" not in self.plain
        return {
            "quant_config": self.quant_config if is_quantized else None,
            "prefix": f"{self.prefix}.{name}",
            "return_bias": False,
            "disable_tp": self.data_parallel,
        }


def wants_fused(vllm_config: VllmConfig, sizes: EncoderSizes) -> bool:
    """Whether to use our attention kernel: by default, in 16 bits on NVIDIA's sm_80 or later."""
    wanted, width = _setting(vllm_config, _FUSED), sizes.sam.width // sizes.sam.heads
    if wanted is None:
        is_recent = current_platform.is_cuda() and current_platform.has_device_capability(80)
        is_16_bits = vllm_config.model_config.dtype in (torch.bfloat16, torch.float16)
        return is_recent and is_16_bits and width == 64
    if wanted and width not in HEAD_WIDTHS:
        raise ValueError(f"{_FUSED} needs a head width among {HEAD_WIDTHS}, and SAM's is {width}.")
    return wanted


def _setting(vllm_config: VllmConfig, key: str) -> bool | None:
    """Return a switch of --additional-config, or None if it is not given."""
    settings = vllm_config.additional_config
    if not isinstance(settings, dict) or key not in settings:
        return None
    if not isinstance(wanted := settings[key], bool):
        raise ValueError(f"{key} must be true or false, not {wanted!r}.")
    return wanted


def _fused_agrees(sizes: EncoderSizes, shards: int, dtype: torch.dtype) -> bool:
    """Check the kernel at each size that the encoder uses, since each is compiled separately."""
    from vllm_deepseek_ocr.inference.encoder.fused import agrees

    sam, device = sizes.sam, torch.device(current_platform.device_type)
    sides = [side // sam.patch for side in sizes.family.view_sides]
    return all(
        agrees(side, window, sam.heads // shards, sam.width // sam.heads, dtype, device)
        for side in sides
        for window in (sam.window, side)
    )


def fused_attention(
    q: Tensor, k: Tensor, v: Tensor, row_bias: Tensor, column_bias: Tensor
) -> Tensor:
    """Compute `grid_attention` with vLLM's Triton kernel, which needs as many queries as keys.

    The kernel is recompiled for each number of heads and each kind of stride. To avoid that, each
    head is passed as an item of the batch, with the same layout however many views there are.
    """
    q, k, v, row_bias, column_bias = (
        tensor.contiguous()[:, None] for tensor in (q, k, v, row_bias, column_bias)
    )
    return deepencoder_rel_pos_attention(
        q, k, v, row_bias, column_bias, width=column_bias.shape[-1], scale=q.shape[-1] ** -0.5
    )[:, 0]
