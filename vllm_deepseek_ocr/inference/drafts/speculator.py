"""Running the drafter inside vLLM's model runner."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.distributed import get_tp_group
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.utils.platform_utils import is_pin_memory_available
from vllm.v1.core.sched.output import NewRequestData
from vllm.v1.worker.gpu.input_batch import InputBatch
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator
from vllm.v1.worker.gpu.states import RequestState

from vllm_deepseek_ocr.core.drafts import NO_DRAFT, Draft
from vllm_deepseek_ocr.inference import kernel_checks
from vllm_deepseek_ocr.inference.drafts.config import takes_no_drafts
from vllm_deepseek_ocr.inference.drafts.drafter import Drafter, Outputs
from vllm_deepseek_ocr.inference.drafts.index import Index
from vllm_deepseek_ocr.inference.drafts.lengths import DraftLengths, chooses_lengths

_INDEXING_THREADS = 4  # Most of their work is the tokenizer's, which does not hold the GIL.


class TextLayerSpeculator(BaseSpeculator):
    def __init__(
        self, vllm_config: VllmConfig, device: torch.device, req_states: RequestState
    ) -> None:
        model = vllm_config.model_config
        self._width, self._requests = vllm_config.num_speculative_tokens, req_states
        tokenizer = cached_tokenizer_from_config(model)
        self._drafter = Drafter(tokenizer, model.get_vocab_size(), req_states.max_num_reqs, device)
        is_on_gpu = device.type == "cuda"
        self._drafter.pins_memory = is_on_gpu and is_pin_memory_available()
        self.is_fused = is_on_gpu and kernel_checks.passes(
            "drafts", lambda: self._agrees(tokenizer)
        )
        self._is_tensor_parallel = vllm_config.parallel_config.tensor_parallel_size > 1
        self._pool = ThreadPoolExecutor(_INDEXING_THREADS, "draft-index")
        self._indexing: dict[int, Future[Index]] = {}
        self.lengths: DraftLengths | None = None
        if chooses_lengths(vllm_config):
            kinds = self._drafter.indexer.vocabulary.kinds
            self.lengths = DraftLengths(kinds, req_states.max_num_reqs, self._width)

    def _agrees(self, tokenizer: Any) -> bool:
        from vllm_deepseek_ocr.inference.drafts import drafter_kernels

        return drafter_kernels.agrees(self._drafter, tokenizer, self._width)

    def init_cudagraph_manager(self, cudagraph_mode: Any) -> None:
        """Do nothing, since drafting uses no CUDA graphs."""

    def capture(self) -> None:
        """Do nothing, since drafting uses no CUDA graphs."""

    @torch.inference_mode()
    def add_request(self, req_index: int, new_req_data: NewRequestData) -> None:
        """Start indexing the request's text in a thread. Until then it drafts from its output."""
        if unwanted := self._indexing.pop(req_index, None):
            unwanted.cancel()
        self._drafter.clear(req_index)
        takes_drafts = not takes_no_drafts(new_req_data.sampling_params)
        if self.lengths:
            self.lengths.add_request(req_index, takes_drafts)
        if not takes_drafts:
            return
        draft, prompt = NO_DRAFT, new_req_data.prompt_token_ids or ()
        with suppress(ValueError):  # A front end that skips our check must not kill the engine.
            draft = Draft.read(getattr(new_req_data.sampling_params, "extra_args", None))
        if draft and (not self._is_tensor_parallel or get_tp_group().is_first_rank):
            self._indexing[req_index] = self._pool.submit(
                self._drafter.indexer.index, draft, prompt
            )

    def shutdown(self) -> None:
        self._pool.shutdown(cancel_futures=True)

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
        slots = input_batch.idx_mapping
        if dummy_run:
            return slots.new_zeros(input_batch.num_reqs, self._width, dtype=torch.int64)
        for slot in [slot for slot, job in self._indexing.items() if job.done()]:
            with suppress(ValueError):  # As above: the layout is first parsed while indexing.
                self._drafter.install(slot, self._indexing.pop(slot).result())
        drafts = self._draft(input_batch, num_sampled)
        # Only the first worker indexes texts, since workers would finish at different steps.
        return get_tp_group().broadcast(drafts) if self._is_tensor_parallel else drafts

    def _draft(self, batch: InputBatch, new: Tensor) -> Tensor:
        requests, slots, slots_on_host = self._requests, batch.idx_mapping, batch.idx_mapping_np
        outputs = Outputs(
            requests.all_token_ids.gpu, requests.prompt_len.gpu, requests.total_len.gpu
        )
        if self.is_fused:
            from vllm_deepseek_ocr.inference.drafts import drafter_kernels

            return drafter_kernels.propose(self._drafter, outputs, slots, new, self._width)
        lengths = batch.seq_lens_cpu_upper_bound.numpy()[: len(slots_on_host)]
        longest = int((lengths + 1 - requests.prompt_len.np[slots_on_host]).max())
        recent = outputs.recent(slots.long(), longest)
        proposal = self._drafter.propose(slots.long(), slots_on_host, recent, new, self._width)
        if self.lengths:
            self.lengths.add_drafts(slots_on_host, recent, new, proposal)
        return proposal.tokens
