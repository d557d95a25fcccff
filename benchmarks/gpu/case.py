"""One case's process: it starts the engine and takes the measures that are still missing."""

import asyncio
import json
import sys
import time
import traceback
from importlib.metadata import version

from benchmarks.gpu.cases import CASES, engine_settings
from benchmarks.gpu.driver import started
from benchmarks.gpu.measures import MEASURES, warm_up
from benchmarks.gpu.results import FAILURE, Results
from benchmarks.gpu.workload import Workload


async def measure(name, folder, model, recordings, workload, given):
    case, results, start = CASES[name], Results(folder), time.monotonic()
    workload = case.scaled(Workload(**workload))
    settings = engine_settings(case, workload, given)
    described = {"given_settings": given, "settings": repr(settings)}
    async with started(model, settings, recordings, workload) as driver:
        if driver.model_module.startswith("vllm.") != case.built_in:
            raise RuntimeError(f"The wrong model was loaded, from {driver.model_module}.")
        await warm_up(driver)
        results.add(name, "engine", _describe(driver, time.monotonic() - start) | described)
        for missing in results.missing(name, case.measures):
            try:
                figures = await MEASURES[missing](driver)
            except Exception as error:
                if driver.llm.errored:
                    raise
                traceback.print_exc()
                figures = {FAILURE: repr(error)[:300]}  # The engine is well, so go on.
            results.add(name, missing, figures)


def _describe(driver, seconds):
    from vllm.platforms import current_platform

    config = driver.llm.vllm_config
    return {
        "device": "CPU" if current_platform.is_cpu() else current_platform.get_device_name(),
        "versions": f"vLLM {version('vllm')}, torch {version('torch')}",
        "dtype": str(config.model_config.dtype),
        "kv_cache_tokens": config.cache_config.kv_cache_size_tokens,
        "start_seconds": round(seconds),
    }


if __name__ == "__main__":
    asyncio.run(measure(**json.loads(sys.argv[1])))
