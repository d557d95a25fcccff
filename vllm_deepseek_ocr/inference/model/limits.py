"""An engine's limits on requests and tokens per step: which the user gave, and GPU defaults."""

import inspect
from typing import TYPE_CHECKING

from vllm.config import ModelConfig, VllmConfig
from vllm.logger import init_logger
from vllm.platforms import current_platform
from vllm.utils.math_utils import round_up

from vllm_deepseek_ocr.core.imaging.modes import family_of
from vllm_deepseek_ocr.inference.drafts.widths import fit_widths, widen

if TYPE_CHECKING:
    from vllm_deepseek_ocr.inference.model.memory import Memory

logger = init_logger(f"vllm.{__name__}")

_LIMITS = ("max_num_seqs", "max_num_batched_tokens", "encoder_cache_size")
_UNSET = "ocr_unset_limits"
# The batch sizes to try. Each page reads its own KV cache, so a larger batch would gain little and
# need more CUDA graphs.
_BATCH_SIZES = (256, 192, 128, 96, 64, 48, 32, 24, 16, 12, 8, 4, 2, 1)
_PAGE_TOKENS = 1500  # The longest usual prompt. An A4 page has about 900.
_MOST_PAGES_IN_A_STEP = 8  # Their tokens hold a full batch's group of A4 pages, or nearly.
_REQUESTS_PER_NEW_PAGE = 32  # A smaller batch has room for a new page less often.
_PAGES_IN_A_GRAPH = 2  # A step with more new pages is long enough to need no CUDA graph.
_BUDGET_MULTIPLE = 2048
_GRAPH_SIZES = (
    "cudagraph_capture_sizes",
    "max_cudagraph_capture_size",
    "prefill_cudagraph_capture_token_sizes",
    "max_prefill_cudagraph_capture_tokens",
    "decode_cudagraph_capture_request_sizes",
    "max_decode_cudagraph_capture_requests",
)


def note_unset_limits(model_config: ModelConfig) -> None:
    """Record on the model's config which limits the user left unset.

    Our hook for the whole configuration runs after vLLM has filled in its defaults, when a user's
    2,048 looks like vLLM's own. The earlier hook for the model, which calls this, is not passed the
    user's arguments, so they are found by walking up the call stack.
    """
    from vllm.engine.arg_utils import EngineArgs  # Late, since it may be loading this plugin.

    frame = inspect.currentframe()
    while frame and frame.f_code is not EngineArgs.create_model_config.__code__:
        frame = frame.f_back
    if frame:
        arguments = frame.f_locals["self"]
        unset = [name for name in _LIMITS if getattr(arguments, name) is None]
        setattr(model_config, _UNSET, unset)


def is_unset(model_config: ModelConfig, limit: str) -> bool:
    """Whether the user is known to have left a limit unset. A hand-made config has no record."""
    return limit in getattr(model_config, _UNSET, ())


def is_given(model_config: ModelConfig | None, limit: str) -> bool:
    """Whether the user is known to have given a limit. Other packages' models have no record."""
    return limit not in getattr(model_config, _UNSET, _LIMITS)


def set_gpu_defaults(config: VllmConfig) -> None:
    """Set each unset limit for the largest batch whose pages fit in memory with the weights."""
    # Imported late, since it imports the encoder, which only a GPU's front end needs.
    from vllm_deepseek_ocr.inference.model.memory import Memory

    widen(config)
    scheduler, memory = config.scheduler_config, Memory.of(config)
    if is_unset(config.model_config, "max_num_seqs"):
        fitting = (one for one in _BATCH_SIZES if _is_affordable(config, memory, one))
        scheduler.max_num_seqs = scheduler.max_num_active_seqs or next(fitting, 1)
    if is_unset(config.model_config, "max_num_batched_tokens"):
        requests = scheduler.max_num_active_seqs or scheduler.max_num_seqs
        budget = max(_token_budget(config, requests), scheduler.max_num_seqs)
        # vLLM's default is larger for offline work. It is kept if the card has room to spare.
        vllms = scheduler.max_num_batched_tokens
        if vllms < budget or not memory.fits(_BATCH_SIZES[0], vllms):
            scheduler.max_num_batched_tokens = scheduler.max_num_encoder_input_tokens = budget
    message = "With %.0f GiB to use, this model takes %d requests at once and %d tokens a step."
    limits = scheduler.max_num_seqs, scheduler.max_num_batched_tokens
    logger.info_once(message, memory.usable / 2**30, *limits)
    fit_widths(config)
    if is_unset(config.model_config, "encoder_cache_size"):
        # Asynchronous scheduling fills a step before the last one has freed its embeddings.
        scheduler.encoder_cache_size = 2 * scheduler.max_num_batched_tokens
    _cover_with_graphs(config)


def _is_affordable(config: VllmConfig, memory: "Memory", requests: int) -> bool:
    is_ours_to_set = is_unset(config.model_config, "max_num_batched_tokens")
    given = config.scheduler_config.max_num_batched_tokens
    budget = _token_budget(config, requests) if is_ours_to_set else given
    cache = config.cache_config.kv_cache_memory_bytes
    fits_cache = cache is None or requests * memory.page <= cache
    fits_step = requests * config.uniform_decode_query_len < budget
    return fits_cache and fits_step and memory.fits(requests, budget)


def _token_budget(config: VllmConfig, requests: int) -> int:
    """Return a step's token budget, with room for a full batch's drafts and some new pages."""
    pages = min(max(1, requests // _REQUESTS_PER_NEW_PAGE), _MOST_PAGES_IN_A_STEP)
    tokens = requests * config.uniform_decode_query_len + pages * _PAGE_TOKENS
    model, scheduler = config.model_config, config.scheduler_config
    budget = min(round_up(tokens, _BUDGET_MULTIPLE), requests * model.max_model_len)
    if not scheduler.enable_chunked_prefill:
        budget = max(budget, model.max_model_len)
    if scheduler.disable_chunked_mm_input:
        budget = max(budget, family_of(vars(model.hf_config)).max_tokens)
    return max(budget, scheduler.max_num_scheduled_tokens or 0)


def _cover_with_graphs(config: VllmConfig) -> None:
    """Capture CUDA graphs for full batches. vLLM's usual 512 tokens cover only 102 with drafts."""
    compilation, scheduler = config.compilation_config, config.scheduler_config
    if any(getattr(compilation, name) is not None for name in _GRAPH_SIZES):
        return
    vllms = current_platform.get_cudagraph_capture_defaults(config).max_prefill_tokens or 0
    decoding = scheduler.max_num_seqs * config.uniform_decode_query_len
    mixed = decoding + _PAGES_IN_A_GRAPH * _PAGE_TOKENS
    longest = scheduler.max_num_seqs * config.model_config.max_model_len
    compilation.max_prefill_cudagraph_capture_tokens = min(max(mixed, vllms), longest)
    compilation.max_decode_cudagraph_capture_requests = scheduler.max_num_seqs
