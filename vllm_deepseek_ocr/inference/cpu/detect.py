"""Deciding whether vLLM needs our CPU platform. Nothing here changes the environment."""

import logging
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from vllm import envs
from vllm.platforms import builtin_platform_plugins
from vllm.plugins import PLATFORM_PLUGINS_GROUP

logger = logging.getLogger(f"vllm.{__name__}")

NO_DRIVER = "Check that `nvidia-smi` works here; a container needs `--gpus all`."
_OUR_ENTRY_POINT = "deepseek_ocr_cpu"
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"


@cache
def is_needed() -> bool:
    """Whether no other platform, built in or from a plugin, is available.

    We have to check, because vLLM prefers any plugin to CUDA, and refuses to start with two.
    """
    if any(map(_finds_platform, _other_detectors())):
        return False
    if has_nvidia_card():
        logger.warning(
            "THIS MACHINE HAS AN NVIDIA GPU THAT vLLM CANNOT USE, so it will run on the CPU, "
            "many times slower. %s",
            NO_DRIVER,
        )
    return True


def _other_detectors() -> list[Callable[[], str | None]]:
    allowed = envs.VLLM_PLUGINS
    detectors: list[Callable[[], str | None]] = list(builtin_platform_plugins.values())
    for entry in entry_points(group=PLATFORM_PLUGINS_GROUP):
        if entry.name != _OUR_ENTRY_POINT and (allowed is None or entry.name in allowed):
            detectors.append(partial(_call_entry_point, entry))
    return detectors


def _call_entry_point(entry: EntryPoint) -> str | None:
    return entry.load()()


def _finds_platform(detector: Callable[[], str | None]) -> bool:
    try:
        return detector() is not None
    except Exception:  # vLLM reports this itself, and counts it as no platform.
        return False


def has_nvidia_card() -> bool:
    try:
        return any(
            (device / "vendor").read_text().strip() == _NVIDIA
            and (device / "class").read_text().startswith(_DISPLAY_CLASS)
            for device in _PCI_DEVICES.iterdir()
        )
    except OSError:
        return False
