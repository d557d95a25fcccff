"""How much goes into a step on a GPU, and which steps get CUDA graphs, by the card's memory."""

import inspect
from typing import TYPE_CHECKING

from vllm.config import ModelConfig, VllmConfig
from vllm.logger import init_logger
from vllm.platforms import current_platform
from vllm.utils.math_utils import round_up

from vllm_deepseek_ocr.core.imaging.modes import family_of
from vllm_deepseek_ocr.inference.drafts.widths import fit_widths

if TYPE_CHECKING:
    from vllm_deepseek_ocr.inference.model.memory import Memory

_LIMITS = ("max_num_seqs", "max_num_batched_tokens", "encoder_cache_size")
_UNSET = "ocr_unset_limits"
logger = init_logger(f"vllm.{__name__}")
# Each page reads its own KV cache, so a larger batch gains little and needs more graphs.
_BATCH_SIZES = (256, 192, 128, 96, 64, 48, 32, 24, 16, 12, 8, 4, 2, 1)
_PAGE_TOKENS = 1500  # The longest usual prompt. An A4 page has about 900.
_MOST_PAGES_IN_A_STEP = 4
_REQUESTS_PER_NEW_PAGE = 32  # A smaller batch has room for a new page less often.
_PAGES_IN_A_GRAPH = 2  # A step with more is long enough to hide its launches.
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
    from vllm.engine.arg_utils import EngineArgs  # That module may be what is loading this plugin.

    frame = inspect.currentframe()
    while frame and frame.f_code is not EngineArgs.create_model_config.__code__:
        frame = frame.f_back
    if frame:
        arguments = frame.f_locals["self"]
        unset = [name for name in _LIMITS if getattr(arguments, name) is None]
        setattr(model_config, _UNSET, unset)


def is_unset(model_config: ModelConfig, limit: str) -> bool:
    """In doubt, as in a configuration that was made by hand, a limit counts as given."""
    return limit in getattr(model_config, _UNSET, ())


def is_given(model_config: ModelConfig | None, limit: str) -> bool:
    """Whether a limit is known to be the user's. Nothing is known for another package's model."""
    return limit not in getattr(model_config, _UNSET, _LIMITS)


def set_gpu_defaults(config: VllmConfig) -> None:
    """Take the most requests whose pages fit beside the weights. A given number is kept."""
    # It imports the encoder, which no other platform's front end needs.
    from vllm_deepseek_ocr.inference.model.memory import Memory

    scheduler, memory = config.scheduler_config, Memory.of(config)
    if is_unset(config.model_config, "max_num_seqs"):
        fitting = (one for one in _BATCH_SIZES if _is_affordable(config, memory, one))
        scheduler.max_num_seqs = scheduler.max_num_active_seqs or next(fitting, 1)
    if is_unset(config.model_config, "max_num_batched_tokens"):
        requests = scheduler.max_num_active_seqs or scheduler.max_num_seqs
        budget = max(_token_budget(config, requests), scheduler.max_num_seqs)
        # vLLM's own is larger for offline work, which suits a card that has room to spare.
        vllms = scheduler.max_num_batched_tokens
        if vllms < budget or not memory.fits(_BATCH_SIZES[0], vllms):
            scheduler.max_num_batched_tokens = scheduler.max_num_encoder_input_tokens = budget
    message = "With %.0f GiB to use, this model takes %d requests at once and %d tokens a step."
    limits = scheduler.max_num_seqs, scheduler.max_num_batched_tokens
    logger.info_once(message, memory.usable / 2**30, *limits)
    fit_widths(config)
    if is_unset(config.model_config, "encoder_cache_size"):
        # Asynchronous scheduling fills a step before the last one has given its pages back.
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
    """Give the tokens of a step with room for a full batch's drafts and some new pages."""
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
    """On most cards vLLM stops at 512 tokens a step, which 103 pages with drafts exceed."""
    compilation, scheduler = config.compilation_config, config.scheduler_config
    if any(getattr(compilation, name) is not None for name in _GRAPH_SIZES):
        return
    vllms = current_platform.get_cudagraph_capture_defaults(config).max_prefill_tokens or 0
    decoding = scheduler.max_num_seqs * config.uniform_decode_query_len
    mixed = decoding + _PAGES_IN_A_GRAPH * _PAGE_TOKENS
    longest = scheduler.max_num_seqs * config.model_config.max_model_len
    compilation.max_prefill_cudagraph_capture_tokens = min(max(mixed, vllms), longest)
    compilation.max_decode_cudagraph_capture_requests = scheduler.max_num_seqs
