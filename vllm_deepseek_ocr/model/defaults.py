"""What is set and checked when an engine for one of our models is configured."""

from vllm.config import ModelConfig
from vllm.model_executor.models.config import VerifyAndUpdateConfig

from vllm_deepseek_ocr.imaging.geometry import family_of
from vllm_deepseek_ocr.imaging.options import Options


class Defaults(VerifyAndUpdateConfig):
    @staticmethod
    def verify_and_update_model_config(model_config: ModelConfig) -> None:
        server_options(model_config)  # Bad options stop the start before any weights load.


def server_options(model_config: ModelConfig) -> Options:
    given = model_config.get_multimodal_config().mm_processor_kwargs
    return Options(family_of(model_config.architectures)).updated(given)
