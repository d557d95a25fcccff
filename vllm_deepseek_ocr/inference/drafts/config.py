"""Configuring the draft method, and checking its requests, in vLLM's front end."""

from typing import TYPE_CHECKING, Any

from torch import Tensor
from vllm.sampling_params import SamplingParams, SamplingType
from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext, LogitsProcessor
from vllm.v1.worker.gpu.spec_decode.speculator_config import SpeculatorConfig

from vllm_deepseek_ocr.core.drafts import Draft
from vllm_deepseek_ocr.core.names import DRAFT_METHOD, NO_DRAFTS

if TYPE_CHECKING:
    from vllm.config import SpeculativeConfig

_CHECK = f"{__name__}:DraftTextCheck"
# The most draft tokens in a request's step: if each gets its own length, as on our CPU platform; if
# each step's width is chosen; and if the width is fixed. docs/performance.md has the figures.
LONGEST, WIDEST, FIXED_WIDTH = 48, 8, 4
WIDTH_IS_UNSET = "ocr_width_is_unset"  # Marks a config whose width is ours to raise.


class TextLayerConfig(SpeculatorConfig):
    speculator_class = "vllm_deepseek_ocr.inference.drafts.speculator.TextLayerSpeculator"
    prefer_dense_token_history = True

    @classmethod
    def configure(cls, spec: "SpeculativeConfig") -> None:
        super().configure(spec)
        if spec.num_speculative_tokens is None:
            spec.num_speculative_tokens = FIXED_WIDTH
            setattr(spec, WIDTH_IS_UNSET, True)
        model = spec.target_model_config
        if model.skip_tokenizer_init:
            raise ValueError(
                f"{DRAFT_METHOD} drafts need the tokenizer. Drop --skip-tokenizer-init."
            )
        # Unless it runs asynchronously, vLLM's scheduler sends a request's drafts into the
        # pipeline without the token that they follow, and the first stage dies.
        if spec.target_parallel_config.pipeline_parallel_size > 1:
            raise ValueError(
                f"{DRAFT_METHOD} drafts do not work with --pipeline-parallel-size. "
                "Use --tensor-parallel-size, or leave drafts off."
            )
        if _CHECK not in (processors := model.logits_processors or []):
            model.logits_processors = [*processors, _CHECK]


def takes_no_drafts(sampling: SamplingParams | None) -> bool:
    """Whether a request has turned drafts off, or samples with a seed.

    A seeded request's tokens depend on its drafts, and drafts vary with timing.
    """
    if sampling is None:
        return False
    is_refused = bool((sampling.extra_args or {}).get(NO_DRAFTS))
    return is_refused or sampling.sampling_type == SamplingType.RANDOM_SEED


class DraftTextCheck(LogitsProcessor):
    """Validates a draft. Only a logits processor can check any model's requests on arrival."""

    def __init__(self, *_: Any) -> None:
        pass

    @classmethod
    def validate_params(cls, sampling_params: SamplingParams) -> None:
        Draft.read(sampling_params.extra_args).blocks()

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        return False

    def apply(self, logits: Tensor, ctx: LogitsContext) -> Tensor:
        return logits
