"""What an engine of our own has chosen, and how its kernels did."""

from typing import Any

from vllm_deepseek_ocr.apps.doctor.checks import Check
from vllm_deepseek_ocr.inference import kernel_checks

WORKER_FLAG = f"--worker-extension-cls={__name__}.WorkerExtension"


class WorkerExtension:
    """vLLM adds these methods to its workers, which is where the kernels are checked."""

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
