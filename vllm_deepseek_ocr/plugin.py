"""The plugin's entry points. They run in every vLLM process, so they import little and late."""

from functools import cache

from vllm_deepseek_ocr.core.names import DRAFT_METHOD, EIGHT_BITS, MODELS, RENDERERS


@cache
def register() -> None:
    """Register our models, renderers, quantization method and draft method with vLLM."""
    from vllm import ModelRegistry
    from vllm.model_executor.layers.quantization import register_quantization_config
    from vllm.model_executor.models.config import MODELS_CONFIG_MAP, register_model_config
    from vllm.renderers.registry import RENDERER_REGISTRY
    from vllm.tokenizers import TokenizerRegistry
    from vllm.v1.worker.gpu.spec_decode.speculator_config import register_speculative_method

    from vllm_deepseek_ocr.core.garbage import end_engine_imports
    from vllm_deepseek_ocr.core.processes import end_with_parent_if_asked
    from vllm_deepseek_ocr.inference.cpu.eight_bits_config import EightBits
    from vllm_deepseek_ocr.inference.model.defaults import Defaults, register_saved_configs

    end_with_parent_if_asked()
    end_engine_imports()
    for architecture, model_class in MODELS.items():
        ModelRegistry.register_model(architecture, model_class)
        # Remove vLLM's hook, which `Defaults` calls, so that registering ours does not warn.
        MODELS_CONFIG_MAP.pop(architecture, None)
        register_model_config(architecture, Defaults)
    for mode, renderer in RENDERERS.items():
        TokenizerRegistry.register(mode, "vllm.tokenizers.hf", "CachedHfTokenizer")
        RENDERER_REGISTRY.register(mode, "vllm_deepseek_ocr.inference.model.renderer", renderer)
    register_saved_configs()
    register_quantization_config(EIGHT_BITS)(EightBits)
    register_speculative_method(
        DRAFT_METHOD, "vllm_deepseek_ocr.inference.drafts.config.TextLayerConfig"
    )


def routes() -> object:
    from vllm_deepseek_ocr.apps.server.routes import Routes

    return Routes()


def cpu_platform() -> str | None:
    """Return the class path of our CPU platform, or None if vLLM has another platform to use."""
    from vllm_deepseek_ocr.core.garbage import begin_engine_imports
    from vllm_deepseek_ocr.core.processes import end_with_parent_if_asked
    from vllm_deepseek_ocr.inference.cpu.detect import is_needed

    end_with_parent_if_asked()
    begin_engine_imports()  # vLLM asks for a platform early in its imports.
    return "vllm_deepseek_ocr.inference.cpu.platform.TorchCpuPlatform" if is_needed() else None
