"""The multimodal processor, which turns images into uint8 views and placeholder tokens."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from threading import Lock
from typing import Any

import torch
from PIL import Image
from transformers import BatchFeature
from vllm.config.multimodal import MultiModalDummyOptions
from vllm.inputs import MultiModalDataDict, MultiModalHashes, MultiModalInput
from vllm.multimodal.hasher import MultiModalHasher
from vllm.multimodal.inputs import MultiModalFieldConfig, MultiModalKwargsItems
from vllm.multimodal.parse import ImageEmbeddingItems, MultiModalDataItems
from vllm.multimodal.processing import (
    BaseDummyInputsBuilder,
    BaseMultiModalProcessor,
    BaseProcessingInfo,
    ProcessorInputs,
    PromptReplacement,
    PromptUpdate,
    TimingContext,
)
from vllm.utils.cache import LRUCache

from vllm_deepseek_ocr.core.imaging.modes import BASE, Layout, Options
from vllm_deepseek_ocr.core.imaging.pixels import picture_threads
from vllm_deepseek_ocr.core.imaging.views import Views, cut_views
from vllm_deepseek_ocr.core.prompts import IMAGE_TOKEN, placeholder_error
from vllm_deepseek_ocr.inference.model.defaults import server_options
from vllm_deepseek_ocr.inference.model.inputs import DataParser, Prepared, page_of

_REMEMBERED_UUIDS = 65536
_LEFT_OUT = "An image was left out, and none is cached under its UUID. Send the image again."


class ProcessingInfo(BaseProcessingInfo):
    @cached_property
    def options(self) -> Options:
        return server_options(self.ctx.model_config)

    @cached_property
    def image_token_id(self) -> int:
        return self.get_tokenizer().get_vocab()[IMAGE_TOKEN]

    def get_data_parser(self) -> DataParser:
        return DataParser(self.ctx.model_config)

    def get_supported_mm_limits(self) -> Mapping[str, int | None]:
        return {"image": None}

    def get_mm_max_tokens_per_item(
        self, seq_len: int, mm_counts: Mapping[str, int]
    ) -> Mapping[str, int]:
        return {"image": self.options.family.max_tokens}


class DummyInputsBuilder(BaseDummyInputsBuilder[ProcessingInfo]):
    def get_dummy_text(self, mm_counts: Mapping[str, int]) -> str:
        return IMAGE_TOKEN * mm_counts.get("image", 0)

    def get_dummy_mm_data(
        self, seq_len: int, mm_counts: Mapping[str, int], mm_options: MultiModalDummyOptions
    ) -> MultiModalDataDict:
        width, height = self.info.options.family.largest_page
        count = mm_counts.get("image", 0)
        return {"image": [Image.new("RGB", (width, height), "white")] * count}


class Processor(BaseMultiModalProcessor[ProcessingInfo]):
    def __init__(
        self, info: ProcessingInfo, dummy_inputs: BaseDummyInputsBuilder[ProcessingInfo]
    ) -> None:
        super().__init__(info, dummy_inputs)
        self.by_uuid: LRUCache[str, tuple[str, tuple[int, ...]]] = LRUCache(_REMEMBERED_UUIDS)
        self.by_uuid_lock = Lock()

    def apply(self, inputs: ProcessorInputs, timing_ctx: TimingContext) -> MultiModalInput:
        images = inputs.mm_data_items.get_count("image", strict=False)
        self.check_placeholders(inputs.prompt, images)
        inputs = replace(
            inputs, hf_processor_mm_kwargs=self.options_for(inputs.hf_processor_mm_kwargs, images)
        )
        try:
            return super().apply(inputs, timing_ctx)
        except ValueError as error:
            if str(error).startswith("Cache miss"):  # vLLM's own message gives no remedy.
                raise ValueError(_LEFT_OUT) from error
            raise

    def options_for(self, given: Mapping[str, object], images: int) -> Mapping[str, object]:
        """Return a request's options, without tiles if the model has none for several images."""
        options = self.info.options.updated(given)
        if images > 1 and options.mode.tiled and not options.family.tiles_several_images:
            return {"mode": BASE.name, "max_image_tokens": options.max_image_tokens}
        return given

    def check_placeholders(self, prompt: Sequence[int], images: int) -> None:
        if (placeholders := list(prompt).count(self.info.image_token_id)) != images:
            raise placeholder_error(placeholders, images)

    def prepare(
        self, picture: object, options: Options, is_cached: Callable[[str], bool]
    ) -> Prepared:
        """Decode, hash and cut a picture: the slow part of `apply`, which any thread may do."""
        page = page_of(picture)
        content = self._hash(item=page)
        is_known = is_cached(self._key(content, page.shape, options))
        views = None if is_known else cut_views(page, _layout(options, page.shape))
        return Prepared(picture, content, page.shape, views)

    def get_dummy_inputs(
        self, seq_len: int, mm_counts: Mapping[str, int], mm_options: MultiModalDummyOptions
    ) -> ProcessorInputs:
        # Whatever the server's options are, a request may ask for the most.
        most = {
            "mode": "gundam",
            "max_tiles": self.info.options.family.most_tiles,
            "max_image_tokens": self.info.options.family.max_tokens,
        }
        inputs = super().get_dummy_inputs(seq_len, mm_counts, mm_options)
        return replace(inputs, hf_processor_mm_kwargs=most)

    def _get_mm_hashes(self, inputs: ProcessorInputs) -> MultiModalHashes:
        options = self.info.options.updated(inputs.hf_processor_mm_kwargs)
        if (items := inputs.mm_data_items.get("image")) is None:
            return {}
        uuids = (inputs.mm_uuid_items or {}).get("image") or [None] * len(items)
        pairs = zip(items.get_all(), uuids, strict=True)
        return {"image": [self._key(*self._identify(item, uuid), options) for item, uuid in pairs]}

    def _key(self, content: str, shape: tuple[int, ...], options: Options) -> str:
        """Return an image's cache key, from its content and layout, whatever options gave that."""
        views = asdict(_layout(options, shape)) if len(shape) == 3 else None
        return self._hash(model=self.info.model_id, content=content, views=views)

    def _identify(self, item: Any, uuid: str | None) -> tuple[str, tuple[int, ...]]:
        """Return an item's hash and shape. A UUID is used only to look up an item that is left out.

        If a UUID were the cache key, using one twice would serve the wrong page, or kill the engine
        with embeddings of the wrong length.
        """
        known = None
        if item is not None:
            content = item.content if isinstance(item, Prepared) else self._hash(item=item)
            known = content, tuple(item.shape)
        if uuid is not None:
            with self.by_uuid_lock:
                if known := known or self.by_uuid.get(uuid):
                    self.by_uuid[uuid] = known
        if known is None:
            raise ValueError(_LEFT_OUT)
        return known

    def _hash(self, **factors: object) -> str:
        algorithm = self.info.ctx.get_mm_config().mm_hasher_algorithm
        return MultiModalHasher.hash_kwargs(algorithm, **factors)

    def _apply_hf_processor_main(
        self, mm_items: MultiModalDataItems, hf_kwargs: Mapping[str, object]
    ) -> BatchFeature:
        if not (items := mm_items.get("image")):
            return BatchFeature()
        if isinstance(items, ImageEmbeddingItems):
            return BatchFeature({"image_embeds": items.get_all()})
        if any(page is None for page in items.get_all()):
            raise ValueError(_LEFT_OUT)
        options = self.info.options.updated(hf_kwargs)
        views = [_views(page, options) for page in items.get_all()]
        overviews = [torch.from_numpy(view.overview) for view in views]
        tiles = [torch.from_numpy(view.tiles) for view in views]
        return BatchFeature({"overviews": overviews, "tiles": tiles})

    def _get_mm_fields_config(
        self, hf_inputs: BatchFeature, hf_processor_mm_kwargs: Mapping[str, object]
    ) -> Mapping[str, MultiModalFieldConfig]:
        # Batched fields of unequal shapes reach the model as lists. Flat ones are zero-padded.
        names = ("overviews", "tiles", "image_embeds")
        return {name: MultiModalFieldConfig.batched("image") for name in names}

    def _get_prompt_updates(
        self,
        mm_items: MultiModalDataItems,
        hf_processor_mm_kwargs: Mapping[str, object],
        out_mm_kwargs: MultiModalKwargsItems,
    ) -> Sequence[PromptUpdate]:
        options = self.info.options.updated(hf_processor_mm_kwargs)
        token = [self.info.image_token_id]

        def placeholders(index: int) -> list[int]:
            item = mm_items["image"][index]
            if isinstance(mm_items["image"], ImageEmbeddingItems):
                return token * len(item)
            return token * options.family.count_tokens(_layout(options, item.shape))

        return [PromptReplacement(modality="image", target=token, replacement=placeholders)]


def _views(item: Any, options: Options) -> Views:
    if isinstance(item, Prepared):  # If it has no views, they have left the cache since.
        return item.views or _views(page_of(item.picture), options)
    with picture_threads() as pool:  # Offline, vLLM brings one page at a time.
        return cut_views(item, _layout(options, item.shape), pool)


def _layout(options: Options, page_shape: tuple[int, ...]) -> Layout:
    height, width, _ = page_shape
    return options.layout(width, height)
