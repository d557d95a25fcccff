"""The multimodal processor: a request's images to uint8 views and placeholder tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property

import torch
from transformers import BatchFeature
from vllm.config.multimodal import MultiModalDummyOptions
from vllm.inputs import MultiModalDataDict, MultiModalHashes
from vllm.multimodal.hasher import MultiModalHasher
from vllm.multimodal.inputs import MultiModalFieldConfig, MultiModalKwargsItems
from vllm.multimodal.parse import MultiModalDataItems
from vllm.multimodal.processing import (
    BaseDummyInputsBuilder,
    BaseMultiModalProcessor,
    BaseProcessingInfo,
    ProcessorInputs,
    PromptReplacement,
    PromptUpdate,
)

from vllm_deepseek_ocr.imaging.geometry import MAX_TILES
from vllm_deepseek_ocr.imaging.options import Options
from vllm_deepseek_ocr.imaging.views import cut_views
from vllm_deepseek_ocr.model.defaults import server_options

IMAGE_TOKEN = "<image>"


class ProcessingInfo(BaseProcessingInfo):
    @cached_property
    def options(self) -> Options:
        return server_options(self.ctx.model_config)

    @cached_property
    def image_token_id(self) -> int:
        return self.get_tokenizer().get_vocab()[IMAGE_TOKEN]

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
        return {"image": self._get_dummy_images(width=width, height=height, num_images=count)}


class Processor(BaseMultiModalProcessor[ProcessingInfo]):
    def get_dummy_inputs(
        self, seq_len: int, mm_counts: Mapping[str, int], mm_options: MultiModalDummyOptions
    ) -> ProcessorInputs:
        # Whatever the server's options are, a request may ask for the most.
        most = {
            "mode": "gundam",
            "max_tiles": MAX_TILES,
            "max_image_tokens": self.info.options.family.max_tokens,
        }
        inputs = super().get_dummy_inputs(seq_len, mm_counts, mm_options)
        return replace(inputs, hf_processor_mm_kwargs=most)

    def _get_mm_hashes(self, inputs: ProcessorInputs) -> MultiModalHashes:
        """Key each image by its layout, however the options spelled that."""
        options = self.info.options.updated(inputs.hf_processor_mm_kwargs)
        hashes = super()._get_mm_hashes(replace(inputs, hf_processor_mm_kwargs={}))
        if "image" not in hashes:
            return hashes
        pages = inputs.mm_data_items["image"].get_all()
        uuids = (inputs.mm_uuid_items or {}).get("image") or [None] * len(pages)
        algorithm = self.info.ctx.get_mm_config().mm_hasher_algorithm
        # An image with a UUID may be left out the next time, and then its size is unknown.
        keys = [
            asdict(options.layout(*page.size) if uuid is None else options)
            for page, uuid in zip(pages, uuids, strict=True)
        ]
        return {
            "image": [
                MultiModalHasher.hash_kwargs(algorithm, image=image, views=key)
                for image, key in zip(hashes["image"], keys, strict=True)
            ]
        }

    def _apply_hf_processor_main(
        self, mm_items: MultiModalDataItems, hf_kwargs: Mapping[str, object]
    ) -> BatchFeature:
        if "image" not in mm_items:
            return BatchFeature()
        options = self.info.options.updated(hf_kwargs)
        views = [cut_views(p, options.layout(*p.size)) for p in mm_items["image"].get_all()]
        return BatchFeature(
            {
                "overviews": [torch.from_numpy(view.overview) for view in views],
                "tiles": [torch.from_numpy(view.tiles) for view in views],
            }
        )

    def _get_mm_fields_config(
        self, hf_inputs: BatchFeature, hf_processor_mm_kwargs: Mapping[str, object]
    ) -> Mapping[str, MultiModalFieldConfig]:
        # Batched fields of unequal shapes reach the model as lists. Flat ones are zero-padded.
        return {name: MultiModalFieldConfig.batched("image") for name in ("overviews", "tiles")}

    def _get_prompt_updates(
        self,
        mm_items: MultiModalDataItems,
        hf_processor_mm_kwargs: Mapping[str, object],
        out_mm_kwargs: MultiModalKwargsItems,
    ) -> Sequence[PromptUpdate]:
        options = self.info.options.updated(hf_processor_mm_kwargs)
        token = [self.info.image_token_id]

        def placeholders(index: int) -> list[int]:
            layout = options.layout(*mm_items["image"][index].size)
            return token * options.family.count_tokens(layout)

        return [PromptReplacement(modality="image", target=token, replacement=placeholders)]
