"""The whole encoder, which turns the views of several pages into each page's embeddings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import isqrt

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from vllm_deepseek_ocr.core.imaging.modes import MAX_TILES, OCR
from vllm_deepseek_ocr.inference.encoder.clip import Clip
from vllm_deepseek_ocr.inference.encoder.layers import Layers
from vllm_deepseek_ocr.inference.encoder.query import QueryTower
from vllm_deepseek_ocr.inference.encoder.sam import Sam
from vllm_deepseek_ocr.inference.encoder.sizes import ClipSizes, EncoderSizes

# Working memory grows with the pixels encoded at once. By default they are limited to the tiles of
# one largest page.
PAGE_PIXELS = MAX_TILES * OCR.tile_side**2


class Encoder(nn.Module):
    """SAM, a second tower and a projector. Attributes are named, and misspelled, as published."""

    def __init__(
        self, sizes: EncoderSizes, layers: Layers | None = None, batch_pixels: int = PAGE_PIXELS
    ) -> None:
        super().__init__()
        self.sizes = sizes
        self.batch_pixels = batch_pixels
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
        """Return a (token, channel) tensor for each page, from uint8 tensors shaped as `Views`."""
        encoded = {
            side: self.layers.spread(self.encode_views, _joined(views))
            for side, views in views_by_side(overviews, tiles).items()
        }
        return self.arrange(overviews, tiles, encoded)

    @torch.no_grad()
    def encode_views(self, views: Tensor) -> Tensor:
        """Encode uint8 (view, y, x, RGB) to (view, token, channel), in bounded working memory."""
        batch = max(1, self.batch_pixels // views.shape[1] ** 2)
        return _joined([self._encode_batch(part) for part in views.split(batch)])

    def arrange(
        self, overviews: Sequence[Tensor], tiles: Sequence[Tensor], encoded: Mapping[int, Tensor]
    ) -> list[Tensor]:
        """Assemble each page from the encoded `views_by_side`, ignoring any padding views after."""
        rest, pages = dict(encoded), []
        for overview, grid in zip(overviews, tiles, strict=True):
            parts = []
            for views in _grids(overview, grid):
                rows, columns, side = views.shape[:3]
                own, rest[side] = rest[side].tensor_split([rows * columns])
                parts.append(self._as_sequence(own.unflatten(0, (rows, columns))))
            pages.append(torch.cat([*parts, self.view_seperator[None]]))
        return pages

    def _encode_batch(self, views: Tensor) -> Tensor:
        # One view keeps a CPU busy, and more would only push its data out of the caches.
        grids = [self._sam(part) for part in views.split(1 if views.is_cpu else len(views))]
        tokens = rearrange(_joined(grids), "b y x c -> b (y x) c")
        if isinstance(self.sizes.tower, ClipSizes):
            features = torch.cat([self.vision_model(tokens), tokens], dim=-1)
        else:
            features = self.qwen2_model(tokens)
        return self.projector["layers"](features)

    def _sam(self, views: Tensor) -> Tensor:
        pixels = views.float().div_(127.5).sub_(1)
        return self.sam_model(pixels.to(self.view_seperator.dtype))

    def _as_sequence(self, grid: Tensor) -> Tensor:
        """Flatten a grid of encoded views into the order in which the decoder reads them."""
        if not self.sizes.family.newlines:
            return grid.flatten(0, 2)
        sheet = rearrange(grid, "i j (y x) c -> (i y) (j x) c", y=isqrt(grid.shape[2]))
        newlines = repeat(self.image_newline, "c -> y 1 c", y=len(sheet))
        return torch.cat([sheet, newlines], dim=1).flatten(0, 1)


def views_by_side(overviews: Sequence[Tensor], tiles: Sequence[Tensor]) -> dict[int, list[Tensor]]:
    """Group all the pages' views by size, as (view, y, x, RGB) tensors, to encode them together."""
    by_side = defaultdict(list)
    for overview, grid in zip(overviews, tiles, strict=True):
        for views in _grids(overview, grid):
            by_side[views.shape[2]].append(views.flatten(0, 1))
    return dict(sorted(by_side.items()))


def _joined(parts: Sequence[Tensor]) -> Tensor:
    """Return `torch.cat(parts)`, without copying a lone part."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def _grids(overview: Tensor, tiles: Tensor) -> list[Tensor]:
    """Return a page's tiles and overview as (row, column, y, x, RGB), in the decoder's order."""
    return [tiles, overview[None, None]] if tiles.numel() else [overview[None, None]]
