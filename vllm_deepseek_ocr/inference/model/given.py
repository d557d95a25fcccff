"""Which of an engine's limits the user has given.

By the time our hook for the whole configuration runs, vLLM has filled in its defaults, and 2,048
from the user looks like its own 2,048. Its earlier hook, for the model, is called while the
arguments are still as they were given, but is not passed them. So they are found among its callers.
"""

import inspect

from vllm.config import ModelConfig

_LIMITS = ("max_num_seqs", "max_num_batched_tokens", "encoder_cache_size")
_UNSET = "ocr_unset_limits"


def note_unset_limits(model_config: ModelConfig) -> None:
    from vllm.engine.arg_utils import EngineArgs  # That module may be what is loading this plugin.

    frame = inspect.currentframe()
    while frame and frame.f_code is not EngineArgs.create_model_config.__code__:
        frame = frame.f_back
    if frame:
        arguments = frame.f_locals["self"]
        setattr(
            model_config, _UNSET, [name for name in _LIMITS if getattr(arguments, name) is None]
        )


def is_unset(model_config: ModelConfig, limit: str) -> bool:
    """In doubt, as in a configuration that was made by hand, a limit counts as given."""
    return limit in getattr(model_config, _UNSET, ())


def is_given(model_config: ModelConfig | None, limit: str) -> bool:
    """Whether a limit is known to be the user's. Nothing is known for another package's model."""
    return limit not in getattr(model_config, _UNSET, _LIMITS)
