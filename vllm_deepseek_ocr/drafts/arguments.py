"""Turning drafts on among the vLLM flags that a user gave one of our commands."""

from argparse import Namespace

from vllm.platforms import current_platform
from vllm.v1.worker.gpu.spec_decode.speculator_config import registered_speculative_methods

from vllm_deepseek_ocr.drafts.options import METHOD, SCHEDULER


def choose_drafts(arguments: Namespace, wanted: bool) -> bool:
    """A method that the user chose is kept. Says whether there will be any drafts."""
    if arguments.speculative_config or arguments.spec_model:
        return True
    if arguments.spec_method:
        _choose_scheduler(arguments)
        return True
    cannot = (
        METHOD not in registered_speculative_methods()  # VLLM_PLUGINS leaves us out.
        or arguments.return_sampling_mask
        or arguments.pipeline_parallel_size > 1
        or current_platform.uses_standalone_cpu_model_runner()
    )
    if cannot or not wanted:
        arguments.spec_tokens = None  # A width for drafts that are off.
        return False
    arguments.spec_method = METHOD
    _choose_scheduler(arguments)
    return True


def _choose_scheduler(arguments: Namespace) -> None:
    """For any model. `fit_widths` does this too, but only our models can have it called."""
    if arguments.spec_method == METHOD and arguments.data_parallel_size == 1:
        arguments.scheduler_cls = arguments.scheduler_cls or SCHEDULER
