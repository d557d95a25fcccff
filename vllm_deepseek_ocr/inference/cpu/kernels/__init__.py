"""NumPy and torch replacements for the Triton kernels that vLLM's model runner calls most.

In Triton's interpreter they would take over 300 ms a step. Rarely used kernels stay interpreted. A
replacement does the work of a whole launch, and writes its results into its arguments.
"""

from collections.abc import Callable
from functools import cache

from vllm.triton_utils.dispatcher import register_kernels
from vllm.utils.import_utils import resolve_obj_by_qualname

from vllm_deepseek_ocr.inference.cpu.kernels import batch, rejection, sampling, vllm_0_35
from vllm_deepseek_ocr.inference.cpu.kernels.launch import Replacement

_RUNNER = "vllm.v1.worker.gpu"
_REJECTION = f"{_RUNNER}.spec_decode.rejection_sampler"

REPLACEMENTS: dict[str, Callable[..., None]] = {
    f"{_RUNNER}.input_batch._prepare_prefill_inputs_kernel": batch.gather_prefill,
    f"{_RUNNER}.input_batch._prepare_pos_seq_lens_kernel": batch.number_positions,
    f"{_RUNNER}.input_batch._combine_sampled_and_draft_tokens_kernel": batch.gather_decode,
    f"{_RUNNER}.input_batch._get_num_sampled_and_rejected_kernel": batch.count_sampled,
    f"{_RUNNER}.input_batch._post_update_kernel": batch.record_sampled,
    f"{_RUNNER}.input_batch._post_update_num_computed_tokens_kernel": batch.record_computed,
    f"{_RUNNER}.buffer_utils._apply_write_kernel": batch.write_rows,
    f"{_RUNNER}.block_table._gather_block_tables_kernel": batch.gather_tables,
    f"{_RUNNER}.block_table._compute_slot_mappings_kernel": batch.map_slots,
    f"{_RUNNER}.sample.penalties._penalties_kernel": sampling.penalise,
    f"{_RUNNER}.sample.gumbel._temperature_kernel": sampling.apply_temperature,
    f"{_RUNNER}.sample.min_p._min_p_kernel": sampling.apply_min_p,
    f"{_RUNNER}.sample.gumbel._gumbel_sample_kernel": sampling.sample,
    f"{_RUNNER}.sample.gumbel._gumbel_combine_kernel": sampling.pick_best_block,
    f"{_RUNNER}.sample.logprob._topk_log_softmax_kernel": sampling.score_tokens,
    f"{_RUNNER}.sample.logprob._ranks_kernel": sampling.rank_tokens,
    f"{_RUNNER}.input_batch._expand_idx_mapping_kernel": rejection.number_rows,
    f"{_REJECTION}._gather_draft_sampled_kernel": rejection.gather_drafts,
    f"{_REJECTION}._flatten_sampled_kernel": rejection.flatten_sampled,
    f"{_REJECTION}_utils._compute_local_logits_stats_kernel": rejection.summarise,
    f"{_REJECTION}_utils._rejection_kernel": rejection.accept,
    f"{_REJECTION}_utils._resample_kernel": rejection.resample,
    f"{_REJECTION}_utils._insert_resampled_kernel": rejection.append_resampled,
}
if vllm_0_35.IS_INSTALLED:
    REPLACEMENTS |= vllm_0_35.REPLACEMENTS


@cache
def replace_hot_kernels() -> None:
    register_kernels(
        {
            name: Replacement(resolve_obj_by_qualname(name), function)
            for name, function in REPLACEMENTS.items()
        }
    )
