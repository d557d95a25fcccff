"""The defaults and checks that apply when vLLM configures an engine for one of our models."""

from typing import Any

from transformers import AutoConfig, PreTrainedConfig
from vllm.config import ModelConfig, MultiModalConfig, VllmConfig
from vllm.config.model import DEFAULT_RENDERER_NUM_WORKERS
from vllm.logger import init_logger
from vllm.model_executor.models.config import UnlimitedOCRForCausalLMConfig, VerifyAndUpdateConfig
from vllm.platforms import current_platform
from vllm.transformers_utils.configs.deepseek_vl2 import DeepseekVLV2Config

from vllm_deepseek_ocr.core.imaging.modes import (
    UNLIMITED,
    UNLIMITED2,
    FamilyGeometry,
    Options,
    family_of,
)
from vllm_deepseek_ocr.core.names import (
    GUARD,
    PAGED_TOKENIZER_MODE,
    TOKENIZER_MODE,
    UNLIMITED_GUARD,
)
from vllm_deepseek_ocr.inference.drafts.widths import fit_widths
from vllm_deepseek_ocr.inference.model import transformers_names
from vllm_deepseek_ocr.inference.model.limits import note_unset_limits, set_gpu_defaults
from vllm_deepseek_ocr.inference.model.quantization import unpack_on_a_cpu

logger = init_logger(f"vllm.{__name__}")

# The default sampling. Box and table tags are special tokens, so those must be kept.
SAMPLING: dict[str, Any] = {"temperature": 0.0, "skip_special_tokens": False}
# The cache of cut views holds about 100 pages. Pages seldom come twice, and two processes have one.
_VIEW_CACHE_GB = 1
_CPU_VIEW_CACHE_GB = 0.05  # On a CPU, it competes with the weights for memory.


# The model types in a config saved from the authors' own code, as after merging an adapter.
class _SavedOcr(DeepseekVLV2Config):
    model_type = "DeepseekOCR"
    __init__ = DeepseekVLV2Config.__init__


class _SavedOcr2(DeepseekVLV2Config):
    model_type = "DeepseekOCR2"
    __init__ = DeepseekVLV2Config.__init__


def register_saved_configs() -> None:
    for config in (_SavedOcr, _SavedOcr2):
        AutoConfig.register(config.model_type, config, exist_ok=True)


def _adapt_decoder_config(text: PreTrainedConfig) -> None:
    """Add the fields that vLLM's decoder needs to the config of transformers' DeepSeek-OCR-2."""
    kinds = list(text.mlp_layer_types)
    dense = kinds.count("dense")
    if "dense" in kinds[dense:] or text.attention_bias or text.mlp_bias:
        raise ValueError("vLLM's DeepSeek decoder has its dense layers first, and no biases.")
    text.architectures = ["DeepseekV2ForCausalLM"]
    text.first_k_dense_replace, text.norm_topk_prob = dense, False
    text.n_group, text.topk_group = text.n_group or 1, text.topk_group or 1


class Defaults(VerifyAndUpdateConfig):
    @staticmethod
    def verify_and_update_model_config(model_config: ModelConfig) -> None:
        family = server_options(model_config).family  # Bad options stop the start at once.
        if family in (UNLIMITED, UNLIMITED2):
            UnlimitedOCRForCausalLMConfig.verify_and_update_model_config(model_config)
        if transformers_names.ARCHITECTURE in model_config.architectures:
            _adapt_decoder_config(model_config.hf_text_config)
        unpack_on_a_cpu(model_config)
        note_unset_limits(model_config)
        if model_config.tokenizer_mode == "auto":
            is_paged = family is UNLIMITED2
            model_config.tokenizer_mode = PAGED_TOKENIZER_MODE if is_paged else TOKENIZER_MODE
        on_cpu = current_platform.is_cpu()
        if on_cpu and model_config.renderer_num_workers == DEFAULT_RENDERER_NUM_WORKERS:
            model_config.renderer_num_workers = 1  # Each worker has its own copy of the tokenizer.
        multimodal = model_config.get_multimodal_config()
        if multimodal.mm_processor_cache_gb == MultiModalConfig().mm_processor_cache_gb:
            multimodal.mm_processor_cache_gb = _CPU_VIEW_CACHE_GB if on_cpu else _VIEW_CACHE_GB
        _default_sampling(model_config)
        _attach_guard(model_config, UNLIMITED_GUARD if family in (UNLIMITED, UNLIMITED2) else GUARD)

    @staticmethod
    def verify_and_update_config(vllm_config: VllmConfig) -> None:
        # Imported late, since it imports vLLM's scheduler, and every vLLM process imports us.
        from vllm_deepseek_ocr.inference.groups import admit_in_groups

        config = vllm_config.model_config.hf_text_config
        devices = vllm_config.parallel_config.tensor_parallel_size
        if config.num_attention_heads % devices or config.intermediate_size % devices:
            raise ValueError(
                f"This model's decoder, with {config.num_attention_heads} attention heads, cannot "
                f"be split over {devices} devices. Use --tensor-parallel-size 1 or 2. For more "
                "pages a second, run independent replicas, one for each GPU, behind a load "
                "balancer."
            )
        family = server_options(vllm_config.model_config).family
        if family in (UNLIMITED, UNLIMITED2):
            _configure_attention(vllm_config, family)
        if family is UNLIMITED2:  # vLLM has chosen this model's graphs, and it takes no drafts.
            return
        if current_platform.is_cuda_alike():
            set_gpu_defaults(vllm_config)
        else:
            fit_widths(vllm_config)
        admit_in_groups(vllm_config)
        if current_platform.is_cpu() and vllm_config.scheduler_config.async_scheduling is None:
            # There is no GPU to overlap with.
            vllm_config.scheduler_config.async_scheduling = False


def server_options(model_config: ModelConfig) -> Options:
    given = dict(model_config.get_multimodal_config().mm_processor_kwargs or {})
    given.pop("device", None)  # vLLM puts --mm-processor-device here. Pillow needs none.
    return Options(family_of(vars(model_config.hf_config))).updated(given)


def _configure_attention(vllm_config: VllmConfig, family: FamilyGeometry) -> None:
    """Set up Unlimited-OCR's attention. On a GPU, vLLM's own hook picks a backend for its mask."""
    if not current_platform.is_cpu():
        return UnlimitedOCRForCausalLMConfig.verify_and_update_config(vllm_config)
    if family is UNLIMITED2:
        raise ValueError(
            "Unlimited-OCR-2 needs a GPU: vLLM has its sparse attention for no other device."
        )
    # Output tokens are cached under a different attention mask, so no prompt may reuse them.
    vllm_config.cache_config.enable_prefix_caching = False


def _default_sampling(model_config: ModelConfig) -> None:
    """Set the sampling defaults that neither a generation config nor the user has set."""
    # Offline, vLLM would otherwise stop after 16 tokens.
    defaults = SAMPLING | {"max_new_tokens": model_config.max_model_len}
    if model_config.generation_config == "vllm":
        theirs = {"temperature"}
    else:
        theirs = set(model_config.try_get_generation_config())
    ours = {name: value for name, value in defaults.items() if name not in theirs}
    model_config.override_generation_config = ours | model_config.override_generation_config


def _attach_guard(model_config: ModelConfig, guard: str) -> None:
    processors = model_config.logits_processors or []
    if model_config.runner_type != "generate" or GUARD in processors or guard in processors:
        return
    if model_config.return_sampling_mask or current_platform.uses_standalone_cpu_model_runner():
        logger.warning_once("The repeat guard is off: vLLM takes no logits processors here.")
        return
    model_config.logits_processors = [*processors, guard]
