"""The config for `--quantization cpu_int8`, kept apart because every process imports it."""

from typing import Any

import torch
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig
from vllm.platforms import current_platform

from vllm_deepseek_ocr.core.names import EIGHT_BITS


class EightBits(QuantizationConfig):
    def __init__(self) -> None:
        super().__init__()
        if not type(current_platform).__module__.startswith(f"{__package__}."):
            raise ValueError(
                f"--quantization {EIGHT_BITS} is only for vllm-deepseek-ocr's CPU platform. "
                "On a GPU, try --quantization fp8."
            )

    def get_name(self) -> Any:
        return EIGHT_BITS

    def get_supported_act_dtypes(self) -> list[torch.dtype]:
        return [torch.float32, torch.bfloat16]

    @classmethod
    def get_min_capability(cls) -> int:
        return 0

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "EightBits":
        return cls()

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> Any:
        from vllm_deepseek_ocr.inference.cpu.eight_bits import method_for

        return method_for(layer, prefix)
