"""A quiet version of vLLM's log for commands: the stages of the start, and unexpected warnings.

`vllm_log.json` is a logging configuration for vLLM, which loads it in each of its processes.
"""

import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from vllm_deepseek_ocr.core.logs import print_line

_CONFIG = str(Path(__file__).with_suffix(".json"))
_USERS_SETTINGS = ("VLLM_LOGGING_LEVEL", "VLLM_LOGGING_CONFIG_PATH", "VLLM_CONFIGURE_LOGGING")
_ERRORS_FILE = "DEEPSEEK_OCR_ERRORS_FILE"  # Tells the engine's processes where to log errors.
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")

# The start of each vLLM log line that begins a stage, and what we print instead.
STAGES = {
    "Loading model from scratch": "Loading the model.",
    "Loading weights took": "Compiling and warming up. On a GPU the first time takes minutes.",
}
# Fragments of the warnings that our own settings cause, which are hidden.
EXPECTED = (
    "Your device 'cpu' doesn't support",
    "Using custom speculative method 'text_layer'",
    "Using custom scheduler class vllm_deepseek_ocr.",
    "based on the speculative decoding settings",
    "Inductor compilation was disabled by user settings",
    "GDN mamba backend 'none'",  # On a CPU with bfloat16, for a model without such layers.
)


def turn_on(words: Sequence[str] = ()) -> None:
    """Use the quiet log here and in child processes, unless the user has set up vLLM's log."""
    has_flag = any(word.startswith(("--log-", "--log_", "--logging")) for word in words)
    if not has_flag and not any(name in os.environ for name in _USERS_SETTINGS):
        os.environ["VLLM_LOGGING_CONFIG_PATH"] = _CONFIG
        _quieten_torch()


def _is_on() -> bool:
    return os.environ.get("VLLM_LOGGING_CONFIG_PATH") == _CONFIG


def announce(model: str) -> None:
    """Say that an engine is starting, and whether it has to download its model first."""
    if not _is_on():
        return
    if not os.path.exists(model) and not _is_downloaded(model):
        print_line(f"Starting vLLM, and downloading {model}.")
        return
    from huggingface_hub.utils import disable_progress_bars

    print_line("Starting vLLM.")
    disable_progress_bars()  # The bars would only count files that are already downloaded.
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def _is_downloaded(model: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    try:
        return any(isinstance(try_to_load_from_cache(model, name), str) for name in _WEIGHTS)
    except ValueError:  # The name is not a valid one on the hub, which vLLM will report.
        return True


@contextmanager
def engine_errors() -> Iterator[Callable[[], str]]:
    """Yield a function that returns the first exception logged by an engine in this context.

    vLLM itself tells the process that started an engine only that it failed, and not why.
    """
    with tempfile.NamedTemporaryFile("r") as file:
        os.environ[_ERRORS_FILE] = file.name
        try:
            yield lambda: file.readline().strip()
        finally:
            del os.environ[_ERRORS_FILE]


class Filter(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        try:
            message = record.getMessage()
        except (TypeError, ValueError, KeyError):  # Raising here would break the caller.
            return record.levelno >= logging.WARNING
        if record.exc_info and record.levelno > logging.WARNING and _ERRORS_FILE in os.environ:
            with suppress(OSError), open(os.environ[_ERRORS_FILE], "a") as file:
                print(" ".join(f"{message} {record.exc_info[1]}".split()), file=file)
        for start, stage in STAGES.items():
            if message.startswith(start):
                print_line(stage)
        if record.levelno == logging.WARNING:
            return not any(part in message for part in EXPECTED)
        return record.levelno > logging.WARNING


def _quieten_torch() -> None:
    logging.getLogger("torch.utils.cpp_extension").addFilter(
        lambda record: not record.getMessage().startswith("No CUDA runtime is found")
    )
    # vLLM's search for the kernels that our CPU platform replaces touches deprecated names.
    warnings.filterwarnings("ignore", category=FutureWarning, module="vllm.triton_utils.dispatcher")


if _is_on():  # Each of vLLM's child processes imports the command's modules before torch.
    _quieten_torch()
