"""Checking a request's images or embeddings, and decoding the images, before a worker sees them."""

import asyncio
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from threading import Condition, Lock
from typing import Any, TypeGuard, TypeVar, cast

import numpy as np
import torch
from PIL import Image, ImageFile
from torch import Tensor
from vllm.config import ModelConfig
from vllm.multimodal.media import MediaWithBytes
from vllm.multimodal.parse import (
    ImageEmbeddingItems,
    ImageProcessorItems,
    ModalityDataItems,
    MultiModalDataParser,
)

from vllm_deepseek_ocr.core.imaging.files import open_image, pixel_aspect
from vllm_deepseek_ocr.core.imaging.modes import family_of
from vllm_deepseek_ocr.core.imaging.pictures import to_page
from vllm_deepseek_ocr.core.imaging.pixels import Page
from vllm_deepseek_ocr.core.imaging.tones import WHITE
from vllm_deepseek_ocr.core.imaging.views import Views

_FLOAT_PICTURE = (
    "A floating-point torch tensor is always taken as embeddings: "
    "pass a float picture as a NumPy array, with tensor.numpy()."
)
# The least pixels that a picture counts as, since its views are about this large.
_LEAST_PIXELS = 2**22
# Two requests may hold the same opened file, which Pillow cannot read from two threads.
_reading_open_file = Lock()
R = TypeVar("R")
# A page takes up to 200 ms to prepare, and a GPU can read one every 25 ms.
_THREADS = 12
# The most pixels in progress, about 0.5 GB with their copies. A larger request runs alone.
MOST_PIXELS = 48 * 2**20


@dataclass(frozen=True)
class Prepared:
    """A picture that has been decoded, hashed and cut. The decoded page itself is not kept."""

    picture: object  # The picture as it was sent.
    content: str  # The page's hash.
    shape: tuple[int, ...]
    views: Views | None  # None if they were in the cache.


class DataParser(MultiModalDataParser):
    def __init__(self, model_config: ModelConfig) -> None:
        super().__init__()
        self.model_config = model_config

    def _parse_image_data(self, data: Any) -> ModalityDataItems[Any, Any] | None:
        if data is None:
            return None
        items = _as_list(data)
        if not any(map(_is_embeddings, items)):
            pages = [i if i is None or isinstance(i, Prepared) else page_of(i) for i in items]
            return ImageProcessorItems(cast(list[Any], pages))
        if not all(map(_is_embeddings, items)):
            raise ValueError(f"One prompt takes pictures or embeddings, not both. {_FLOAT_PICTURE}")
        return ImageEmbeddingItems([self._checked(item) for item in items])

    def _checked(self, embeddings: Tensor) -> Tensor:
        config = self.model_config
        if not config.get_multimodal_config().enable_mm_embeds:
            raise ValueError(f"Image embeddings need --enable-mm-embeds. {_FLOAT_PICTURE}")
        family, width = family_of(vars(config.hf_config)), config.get_inputs_embeds_size()
        if embeddings.ndim != 2 or embeddings.shape[1] != width:
            raise ValueError(
                f"An image's embeddings must have shape [tokens, {width}], "
                f"not {list(embeddings.shape)}. {_FLOAT_PICTURE}"
            )
        if len(embeddings) not in family.token_counts:
            raise ValueError(
                f"No image has {len(embeddings)} tokens in {family.name}, only one of "
                f"{family.token_counts}. Pass the encoder's whole output for one image. "
                f"{_FLOAT_PICTURE}"
            )
        if embeddings.is_meta:
            raise ValueError("The image's embeddings are a meta tensor, which holds no values.")
        embeddings = embeddings.detach().cpu().to_dense().float()
        # NaN fails the comparison too. Real embeddings are far smaller.
        if not (embeddings.abs() <= torch.finfo(torch.float16).max).all():
            raise ValueError(
                "The image's embeddings have values that are not finite, or beyond float16's "
                "range. Encode the image again."
            )
        return embeddings.to(cast(torch.dtype, config.dtype)).contiguous()


def require_embeddings(data: Any) -> None:
    """Check that `image_embeds` holds floats. Integers would otherwise be read as a picture."""
    items = _as_list(data)
    if not items or not all(map(_is_embeddings, items)):
        raise ValueError("image_embeds must be a floating-point tensor of shape [tokens, width].")


def pictures_in(data: Any) -> Sequence[Any]:
    """Return a request's pictures, with None for each left out, or nothing if it has embeddings."""
    items = () if data is None else _as_list(data)
    return () if any(map(_is_embeddings, items)) else items


def count_pixels(picture: object) -> int:
    """Estimate the pixels that preparing a picture holds in memory, from its header alone."""
    if isinstance(picture, MediaWithBytes):
        picture = picture.original_bytes
    if isinstance(picture, bytes | bytearray | memoryview):
        picture = open_image(bytes(picture))
    if isinstance(picture, Image.Image):
        aspect = pixel_aspect(picture)
        pixels = round(picture.width * picture.height * max(aspect, 1 / aspect))
    else:
        pixels = math.prod(sorted(getattr(picture, "shape", ()))[-2:])
    return max(pixels, _LEAST_PIXELS)


def _is_embeddings(item: object) -> TypeGuard[Tensor]:
    return isinstance(item, Tensor) and item.is_floating_point()


def _as_list(data: Any) -> Sequence[Any]:
    if isinstance(data, dict) and data.keys() == {"image_embeds"}:
        data = data["image_embeds"]
    if isinstance(data, list | tuple):
        return data
    is_array = isinstance(data, Tensor | np.ndarray)
    is_stack = is_array and data.ndim == (3 if _is_embeddings(data) else 4)
    return list(data) if is_stack else [data]


def page_of(item: object) -> Page:
    if isinstance(item, ImageFile.ImageFile):
        with _reading_open_file:
            return to_page(item)
    if not isinstance(item, MediaWithBytes):
        return to_page(item)
    # Decode the file ourselves, since vLLM's decoding loses depth, transparency and pages. A white
    # background may be just vLLM's default, so ours is used, which also suits light ink.
    paper = tuple((item.io_config or {}).get("rgba_background_color", WHITE))
    return to_page(item.original_bytes, None if paper == WHITE else paper)


class PicturePool:
    """The threads that decode and cut pictures. Pillow works without holding the GIL."""

    def __init__(self) -> None:
        # The threads take turns. One executor would reuse its idle threads and share work unevenly.
        self._threads = [ThreadPoolExecutor(1, "pictures") for _ in range(_THREADS)]
        self._turns = cycle(self._threads)
        self._pixels = 0
        self._first_in_line, self._changed = Lock(), Condition()

    async def run(self, count_pixels: Callable[[], int], work: Callable[[], R]) -> R:
        def job() -> R:
            # The pixels are reserved in the thread, which runs on even if the request is cancelled.
            with self._holding(min(count_pixels(), MOST_PIXELS)):
                return work()

        return await asyncio.get_running_loop().run_in_executor(next(self._turns), job)

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown(wait=False, cancel_futures=True)

    @contextmanager
    def _holding(self, pixels: int) -> Iterator[None]:
        # Only the first in line waits for room, so that small requests cannot starve a large one.
        with self._first_in_line, self._changed:
            self._changed.wait_for(lambda: self._pixels + pixels <= MOST_PIXELS)
            self._pixels += pixels
        try:
            yield
        finally:
            with self._changed:
                self._pixels -= pixels
                self._changed.notify()
