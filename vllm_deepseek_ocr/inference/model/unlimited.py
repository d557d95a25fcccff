"""Unlimited-OCR: DeepSeek-OCR's encoder before a decoder that sees only its latest output.

Unlimited-OCR-2 has the same architecture's name, and vLLM's sparse attention over its pages.
"""

from collections.abc import Iterable
from typing import Any

from torch import Tensor
from vllm.forward_context import get_forward_context
from vllm.sequence import IntermediateTensors

from vllm_deepseek_ocr.inference.model.classes import OcrModel, with_processor


@with_processor
class UnlimitedOCRForCausalLM(OcrModel):
    # vLLM uses these two only for a config with positions of several parts.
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
            is_image, is_page = (
                input_ids == self._sparse[f"{k}_token_id"] for k in ("image", "page")
            )
            step[TOKEN_ROLES_KEY] = is_image.long().masked_fill(is_page, 2)
        return super().forward(input_ids, positions[0], intermediate_tensors, inputs_embeds)

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> set[str]:
        # Only training uses the indexer.
        return super().load_weights(pair for pair in weights if ".indexer." not in pair[0])
