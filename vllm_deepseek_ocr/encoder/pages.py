"""The whole encoder: from the views of several pages to each page's sequence of embeddings."""

from collections import defaultdict
from collections.abc import Sequence
from math import isqrt

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from vllm_deepseek_ocr.encoder.clip import Clip
from vllm_deepseek_ocr.encoder.layers import Layers
from vllm_deepseek_ocr.encoder.query import QueryTower
from vllm_deepseek_ocr.encoder.sam import Sam
from vllm_deepseek_ocr.encoder.sizes import ClipSizes, EncoderSizes
from vllm_deepseek_ocr.imaging.geometry import MAX_TILES, OCR

# Working memory grows with the pixels encoded at once. On an accelerator the bound is the
# tiles of one largest page, so that vLLM's memory profile always reaches it. A CPU gains
# nothing from large batches.
_DEVICE_BATCH_PIXELS = MAX_TILES * OCR.tile_side**2
_CPU_BATCH_PIXELS = 1280**2


class Encoder(nn.Module):
    """Attributes are named, and misspelled, as under `model.` in the checkpoints."""

    def __init__(self, sizes: EncoderSizes, layers: Layers | None = None) -> None:
        super().__init__()
        self.sizes = sizes
        self.layers = layers or Layers()
        self.sam_model = Sam(sizes.sam, self.layers, "sam_model")
        if isinstance(sizes.tower, ClipSizes):
            self.vision_model = Clip(sizes.tower, self.layers, "vision_model")
            features = sizes.tower.width + sizes.sam.out_width
        else:
            self.qwen2_model = QueryTower(sizes.tower, self.layers, "qwen2_model")
            features = sizes.tower.width
        self.projector = nn.ModuleDict({"layers": nn.Linear(features, sizes.out_width)})
        if sizes.family.newlines:
            self.image_newline = nn.Parameter(torch.empty(sizes.out_width))
        self.view_seperator = nn.Parameter(torch.empty(sizes.out_width))

    @torch.no_grad()
    def forward(self, overviews: Sequence[Tensor], tiles: Sequence[Tensor]) -> list[Tensor]:
        """One (token, channel) tensor a page, from uint8 tensors shaped as in `Views`."""
        grids = [*(overview[None, None] for overview in overviews), *tiles]
        parts = [self._read_out(grid) for grid in self._encode_grids(grids)]
        pages = len(overviews)
        return [
            torch.cat([tile_part, overview_part, self.view_seperator[None]])
            for overview_part, tile_part in zip(parts[:pages], parts[pages:], strict=True)
        ]

    def encode_views(self, views: Tensor) -> Tensor:
        """(view, y, x, RGB) uint8 to (view, token, channel), in bounded working memory."""
        budget = _CPU_BATCH_PIXELS if views.is_cpu else _DEVICE_BATCH_PIXELS
        batch = max(1, budget // views.shape[1] ** 2)
        return torch.cat([self._encode_batch(part) for part in views.split(batch)])

    def _encode_batch(self, views: Tensor) -> Tensor:
        pixels = views.float().div_(255).sub_(0.5).div_(0.5).to(self.view_seperator.dtype)
        tokens = rearrange(self.sam_model(pixels), "b y x c -> b (y x) c")
        if isinstance(self.sizes.tower, ClipSizes):
            features = torch.cat([self.vision_model(tokens), tokens], dim=-1)
        else:
            features = self.qwen2_model(tokens)
        return self.projector["layers"](features)

    def _encode_grids(self, grids: Sequence[Tensor]) -> list[Tensor]:
        """(row, column, y, x, RGB) to (row, column, token, channel), equal sides together."""
        by_side = defaultdict(list)
        for index, grid in enumerate(grids):
            if grid.numel():
                by_side[grid.shape[2]].append(index)
        encoded = [self.view_seperator.new_empty(0, 0, 0, self.sizes.out_width)] * len(grids)
        for indices in by_side.values():
            views = [grids[index].flatten(0, 1) for index in indices]
            tokens = self.layers.spread(self.encode_views, torch.cat(views))
            for index, part in zip(indices, tokens.split([len(v) for v in views]), strict=True):
                encoded[index] = part.unflatten(0, grids[index].shape[:2])
        return encoded

    def _read_out(self, grid: Tensor) -> Tensor:
        """A grid of encoded views in the order that the decoder reads them."""
        if not (self.sizes.family.newlines and grid.numel()):
            return grid.flatten(0, 2)
        sheet = rearrange(grid, "i j (y x) c -> (i y) (j x) c", y=isqrt(grid.shape[2]))
        newlines = repeat(self.image_newline, "c -> y 1 c", y=len(sheet))
        return torch.cat([sheet, newlines], dim=1).flatten(0, 1)
