"""How much goes into a step on a GPU, and which steps get CUDA graphs."""

from vllm.config import VllmConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.logger import init_logger
from vllm.platforms import current_platform
from vllm.utils.math_utils import round_up

from vllm_deepseek_ocr.drafts.defaults import fit_widths

logger = init_logger(f"vllm.{__name__}")

# Each page reads its own KV cache, so a larger batch gains little and needs more graphs.
_REQUESTS = 256
_PAGE_TOKENS = 1500  # The longest usual prompt. An A4 page has about 900.
_PAGES_IN_A_STEP = 4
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


def set_gpu_defaults(config: VllmConfig) -> None:
    """vLLM has already filled in its own defaults, so a value equal to one counts as unset."""
    budgets, requests = EngineArgs.get_batch_defaults(config.parallel_config.world_size)
    scheduler = config.scheduler_config
    is_cache_unset = scheduler.encoder_cache_size == scheduler.max_num_batched_tokens
    if scheduler.max_num_seqs in requests.values() and scheduler.max_num_active_seqs is None:
        _limit_requests(config)
    fit_widths(config)
    if scheduler.max_num_batched_tokens in budgets.values():
        _make_room_for_pages(config)
    if is_cache_unset:
        # Asynchronous scheduling fills a step before the last one has given its pages back.
        scheduler.encoder_cache_size = 2 * scheduler.max_num_batched_tokens
    _cover_with_graphs(config)


def _limit_requests(config: VllmConfig) -> None:
    scheduler = config.scheduler_config
    if scheduler.max_num_seqs > _REQUESTS:
        _log_change("--max-num-seqs", scheduler.max_num_seqs, _REQUESTS)
        scheduler.max_num_seqs = _REQUESTS


def _make_room_for_pages(config: VllmConfig) -> None:
    scheduler = config.scheduler_config
    wanted = round_up(_decode_tokens(config) + _PAGES_IN_A_STEP * _PAGE_TOKENS, _BUDGET_MULTIPLE)
    budget = min(wanted, scheduler.max_num_seqs * config.model_config.max_model_len)
    if budget > scheduler.max_num_batched_tokens:
        _log_change("--max-num-batched-tokens", scheduler.max_num_batched_tokens, budget)
        scheduler.max_num_batched_tokens = scheduler.max_num_encoder_input_tokens = budget


def _cover_with_graphs(config: VllmConfig) -> None:
    """On most cards vLLM stops at 512 tokens a step, which 103 pages with drafts exceed."""
    compilation, scheduler = config.compilation_config, config.scheduler_config
    if any(getattr(compilation, name) is not None for name in _GRAPH_SIZES):
        return
    theirs = current_platform.get_cudagraph_capture_defaults(config).max_prefill_tokens or 0
    mixed = _decode_tokens(config) + _PAGES_IN_A_GRAPH * _PAGE_TOKENS
    longest = scheduler.max_num_seqs * config.model_config.max_model_len
    compilation.max_prefill_cudagraph_capture_tokens = min(max(mixed, theirs), longest)
    compilation.max_decode_cudagraph_capture_requests = scheduler.max_num_seqs


def _decode_tokens(config: VllmConfig) -> int:
    return config.scheduler_config.max_num_seqs * config.uniform_decode_query_len


def _log_change(flag: str, old: int, new: int) -> None:
    logger.info_once(
        "Using %s %d for this model. %d is vLLM's default, so it counts as unset: "
        "any other value is kept.",
        flag,
        new,
        old,
    )
