"""The outcome of a check, and the checks of the installation, the device and a local engine."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import requires, version
from itertools import pairwise
from typing import Any

import psutil
from packaging.requirements import Requirement

from vllm_deepseek_ocr.core.installation import CLIENT, WHOLE, installed
from vllm_deepseek_ocr.inference import kernel_checks
from vllm_deepseek_ocr.reading.rendering.tesseract import installed_languages

_SECRET_FLAG = re.compile(r"--(hf.t|api.k).*")  # vLLM also accepts abbreviated flags.
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|PASSWORD|SECRET)$")
_SHORTEST_SECRET = 6  # A shorter value is a switch, as in HF_HUB_DISABLE_IMPLICIT_TOKEN=1.
_URL_LOGIN_OR_QUERY = re.compile(r"(?<=://)[^/\s]*@|\?\S*")
_SHOWN = (WHOLE, CLIENT, "vllm", "torch", "triton", "transformers", "pypdfium2")
_GB = 2**30
WORKER_FLAG = f"--worker-extension-cls={__name__}.WorkerExtension"


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str  # For a failure, it ends with what to do.

    def without(self, secrets: Iterable[str]) -> "Check":
        """Return a copy with no secrets in it, which can go in a public bug report."""
        detail = _URL_LOGIN_OR_QUERY.sub("", self.detail)
        for secret in sorted(secrets, key=len, reverse=True):
            detail = detail.replace(secret, "***")
        return replace(self, detail=detail)


def secrets_in(api_key: str | None, flags: Sequence[str]) -> list[str]:
    """Return the secrets that an error might quote: the API key, and any in flags or variables."""
    words = [part for flag in flags for part in flag.split("=", 1)]
    given = [value for name, value in pairwise(words) if _SECRET_FLAG.fullmatch(name)]
    given += [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    secrets = [one.strip() for one in given if len(one.strip()) >= _SHORTEST_SECRET]
    return [*secrets, *filter(None, [(api_key or "").strip()])]


def versions() -> Check:
    found = ", ".join(f"{name} {version(name)}" for name in _SHOWN if installed(name))
    detail = f"{found}, Python {platform.python_version()}, {platform.platform()}."
    if not (installed(WHOLE) and installed("vllm")):  # The light client needs no vLLM.
        return Check("versions", True, detail)
    wanted = next(one for one in map(Requirement, requires(WHOLE) or ()) if one.name == "vllm")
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
    if current_platform.is_cuda():
        return _cuda_driver(detail)
    return Check("device", True, f"{detail}.")


def _cuda_driver(card: str) -> Check:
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
    # NVIDIA's compatibility package lets some old drivers work, so ask torch too.
    if cuda // 1000 >= major or torch.cuda.is_available():
        return Check("device", True, detail)
    advice = f"Install a driver for CUDA {major} or later, or vLLM's build for CUDA {offered}."
    return Check("device", False, f"{detail} {advice}")


class WorkerExtension:
    """A mixin for vLLM's workers, through which we ask how their kernel checks went."""

    def ocr_kernel_faults(self) -> dict[str, str | None]:
        return kernel_checks.FAULTS


def dtype_of(llm: Any) -> str:
    return str(llm.vllm_config.model_config.dtype).removeprefix("torch.")


def defaults(llm: Any, pages: int) -> Check:
    config = llm.vllm_config
    scheduler = config.scheduler_config
    parts = [
        dtype_of(llm),
        f"{scheduler.max_num_active_seqs or scheduler.max_num_seqs} requests",
        f"{scheduler.max_num_scheduled_tokens or scheduler.max_num_batched_tokens:,} tokens a step",
        f"a KV cache of {config.cache_config.kv_cache_size_tokens or 0:,} tokens",
        f"{pages} pages at once",
        f"drafts of up to {config.num_speculative_tokens} tokens",
        f"CUDA graphs: {config.compilation_config.cudagraph_mode.name.lower()}",
    ]
    return Check("defaults", True, f"{', '.join(parts)}.")


async def kernels(llm: Any) -> Check:
    workers: list[dict[str, str | None]] = await llm.collective_rpc("ocr_kernel_faults")
    if faults := {name: fault for one in workers for name, fault in one.items() if fault}:
        detail = " ".join(f"That for {name} is off, since {why}." for name, why in faults.items())
        advice = "Pages are still read rightly, but more slowly. Please report this, with --json."
        return Check("kernels", False, f"{detail} {advice}")
    if not (names := ", ".join(workers[0])):
        return Check("kernels", True, "None of our Triton kernels runs on this device.")
    return Check("kernels", True, f"These agree with their plain versions: {names}.")
