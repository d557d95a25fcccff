"""What vLLM's `compile_mm_encoder` compiles: all of a block that follows its attention.

That part treats each token alike, so one graph with a free number of tokens serves every side and
count of views. A tower's blocks share it, since their weights are among its inputs.
"""

from collections.abc import Callable

from torch import Tensor, nn
from vllm.compilation.decorators import should_torch_compile_mm_encoder, support_torch_compile

from vllm_deepseek_ocr.inference.encoder.layers import Block, FeedForward

_compiled: Callable[[type[nn.Module]], type[nn.Module]] = support_torch_compile(
    dynamic_arg_dims={"x": 0, "attended": 0},
    enable_if=should_torch_compile_mm_encoder,
    is_encoder=True,
)


# vLLM keeps a compiled graph on disk under its class and method, so each tower needs its own.
@_compiled
class SamFeedForward(nn.Module):
    def forward(self, block: Block, x: Tensor, attended: Tensor) -> Tensor:
        return block.feed_forward(x, attended)


@_compiled
class TowerFeedForward(nn.Module):
    def forward(self, block: Block, x: Tensor, attended: Tensor) -> Tensor:
        return block.feed_forward(x, attended)


def token_by_token(graph: nn.Module) -> FeedForward:
    """`graph`, for tensors of any shape. vLLM checks neither shapes nor strides after a trace."""

    def feed_forward(block: Block, x: Tensor, attended: Tensor) -> Tensor:
        rows = (tensor.flatten(0, -2).contiguous() for tensor in (x, attended))
        return graph(block, *rows).view(x.shape)

    return feed_forward
