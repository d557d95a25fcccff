"""The checks that need no engine: versions, the device and Tesseract."""

import os
import platform
from importlib.metadata import distributions, requires, version

import psutil
from packaging.requirements import Requirement

from vllm_deepseek_ocr.apps.doctor.checks import Check
from vllm_deepseek_ocr.reading.rendering.tesseract import installed_languages

_US = "vllm-deepseek-ocr"
_SHOWN = (_US, "vllm", "torch", "triton", "transformers", "pypdfium2")
_GB = 2**30


def versions() -> Check:
    found = ", ".join(f"{name} {version(name)}" for name in _SHOWN if any(distributions(name=name)))
    detail = f"{found}, Python {platform.python_version()}, {platform.platform()}."
    wanted = next(one for one in map(Requirement, requires(_US) or ()) if one.name == "vllm")
    if wanted.specifier.contains(version("vllm"), prereleases=True):
        return Check("versions", True, detail)
    return Check("versions", False, f"{detail} Run: pip install '{wanted}'")


def tesseract() -> Check:
    if (languages := installed_languages()) is None:
        advice = "Scans are checked more closely with it: apt install tesseract-ocr"
        return Check("tesseract", True, f"It is not installed. {advice}")
    return Check("tesseract", True, f"Its languages: {', '.join(languages) or 'none'}.")


def device() -> Check:
    from vllm.platforms import current_platform

    from vllm_deepseek_ocr.inference.cpu.detect import NO_DRIVER, has_nvidia_card

    if current_platform.is_cpu():
        cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / _GB
        detail = f"No GPU: {cores} CPU cores ({platform.machine()}) and {memory:.0f} GiB of memory."
        if has_nvidia_card():
            return Check("device", False, f"{detail} vLLM cannot use the NVIDIA GPU. {NO_DRIVER}")
        return Check("device", True, detail)
    memory = current_platform.get_device_total_memory() / _GB
    detail = f"{current_platform.get_device_name()} with {memory:.0f} GiB"
    if capability := current_platform.get_device_capability():
        detail += f", compute capability {capability.as_version_str()}"
    return (
        _with_driver(detail) if current_platform.is_cuda() else Check("device", True, f"{detail}.")
    )


def _with_driver(card: str) -> Check:
    import torch
    from vllm.utils.import_utils import import_pynvml

    nvml = import_pynvml()
    try:
        nvml.nvmlInit()
    except nvml.NVMLError:  # A Jetson has no such library.
        return Check("device", True, f"{card}.")
    try:
        driver, cuda = nvml.nvmlSystemGetDriverVersion(), nvml.nvmlSystemGetCudaDriverVersion()
    finally:
        nvml.nvmlShutdown()
    offered, needed = f"{cuda // 1000}.{cuda % 1000 // 10}", str(torch.version.cuda)
    detail = f"{card}. Driver {driver} offers CUDA {offered}, and vLLM is built for {needed}."
    major = int(needed.partition(".")[0])
    # NVIDIA's compatibility package lets some old drivers work, so torch has the last word.
    if cuda // 1000 >= major or torch.cuda.is_available():
        return Check("device", True, detail)
    advice = f"Install a driver for CUDA {major} or later, or vLLM's build for CUDA {offered}."
    return Check("device", False, f"{detail} {advice}")
