"""The second towers' activation, norms and rotation, in plain torch and as vLLM's GPU kernels."""

import torch
from torch import Tensor, nn

# The largest relative error allowed in a token's output, against plain torch. Rounding to bfloat16
# gives a tenth of this, and a misread argument far more.
_MOST_ERROR = 0.05


class Operators:
    """The operators in plain torch. Each may overwrite the (view, token, channel) it is given."""

    def quick_gelu(self, x: Tensor) -> Tensor:
        return torch.sigmoid_(1.702 * x).mul_(x)

    def norm(self, x: Tensor, norm: nn.RMSNorm) -> Tensor:
        """Return the norm of x, which is left as it is."""
        return norm(x)

    def add_and_norm(self, x: Tensor, update: Tensor, norm: nn.RMSNorm) -> tuple[Tensor, Tensor]:
        """Return `x + update`, and its norm."""
        x = update.add_(x)
        return x, norm(x)

    def rotate(self, q: Tensor, k: Tensor, positions: Tensor, table: Tensor) -> tuple[Tensor, ...]:
        """Apply the rotary embedding to each head. `positions` is (view, token).

        The table has a row for each position, as wide as a head: the cosines, and then the sines.
        """
        cos, sin = table[positions][:, :, None].chunk(2, dim=-1)

        def rotated(x: Tensor) -> Tensor:
            first, second = x.unflatten(-1, (-1, table.shape[1])).chunk(2, dim=-1)
            halves = [first * cos - second * sin, second * cos + first * sin]
            return torch.cat(halves, dim=-1).flatten(-2)

        return rotated(q), rotated(k)


class FusedOperators(Operators):
    """The operators as one kernel each. vLLM has to have loaded its kernels for a GPU.

    vLLM's layers for these would not do. With its default settings, they run plain torch and leave
    the fusing to the compiler, which by default does not see the encoder. It may be given each
    block's `feed_forward`, whose two operators then use plain torch here too.

    Not every kernel checks that their tensors are contiguous.
    """

    def quick_gelu(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return super().quick_gelu(x)
        out = x.new_empty(x.shape)
        torch.ops._C.gelu_quick(out, x.contiguous())
        return out

    def norm(self, x: Tensor, norm: nn.RMSNorm) -> Tensor:
        out = x.new_empty(x.shape)
        torch.ops._C.rms_norm(_rows(out), _rows(x.contiguous()), norm.weight, norm.eps)
        return out

    def add_and_norm(self, x: Tensor, update: Tensor, norm: nn.RMSNorm) -> tuple[Tensor, Tensor]:
        if torch.compiler.is_compiling():
            return super().add_and_norm(x, update, norm)
        x, update = x.contiguous(), update.contiguous()
        # The sum replaces the second argument, and its norm the first.
        torch.ops._C.fused_add_rms_norm(_rows(update), _rows(x), norm.weight, norm.eps)
        return x, update

    def rotate(self, q: Tensor, k: Tensor, positions: Tensor, table: Tensor) -> tuple[Tensor, ...]:
        q, k, by_halves = q.contiguous(), k.contiguous(), True
        torch.ops._C.rotary_embedding(
            positions.contiguous().view(-1), _rows(q), _rows(k), table.shape[1], table, by_halves
        )
        return q, k


def _rows(x: Tensor) -> Tensor:
    return x.view(-1, x.shape[-1])


@torch.no_grad()
def agrees(dtype: torch.dtype, device: torch.device) -> bool:
    """Whether the kernels give plain torch's results for a few random tokens."""
    views, tokens, head_width, width = 2, 8, 64, 256

    def results(operators: Operators) -> list[Tensor]:
        generator = torch.Generator(device).manual_seed(0)

        def random(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator, dtype=dtype, device=device)

        x, update, q, inner = (random(views, tokens, width) for _ in range(4))
        k, table = random(views, tokens, 2 * head_width), random(tokens, head_width)
        norm = nn.RMSNorm(width, 1e-6, device=device, dtype=dtype)
        norm.weight.copy_(random(width))
        positions = torch.arange(tokens, device=device).repeat(views, 1)
        return [
            operators.quick_gelu(inner),
            operators.norm(x, norm),
            *operators.add_and_norm(x, update, norm),
            *operators.rotate(q, k, positions, table),
        ]

    return all(
        ((fused - plain).norm(dim=-1) < _MOST_ERROR * plain.norm(dim=-1)).all()
        for fused, plain in zip(results(FusedOperators()), results(Operators()), strict=True)
    )
