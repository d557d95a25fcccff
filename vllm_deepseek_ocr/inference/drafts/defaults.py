"""What an engine's configuration needs for each step's draft width to be chosen as it runs."""

from vllm.config import VllmConfig
from vllm.platforms import current_platform

from vllm_deepseek_ocr.core.names import METHOD, SCHEDULER
from vllm_deepseek_ocr.inference.drafts.widths import ladder


def fit_widths(config: VllmConfig) -> None:
    """Call this once `max_num_seqs` is settled, and before the graphs' sizes are."""
    spec, scheduler = config.speculative_config, config.scheduler_config
    if (
        spec is None
        or spec.custom_method != METHOD
        or spec.num_speculative_tokens_per_batch_size  # The user's own widths, or already ours.
        or scheduler.scheduler_cls not in (None, SCHEDULER)
        or config.parallel_config.data_parallel_size > 1  # Its ranks must agree on a width.
    ):
        return
    scheduler.scheduler_cls = SCHEDULER
    if current_platform.is_cpu():
        return
    # vLLM captures graphs for a width up to the largest batch that this table gives that width.
    # So each narrower width gets a batch size of its own, just beyond those that are admitted.
    # Our scheduler does not follow the table.
    *narrower, widest = ladder(config.num_speculative_tokens)
    most = scheduler.max_num_seqs
    scheduler.max_num_active_seqs = scheduler.max_num_active_seqs or most
    scheduler.max_num_seqs += len(narrower)
    beyond = [(size, size, width) for size, width in enumerate(narrower, start=most + 1)]
    spec.num_speculative_tokens_per_batch_size = [(1, most, widest), *beyond]
