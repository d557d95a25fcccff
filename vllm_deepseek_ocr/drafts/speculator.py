"""The drafter inside vLLM's model runner."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.core.sched.output import NewRequestData
from vllm.v1.worker.gpu.input_batch import InputBatch
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator
from vllm.v1.worker.gpu.states import RequestState

from vllm_deepseek_ocr.drafts.drafter import MAX_HISTORY, Drafter
from vllm_deepseek_ocr.drafts.options import read_draft_text


class TextLayerSpeculator(BaseSpeculator):
    def __init__(
        self, vllm_config: VllmConfig, device: torch.device, req_states: RequestState
    ) -> None:
        model = vllm_config.model_config
        self._width, self._requests = vllm_config.num_speculative_tokens, req_states
        tokenizer = cached_tokenizer_from_config(model)
        self._drafter = Drafter(tokenizer, model.get_vocab_size(), req_states.max_num_reqs, device)
        self._arrivals: dict[int, NewRequestData] = {}

    def init_cudagraph_manager(self, cudagraph_mode: Any) -> None:
        """Drafting runs eagerly."""

    def capture(self) -> None:
        """Drafting runs eagerly."""

    def add_request(self, req_index: int, new_req_data: NewRequestData) -> None:
        # Its text is indexed in `propose`, while a GPU is still busy with the prompt.
        self._arrivals[req_index] = new_req_data

    @torch.inference_mode()
    def propose(
        self,
        input_batch: InputBatch,
        attn_metadata: Any,
        slot_mappings: Any,
        last_hidden_states: Tensor,
        aux_hidden_states: Any,
        num_sampled: Tensor,
        *_: Any,
        dummy_run: bool = False,
        **__: Any,
    ) -> Tensor:
        slots, requests = input_batch.idx_mapping.long(), self._requests
        if dummy_run:
            return slots.new_zeros(input_batch.num_reqs, self._width)
        while self._arrivals:
            slot, request = self._arrivals.popitem()
            text = ""
            with suppress(ValueError):  # A front end that skips our check must not kill the engine.
                text = read_draft_text(getattr(request.sampling_params, "extra_args", None))
            self._drafter.begin(slot, text, request.prompt_token_ids or ())

        here = input_batch.idx_mapping_np
        lengths = input_batch.seq_lens_cpu_upper_bound.numpy()[: len(here)]
        longest = int((lengths + 1 - requests.prompt_len.np[here]).max())
        ages = torch.arange(min(max(longest, 1), MAX_HISTORY), device=slots.device)
        positions = requests.total_len.gpu[slots, None] - 1 - ages
        history = requests.all_token_ids.gpu
        recent = history[slots[:, None], positions.clamp(0, history.shape[1] - 1)]
        recent.masked_fill_(positions < requests.prompt_len.gpu[slots][:, None], -1)
        return self._drafter.propose(slots, here, recent, num_sampled, self._width)
