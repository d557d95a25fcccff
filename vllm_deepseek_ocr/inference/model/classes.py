"""The model classes: our encoder in front of vLLM's DeepSeek decoder."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from vllm.config import VllmConfig
from vllm.forward_context import get_forward_context
from vllm.logger import init_logger
from vllm.model_executor.models.interfaces import (
    MultiModalEmbeddings,
    SupportsLoRA,
    SupportsMultiModal,
    SupportsPP,
)
from vllm.model_executor.models.module_mapping import MultiModelKeys
from vllm.model_executor.models.utils import (
    AutoWeightsLoader,
    init_vllm_registered_model,
    maybe_prefix,
)
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.sequence import IntermediateTensors

from vllm_deepseek_ocr.core.prompts import IMAGE_TOKEN
from vllm_deepseek_ocr.inference.encoder.layers import forget_tables
from vllm_deepseek_ocr.inference.encoder.pages import Encoder
from vllm_deepseek_ocr.inference.encoder.sizes import read_sizes
from vllm_deepseek_ocr.inference.model.graphs import EncoderGraphs
from vllm_deepseek_ocr.inference.model.memory import plan_batches, warm_up
from vllm_deepseek_ocr.inference.model.processor import (
    DummyInputsBuilder,
    ProcessingInfo,
    Processor,
)
from vllm_deepseek_ocr.inference.model.quantization import (
    plain_layers,
    require_loaded,
    restore_plain_attention,
)
from vllm_deepseek_ocr.inference.model.transformers_names import as_published
from vllm_deepseek_ocr.inference.model.vllm_layers import VllmLayers
from vllm_deepseek_ocr.inference.model.weights import MAPPER, Manifest

# vLLM shows only the loggers whose names start with "vllm".
logger = init_logger(f"vllm.{__name__}")
with_processor = MULTIMODAL_REGISTRY.register_processor(
    Processor, info=ProcessingInfo, dummy_inputs=DummyInputsBuilder
)


@contextmanager
def _offering_the_built_in_model() -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, AssertionError) as error:
        cause = error if isinstance(error, ValueError) else f"A tensor fits no layer: {error!r}."
        raise ValueError(
            f"{cause} To try vLLM's built-in model in place of this plugin's, run `vllm serve` "
            "with VLLM_PLUGINS=deepseek_ocr_cpu."
        ) from error


class OcrModel(nn.Module, SupportsMultiModal, SupportsPP, SupportsLoRA, EncoderGraphs):
    language_model: Any
    supports_encoder_tp_data = True
    # A faster decoder for small steps, which only the CPU platform supplies. It maps positions and
    # embeddings to hidden states, or returns None to leave the step to `language_model`.
    short_step: Callable[[Tensor, Tensor], Tensor | None] | None = None

    hf_to_vllm_mapper = MAPPER

    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__()
        self.config = vllm_config.model_config.hf_config
        with _offering_the_built_in_model():
            sizes = read_sizes(self.config.to_dict())
        logger.info_once(
            "Serving %s with vllm-deepseek-ocr (%s.%s).",
            sizes.family.name,
            type(self).__module__,
            type(self).__name__,
        )
        self.manifest = Manifest(vllm_config, sizes)
        self.is_loaded, plain = False, plain_layers(vllm_config)
        batches = plan_batches(vllm_config, sizes.family)
        self.warm_up_tokens = batches.step_tokens
        with self._mark_tower_model(vllm_config, "image"):
            layers = VllmLayers(vllm_config, sizes, maybe_prefix(prefix, "encoder"), plain)
            self.encoder = Encoder(sizes, layers, batches.pixels)
        with self._mark_language_model(vllm_config):
            self.language_model = init_vllm_registered_model(
                vllm_config,
                hf_config=self.config.text_config,
                prefix=maybe_prefix(prefix, "language_model"),
            )
            restore_plain_attention(self.language_model, plain)
        self.make_empty_intermediate_tensors = self.language_model.make_empty_intermediate_tensors

    @classmethod
    def get_placeholder_str(cls, modality: str, i: int) -> str:
        if not modality.startswith("image"):
            raise ValueError(f"DeepSeek-OCR reads images, not {modality}.")
        return IMAGE_TOKEN

    def embed_multimodal(self, **kwargs: Any) -> MultiModalEmbeddings:
        if "overviews" not in kwargs:
            return list(kwargs.get("image_embeds", ()))
        if self.warm_up_tokens:  # The first call is vLLM's memory profile.
            warm_up(self.encoder, self.warm_up_tokens, kwargs["overviews"][0].device)
            self.warm_up_tokens = 0
        return self.encoder(kwargs["overviews"], kwargs["tiles"])

    def forward(
        self,
        input_ids: Tensor | None,
        positions: Tensor,
        intermediate_tensors: IntermediateTensors | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: object,
    ) -> Tensor | IntermediateTensors:
        if self.short_step is not None:
            if inputs_embeds is None:
                inputs_embeds = self.language_model.embed_input_ids(input_ids)
            if (states := self.short_step(positions, inputs_embeds)) is not None:
                return states
        return self.language_model(input_ids, positions, intermediate_tensors, inputs_embeds)

    def compute_logits(self, hidden_states: Tensor) -> Tensor | None:
        return self.language_model.compute_logits(hidden_states)

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> set[str]:
        forget_tables(self)
        self.short_step = None
        # A running model may be sent a few tensors at a time, as in reinforcement learning.
        checked = self.manifest.check(as_published(weights), complete=not self.is_loaded)
        with _offering_the_built_in_model():
            loaded = AutoWeightsLoader(self).load_weights(checked, mapper=self.hf_to_vllm_mapper)
            if self.manifest.packed and self.manifest.quantization and not self.is_loaded:
                require_loaded(self, loaded)
        return loaded

    def process_weights_after_loading(self) -> None:
        forget_tables(self)
        self.is_loaded, self.short_step = True, None

    def get_mm_mapping(self) -> MultiModelKeys:
        return MultiModelKeys.from_string_field(
            language_model="language_model", connector="encoder.projector", tower_model="encoder"
        )


@with_processor
class DeepseekOCRForCausalLM(OcrModel):
    """DeepSeek-OCR, whose encoder is SAM followed by CLIP."""


@with_processor
class DeepseekOCR2ForCausalLM(OcrModel):
    """DeepSeek-OCR-2, whose encoder is SAM followed by a Qwen2 stack with learned queries."""


@with_processor
class UnlimitedOCRForCausalLM(OcrModel):
    """Unlimited-OCR: DeepSeek-OCR with a decoder that sees the prompt and its latest output.

    Unlimited-OCR-2 has the same architecture name, and uses vLLM's sparse attention over its pages.
    """

    # vLLM reads these two only if the config has multi-part (M-RoPE) positions.
    requires_raw_input_tokens = True
    supports_mrope = True

    @property
    def _sparse(self) -> dict[str, Any]:
        return getattr(self.config, "sparse_attention_config", None) or {}

    def get_mrope_input_positions(
        self, input_tokens: list[int], mm_features: Any
    ) -> tuple[Tensor, int]:
        from vllm.model_executor.layers.dash_attention import prompt_page_positions

        return prompt_page_positions(input_tokens, self._sparse), 0

    def forward(
        self,
        input_ids: Tensor | None,
        positions: Tensor,
        intermediate_tensors: IntermediateTensors | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: object,
    ) -> Tensor | IntermediateTensors:
        if not self._sparse:
            return super().forward(input_ids, positions, intermediate_tensors, inputs_embeds)
        from vllm.model_executor.layers.dash_attention import PAGE_POSITIONS_KEY, TOKEN_ROLES_KEY

        # The attention layers look these up in the context of this one step.
        step = get_forward_context().additional_kwargs
        step[PAGE_POSITIONS_KEY] = positions
        if input_ids is not None:  # A token's role is 0 for text, 1 for an image, 2 for <PAGE>.
            is_image = input_ids == self._sparse["image_token_id"]
            is_page = input_ids == self._sparse["page_token_id"]
            step[TOKEN_ROLES_KEY] = is_image.long().masked_fill(is_page, 2)
        return super().forward(input_ids, positions[0], intermediate_tensors, inputs_embeds)

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> set[str]:
        # Only training uses the indexer.
        return super().load_weights(pair for pair in weights if ".indexer." not in pair[0])
