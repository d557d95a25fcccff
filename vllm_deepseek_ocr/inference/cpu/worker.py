"""vLLM's CPU worker, with defaults for threads and the KV cache that suit a shared machine."""

# vLLM's CPU worker has to be imported before the rest of its workers' code.
from vllm.v1.worker.cpu_worker import CPUWorker  # isort: skip

import ctypes
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import torch
from vllm.logger import init_logger
from vllm.utils.cpu_resource_utils import get_memory_node_info
from vllm.utils.torch_utils import available_cpu_count, set_random_seed
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.outputs import DraftTokenIds
from vllm.v1.worker.cpu.model_runner import CPUModelRunner
from vllm.v1.worker.gpu_worker import init_worker_distributed_environment

from vllm_deepseek_ocr.inference.cpu import short_step
from vllm_deepseek_ocr.inference.cpu.adapted_layers import adapting_layers
from vllm_deepseek_ocr.inference.cpu.loops import biased
from vllm_deepseek_ocr.inference.cpu.loops.jit import use_threads
from vllm_deepseek_ocr.inference.drafts.lengths import DraftLengths
from vllm_deepseek_ocr.inference.drafts.speculator import TextLayerSpeculator

logger = init_logger(f"vllm.{__name__}")

# The KV cache takes the smaller of these two limits. The first is more pages than a CPU can keep
# busy, and the second keeps DeepSeek-OCR's engine near 10 GB.
_KV_CACHE_TOKENS = 32768
_KV_CACHE_BYTES = {4: 1_300_000_000, 2: 800_000_000}  # Keyed by the bytes in one value.
_PROMPT_TOKENS = 512  # A step with more than this is reading prompts.


class Worker(CPUWorker):
    def init_device(self) -> None:
        self.device = torch.device("cpu")
        self.threads = torch.get_num_threads()
        if "OMP_NUM_THREADS" not in os.environ:
            cores = min(self.threads, available_cpu_count())
            self.threads = max(1, cores // self.parallel_config.local_world_size)
        init_worker_distributed_environment(
            self.vllm_config, self.rank, self.distributed_init_method, self.local_rank, "gloo"
        )
        if self.parallel_config.world_size == 1:
            _idle_network_threads()
        set_random_seed(self.model_config.seed)
        self.model_runner = CPUModelRunner(self.vllm_config, self.device)

    def load_model(self, *args: Any, **kwargs: Any) -> None:
        with adapting_layers(self.vllm_config):
            super().load_model(*args, **kwargs)
        use_threads(self.threads)  # vLLM has just cut the threads to one, as suits a GPU.
        model: Any = self.get_model()
        is_ours = type(model).__module__.startswith("vllm_deepseek_ocr.")
        self.has_short_steps = is_ours and short_step.supports_model(self.vllm_config, model)
        if is_ours and hasattr(model.encoder, "layers"):
            model.encoder.layers.biased_attention = biased.attend
        if self.rank == 0:
            logger.info(
                "No accelerator found: running on vllm-deepseek-ocr's CPU platform "
                "(%s, %d threads a worker).",
                self.model_config.dtype,
                self.threads,
            )
        _release_freed_memory()

    def execute_model(self, scheduler_output: SchedulerOutput) -> Any:
        model: Any = self.get_model()
        if self.has_short_steps and model.short_step is None:
            model.short_step = short_step.ShortStep(model.language_model.model)
        if lengths := self._draft_lengths:
            lengths.start_step(scheduler_output)
        output = super().execute_model(scheduler_output)
        is_long = scheduler_output.total_num_scheduled_tokens > _PROMPT_TOKENS
        if is_long or scheduler_output.scheduled_encoder_inputs:
            _release_freed_memory()
        return output

    def take_draft_token_ids(self) -> DraftTokenIds | None:
        drafts, runner = super().take_draft_token_ids(), cast(CPUModelRunner, self.model_runner)
        if drafts and (lengths := self._draft_lengths):
            return lengths.cut(drafts, runner.req_states.req_id_to_index)
        return drafts

    @property
    def _draft_lengths(self) -> DraftLengths | None:
        speculator = cast(CPUModelRunner, self.model_runner).speculator
        return speculator.lengths if isinstance(speculator, TextLayerSpeculator) else None

    def determine_available_memory(self) -> int:
        """Return the KV cache's size in bytes. vLLM's default would take nearly all memory."""
        cache = self.cache_config
        if cache.kv_cache_memory_bytes is not None or cache.gpu_memory_utilization is not None:
            return super().determine_available_memory()
        model, parallel = self.model_config, self.parallel_config
        heads = model.get_num_layers(parallel) * model.get_num_kv_heads(parallel)
        value_bytes = cast(torch.dtype, model.dtype).itemsize
        token_bytes = 2 * heads * model.get_head_size() * value_bytes
        share = _KV_CACHE_BYTES[value_bytes] // parallel.local_world_size
        tokens = min(_KV_CACHE_TOKENS, share // token_bytes)
        tokens = max(tokens, model.max_model_len + 2 * cache.block_size)
        free = get_memory_node_info().available_memory // parallel.local_world_size
        return min(tokens * token_bytes, free // 2)


def _release_freed_memory() -> None:
    """Return freed memory to the system. glibc would keep the gaps that large tensors leave."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _idle_network_threads() -> None:
    """Give gloo's network threads idle priority, since a lone worker sends nothing.

    Each wakes 100 times a second, and all the cores would then wait for the one that it interrupts.
    """
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):
            if (thread / "comm").read_text().startswith("gloo_tcp"):
                os.sched_setscheduler(int(thread.name), os.SCHED_IDLE, os.sched_param(0))
