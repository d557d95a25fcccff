"""Support for vLLM's encoder CUDA graphs. Each view size is one of what vLLM calls paths.

A graph encodes a number of equal-sized views, whichever pages and modes they are from. Putting each
page's tokens in order stays outside the graphs.
"""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.model_executor.models.interfaces import SupportsEncoderCudaGraph
from vllm.model_executor.models.utils import StageMissingLayer
from vllm.v1.worker.encoder_cudagraph_defs import (
    EncoderCudaGraphCaptureInputs,
    EncoderCudaGraphConfig,
    EncoderCudaGraphPathConfig,
    EncoderCudaGraphReplayBuffers,
    EncoderItemSpec,
)

from vllm_deepseek_ocr.core.imaging.modes import PIXELS_PER_TOKEN, Layout, view_tokens
from vllm_deepseek_ocr.inference.encoder.layers import forget_tables
from vllm_deepseek_ocr.inference.encoder.pages import Encoder, views_by_side

Pages = dict[str, Any]  # "overviews" and "tiles", each with a tensor for every page.


class EncoderGraphs(SupportsEncoderCudaGraph):
    encoder: Encoder

    def get_encoder_cudagraph_config(self) -> EncoderCudaGraphConfig:
        sizes = self.encoder.sizes
        paths = {
            str(side): EncoderCudaGraphPathConfig(view_tokens(side), allow_zero_tokens=True)
            for side in sizes.family.view_sides
        }
        # A server that takes embeddings and no images has no encoder to capture.
        modalities = [] if isinstance(self.encoder, StageMissingLayer) else ["image"]
        return EncoderCudaGraphConfig(modalities, ["views"], sizes.out_width, paths=paths)

    def get_max_frames_per_video(self) -> int:
        return 0

    def get_encoder_cudagraph_budget_range(self, vllm_config: VllmConfig) -> tuple[int, int]:
        """Return the tokens of the smallest view, and of a full batch or the largest page."""
        family, batch = self.encoder.sizes.family, self.encoder.batch_pixels // PIXELS_PER_TOKEN**2
        largest_page = family.most_tiles * view_tokens(family.tile_side)
        return view_tokens(family.view_sides[0]), max(batch, largest_page)

    def get_encoder_cudagraph_item_specs(self, mm_kwargs: Pages) -> list[EncoderItemSpec]:
        family, specs = self.encoder.sizes.family, []
        for overview, tiles in zip(mm_kwargs["overviews"], mm_kwargs["tiles"], strict=True):
            rows, columns = tiles.shape[:2]
            by_path = {str(family.tile_side): rows * columns * view_tokens(family.tile_side)}
            path = str(len(overview))  # In small mode, this is also the tiles' path.
            by_path[path] = by_path.get(path, 0) + view_tokens(len(overview))
            layout = Layout(len(overview), True, family.tile_side, columns, rows)
            encoded, embedded = sum(by_path.values()), family.count_tokens(layout)
            specs.append(EncoderItemSpec(encoded, embedded, by_path))
        return specs

    def select_encoder_cudagraph_items(self, mm_kwargs: Pages, indices: list[int]) -> Pages:
        return {key: [mm_kwargs[key][i] for i in indices] for key in ("overviews", "tiles")}

    def prepare_encoder_cudagraph_capture_inputs(
        self,
        token_budget: int,
        max_batch_size: int,
        max_frames_per_batch: int,
        device: torch.device,
        dtype: torch.dtype,
        path: str = "default",
        axis_keys: tuple[Hashable, ...] | None = None,
    ) -> EncoderCudaGraphCaptureInputs:
        side = int(path)
        shape = (token_budget // view_tokens(side), side, side, 3)
        views = torch.zeros(shape, dtype=torch.uint8, device=device)
        return EncoderCudaGraphCaptureInputs({"views": views})

    def prepare_encoder_cudagraph_replay_buffers(
        self,
        mm_kwargs: Pages,
        max_batch_size: int,
        max_frames_per_batch: int,
        path: str = "default",
    ) -> EncoderCudaGraphReplayBuffers:
        return EncoderCudaGraphReplayBuffers({"views": _views(mm_kwargs, path)})

    def encoder_cudagraph_forward(self, values: dict[str, Tensor], path: str = "default") -> Tensor:
        # A graph must build its own position tables: cached ones are freed when the weights change.
        # Those built during a capture are dropped too, since they hold no values until a replay.
        forget_tables(self.encoder)
        tokens = self.encoder.encode_views(values["views"])
        forget_tables(self.encoder)
        return tokens

    def encoder_eager_forward(self, mm_kwargs: Pages, path: str = "default") -> Tensor:
        return self.encoder.encode_views(_views(mm_kwargs, path))

    def postprocess_encoder_output(
        self,
        outputs: dict[str, Tensor],
        indices: list[int],
        per_item_out_tokens: list[int],
        dest: dict[int, Tensor] | list[Tensor | None],
        clone: bool = False,
        batch_mm_kwargs: Pages | None = None,
    ) -> None:
        """Arrange each page's tokens in a new tensor, which the next replay cannot overwrite."""
        assert batch_mm_kwargs is not None
        encoded = {int(path): tokens for path, tokens in outputs.items()}
        pages = self.encoder.arrange(
            batch_mm_kwargs["overviews"], batch_mm_kwargs["tiles"], encoded
        )
        for index, page in zip(indices, pages, strict=True):
            dest[index] = page


def _views(pages: Pages, path: str) -> Tensor:
    return torch.cat(views_by_side(pages["overviews"], pages["tiles"])[int(path)])
