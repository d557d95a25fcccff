"""From a checkpoint's names to our modules': for weights, ignore lists and LoRA adapters."""

from vllm.logger import init_logger
from vllm.model_executor.models.utils import WeightsMapper

from vllm_deepseek_ocr.inference.encoder import native
from vllm_deepseek_ocr.inference.model.weights import DECODER, UNUSED

logger = init_logger(f"vllm.{__name__}")


class _Mapper(WeightsMapper):
    def map_name(self, key: str) -> str | None:
        """This is the one place where a model sees an adapter's names."""
        name = super().map_name(key)
        if name and name.startswith("encoder.") and ".lora_" in name:
            logger.warning_once(
                "A LoRA adapter has layers for the vision encoder, and only its layers for the "
                "decoder are used. To use all of it, merge it with PEFT's merge_and_unload()."
            )
        return name


# Each rule in turn.
MAPPER = _Mapper(
    orig_to_new_prefix={
        **native.PREFIXES,
        UNUSED: None,
        **{prefix: f"language_model.{prefix}" for prefix in DECODER},
        "model.": "encoder.",
        # Ignore lists that were written for the built-in model have its names.
        "vision_model.encoder": "vision_model.transformer",
        "vision_model": "encoder.vision_model",
        "encoder.vision_model.encoder": "encoder.vision_model.transformer",
    }
)
