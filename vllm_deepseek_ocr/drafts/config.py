"""The speculative method as vLLM's front end sees it."""

from typing import TYPE_CHECKING, Any

from torch import Tensor
from vllm.sampling_params import SamplingParams
from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext, LogitsProcessor
from vllm.v1.worker.gpu.spec_decode.speculator_config import SpeculatorConfig

from vllm_deepseek_ocr.drafts.options import DEFAULT_WIDTH, METHOD, SCHEDULER, read_draft_text
from vllm_deepseek_ocr.drafts.widths import ladder

if TYPE_CHECKING:
    from vllm.config import SpeculativeConfig, VllmConfig

_CHECK = f"{__name__}:DraftTextCheck"


class TextLayerConfig(SpeculatorConfig):
    speculator_class = "vllm_deepseek_ocr.drafts.speculator.TextLayerSpeculator"
    prefer_dense_token_history = True

    @classmethod
    def configure(cls, spec: "SpeculativeConfig") -> None:
        super().configure(spec)
        if spec.num_speculative_tokens is None:
            spec.num_speculative_tokens = DEFAULT_WIDTH
        model = spec.target_model_config
        if model.skip_tokenizer_init:
            raise ValueError(f"{METHOD} drafts need the tokenizer. Drop --skip-tokenizer-init.")
        # Unless it runs asynchronously, vLLM's scheduler sends a request's drafts into the
        # pipeline without the token that they follow, and the first stage dies.
        if spec.target_parallel_config.pipeline_parallel_size > 1:
            raise ValueError(
                f"{METHOD} drafts do not work with --pipeline-parallel-size. "
                "Use --tensor-parallel-size, or leave drafts off."
            )
        if _CHECK not in (processors := model.logits_processors or []):
            model.logits_processors = [*processors, _CHECK]


def fit_widths(vllm_config: "VllmConfig") -> None:
    """Have the width chosen step by step. Call this once `max_num_seqs` is settled."""
    spec, scheduler = vllm_config.speculative_config, vllm_config.scheduler_config
    if (
        spec is None
        or spec.custom_method != METHOD
        or spec.num_speculative_tokens_per_batch_size  # The user's own widths.
        or scheduler.scheduler_cls not in (None, SCHEDULER)
        or vllm_config.parallel_config.data_parallel_size > 1  # Its ranks must agree on a width.
    ):
        return
    scheduler.scheduler_cls = SCHEDULER
    # vLLM captures full graphs for a width up to the largest batch that this table gives it.
    # So each narrower width has one of the largest sizes. Our scheduler does not follow the table.
    *narrower, widest = ladder(spec.num_speculative_tokens)
    sizes = range(scheduler.max_num_seqs, 1, -1)
    rows = [(size, size, width) for size, width in zip(sizes, narrower, strict=False)]
    rest = (1, scheduler.max_num_seqs - len(rows), widest)
    spec.num_speculative_tokens_per_batch_size = [rest, *reversed(rows)]


class DraftTextCheck(LogitsProcessor):
    """Changes no logits. It is vLLM's one hook for checking any model's requests on arrival."""

    def __init__(self, *_: Any) -> None:
        pass

    @classmethod
    def validate_params(cls, sampling_params: SamplingParams) -> None:
        read_draft_text(sampling_params.extra_args)

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        return False

    def apply(self, logits: Tensor, ctx: LogitsContext) -> Tensor:
        return logits
