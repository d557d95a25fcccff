"""The CPU platform's class. Importing this sets up the process, so vLLM does so only on use."""

import os
from typing import TYPE_CHECKING, Any

import torch
from vllm.platforms.cpu import CpuPlatform

from vllm_deepseek_ocr.core.names import CPU_WORKER, EIGHT_BITS

if TYPE_CHECKING:
    from vllm.config import VllmConfig

# The GPU model runner is written in Triton, which runs on a CPU through its interpreter.
# vLLM keeps Triton without a GPU driver only if the list of visible GPUs is empty.
os.environ["TRITON_INTERPRET"] = "1"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
# Binding threads to cores reserves one for the front end, which is half of a small machine.
os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
# Process groups are unauthenticated, so they must not listen on the network.
os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
# oneDNN and torch would each keep the code for 1,024 shapes of product, which takes 0.7 GB.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
os.environ.setdefault("LRU_CACHE_CAPACITY", "128")
# In huge pages, weights stream a fifth faster, and a fresh tensor takes few page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# Stand-ins for the compiled operators that vLLM's CPU code looks up. It calls only those for top-k
# and top-p, one that binds memory to a NUMA node, and one that packs a small output head for AMX.
_operators = torch.library.Library("_C", "FRAGMENT")
_operators.define("init_cpu_memory_env(int[] nodes) -> ()")
_operators.impl("init_cpu_memory_env", lambda nodes: None, "CompositeExplicitAutograd")
_operators.define("convert_weight_packed(Tensor weight) -> Tensor")
_operators.impl("convert_weight_packed", torch.clone, "CompositeExplicitAutograd")
for _name in ("gelu_and_mul", "gelu_tanh_and_mul", "gelu_new", "gelu_fast", "gelu_quick"):
    _operators.define(f"{_name}(Tensor(a!) out, Tensor input) -> ()")


def _keep_likeliest(logits: torch.Tensor, k: torch.Tensor | None, p: torch.Tensor | None) -> None:
    from vllm_deepseek_ocr.inference.cpu.kernels.sampling import keep_likeliest

    keep_likeliest(logits, k, p)


# vLLM calls the first on x86, and the others on Arm.
for _name, _arguments, _function in (
    ("cpu_topk_topp_exact", "Tensor? k, Tensor? p", _keep_likeliest),
    ("cpu_topk_topp_sampling", "Tensor k, Tensor p", _keep_likeliest),
    ("cpu_topk_sampling", "Tensor k", lambda logits, k: _keep_likeliest(logits, k, None)),
    ("cpu_topp_sampling", "Tensor p", lambda logits, p: _keep_likeliest(logits, None, p)),
):
    _operators.define(f"{_name}(Tensor(a!) logits, {_arguments}) -> ()")
    _operators.impl(_name, _function, "CompositeExplicitAutograd")

_STEP_REQUESTS = 32
_STEP_TOKENS = 1280  # Room for one page's prompt, and the other requests' next tokens.


class TorchCpuPlatform(CpuPlatform):
    @property
    def supported_dtypes(self) -> list[torch.dtype]:
        """The types for `--dtype auto`, without bfloat16 where it would be slowly emulated."""
        features = torch.cpu.get_capabilities()
        native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
        return [torch.float32, torch.bfloat16] if native else [torch.float32]

    @classmethod
    def import_kernels(cls) -> None:
        """Do nothing, since vLLM's wheel has no compiled kernels for CPUs."""

    @classmethod
    def register_triton_kernel_overrides(cls) -> None:
        from vllm_deepseek_ocr.inference.cpu.kernels import replace_hot_kernels

        replace_hot_kernels()

    @classmethod
    def get_attn_backend_cls(
        cls, selected_backend: Any, attn_selector_config: Any, num_heads: int | None = None
    ) -> str:
        if attn_selector_config.use_mla or attn_selector_config.use_sparse:
            raise ValueError("vllm-deepseek-ocr's CPU platform has no latent or sparse attention.")
        return "vllm_deepseek_ocr.inference.cpu.attention.PagedBackend"

    @classmethod
    def apply_config_platform_defaults(cls, vllm_config: "VllmConfig") -> None:
        from vllm.config import CompilationMode, CUDAGraphMode

        compilation = vllm_config.compilation_config
        compilation.mode = CompilationMode.NONE
        compilation.cudagraph_mode = CUDAGraphMode.NONE
        compilation.cudagraph_mm_encoder = False
        compilation.custom_ops = ["none"]
        vllm_config.kernel_config.enable_jit_warmup = False  # Nothing is compiled.
        _shrink_steps(vllm_config)

    @classmethod
    def check_and_update_config(cls, vllm_config: "VllmConfig") -> None:
        _refuse_unsupported(vllm_config)
        parallel = vllm_config.parallel_config
        if parallel.worker_cls == "auto":
            parallel.worker_cls = CPU_WORKER
        executor = parallel.distributed_executor_backend
        is_async = _asks_for_async_scheduling(vllm_config)
        super().check_and_update_config(vllm_config)
        vllm_config.scheduler_config.async_scheduling = is_async
        # vLLM moves even a lone worker to its own process, but only to bind its threads.
        if os.environ.get("VLLM_CPU_OMP_THREADS_BIND") == "nobind":
            parallel.distributed_executor_backend = executor
        vllm_config.compilation_config.custom_ops = ["none"]
        _fit_drafts(vllm_config)


def _fit_drafts(vllm_config: "VllmConfig") -> None:
    """Let any model's drafts vary in length, since no graphs need a fixed one."""
    from vllm_deepseek_ocr.inference.drafts import config, lengths, widths

    widths.fit_widths(vllm_config)
    is_cut = lengths.chooses_lengths(vllm_config)
    widths.widen(vllm_config, config.LONGEST if is_cut else config.WIDEST)


def _asks_for_async_scheduling(vllm_config: "VllmConfig") -> bool:
    """Whether the user turned asynchronous scheduling on, to try on a CPU what a GPU runs.

    By this point vLLM has turned "unset" into True, except where our models' defaults came first.
    """
    from vllm.model_executor.models.config import MODELS_CONFIG_MAP

    from vllm_deepseek_ocr.inference.model.defaults import Defaults

    model = vllm_config.model_config
    is_ours = model is not None and MODELS_CONFIG_MAP.get(model.architecture) is Defaults
    return is_ours and bool(vllm_config.scheduler_config.async_scheduling)


def _shrink_steps(vllm_config: "VllmConfig") -> None:
    """Lower vLLM's default limits, which cost a gigabyte for batches that a CPU does no faster."""
    from vllm_deepseek_ocr.inference.model.limits import is_given

    model = vllm_config.model_config
    scheduler, workers = vllm_config.scheduler_config, vllm_config.parallel_config.world_size
    vllms_defaults = 128 * workers, 256 * workers  # For a server, and offline.
    if scheduler.max_num_seqs in vllms_defaults and not is_given(model, "max_num_seqs"):
        scheduler.max_num_seqs = _STEP_REQUESTS
    may_shrink = scheduler.enable_chunked_prefill and not scheduler.disable_chunked_mm_input
    may_shrink &= not is_given(model, "max_num_batched_tokens")
    if may_shrink and scheduler.max_num_scheduled_tokens is None:
        scheduler.max_num_scheduled_tokens = min(scheduler.max_num_batched_tokens, _STEP_TOKENS)


def _refuse_unsupported(vllm_config: "VllmConfig") -> None:
    if vllm_config.parallel_config.data_parallel_size > 1:
        raise ValueError(
            "vllm-deepseek-ocr's CPU platform does not support --data-parallel-size. "
            "Run independent replicas instead."
        )
    if vllm_config.speculative_config and vllm_config.parallel_config.pipeline_parallel_size > 1:
        raise ValueError(
            "vllm-deepseek-ocr's CPU platform does not support speculative decoding together "
            "with --pipeline-parallel-size."
        )
    lora, model = vllm_config.lora_config, vllm_config.model_config
    if model and model.quantization == EIGHT_BITS and model.head_dtype != model.dtype:
        raise ValueError(f"--quantization {EIGHT_BITS} rounds the head, so it takes no head_dtype.")
    layers = model and getattr(model.hf_text_config, "layer_types", None)
    if "linear_attention" in (layers or ()):
        raise ValueError(
            "vllm-deepseek-ocr's CPU platform has no linear attention, which this model needs. "
            "Run it on a GPU."
        )
    if lora is not None and model is not None and model.is_moe:
        targets = {name.rpartition(".")[2] for name in lora.target_modules or ["experts"]}
        if not targets <= {"q_proj", "k_proj", "v_proj", "qkv_proj", "o_proj"}:
            raise ValueError(
                "vllm-deepseek-ocr's CPU platform does not support LoRA on experts, only on "
                "attention. Pass --lora-target-modules qkv_proj o_proj, or merge the adapter."
            )
