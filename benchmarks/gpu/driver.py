"""An engine that is kept full of pages, as a server keeps it."""

import asyncio
import itertools
import time
import uuid
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from benchmarks.gpu.workload import load_pages, stamped
from vllm_deepseek_ocr.core.prompts import IMAGE_TOKEN, TASKS

MEASURING = {
    "enable_trace_replay": True,  # It acts in the sampler, after the model's graph has run.
    "worker_extension_cls": "benchmarks.gpu.probe.Probe",
    "cudagraph_metrics": True,
    "jit_monitor_verbose": True,
    "disable_log_stats": True,
}
# Sent with each request, since the built-in model ignores the sizes that its engine is given.
_ONE_SMALL_VIEW = {"base_size": 512, "image_size": 512, "crop_mode": False}


@dataclass(frozen=True)
class Run:
    seconds: float
    answers: list  # vLLM's CompletionOutput for each page, in order.
    clocks: dict


@asynccontextmanager
async def started(model, settings, recordings, workload):
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.usage.usage_lib import UsageContext
    from vllm.v1.engine.async_llm import AsyncLLM

    arguments = AsyncEngineArgs(model=str(model), **MEASURING, **settings)
    llm = AsyncLLM.from_engine_args(arguments, usage_context=UsageContext.LLM_CLASS)
    try:
        [module] = await llm.collective_rpc("probe_attach")
        yield Driver(llm, module, load_pages(recordings, llm.get_tokenizer()), workload)
    finally:
        llm.shutdown()


class Driver:
    def __init__(self, llm, model_module, pages, workload):
        self.llm, self.model_module, self.pages, self.workload = llm, model_module, pages, workload
        self._serials, self._prompts = itertools.count(1), []

    async def preprocess(self, picture):
        """Of a copy that no cache has seen."""
        picture = await asyncio.to_thread(stamped, picture, next(self._serials))
        prompt = {
            "prompt": f"{IMAGE_TOKEN}\n{TASKS['markdown']}",
            "multi_modal_data": {"image": [picture]},
            "mm_processor_kwargs": dict(_ONE_SMALL_VIEW) if self.workload.small else {},
        }
        [ready] = await self.llm.renderer.render_cmpl_async([prompt])
        return ready

    async def read(self, count, in_flight, *, ahead=False, shift=0, **sampling):
        """Reads `count` pages, going round the recorded ones.

        With `ahead`, they are preprocessed before the clock starts. With `shift`, each is shown
        the picture of that many pages later. `sampling` is for `_parameters`.
        """
        if ahead and not self._prompts:
            self._prompts = [await self.preprocess(page.picture) for page in self.pages]
        answers, waiting = [None] * count, iter(range(count))

        async def take_pages():
            for turn in waiting:
                prompt = await self._prompt((turn + shift) % len(self.pages), ahead)
                parameters = _parameters(self.pages[turn % len(self.pages)], **sampling)
                answers[turn] = await self._answer(prompt, parameters)

        await self.llm.collective_rpc("probe_read")  # Drops what a failed run has left.
        start = time.perf_counter()
        async with asyncio.TaskGroup() as readers:  # If one fails, the others' pages are aborted.
            for _ in range(in_flight):
                readers.create_task(take_pages())
        seconds = time.perf_counter() - start
        [clocks] = await self.llm.collective_rpc("probe_read")
        if (encoded := clocks["counts"].get("pages_encoded", 0)) < count:
            raise RuntimeError(f"A cache was hit: only {encoded} of {count} pages were encoded.")
        return Run(seconds, answers, clocks)

    async def _prompt(self, index, ahead):
        if not ahead:
            return await self.preprocess(self.pages[index].picture)
        # Under a new hash, or the engine would reuse the encoder's output.
        return self._prompts[index] | {"mm_hashes": {"image": [f"page-{next(self._serials)}"]}}

    async def _answer(self, prompt, parameters):
        trace, most = parameters.trace_decode_token_ids, parameters.max_tokens
        async for output in self.llm.generate(prompt, parameters, uuid.uuid4().hex):
            [answer] = output.outputs
        if trace and list(answer.token_ids) != trace[:most]:
            raise RuntimeError("The engine did not write the recorded output.")
        return answer


def _parameters(page, *, text=False, layout=True, forced=True, max_tokens=None, logprobs=None):
    """With `text`, the page brings its draft. With `forced`, it gets its recorded output."""
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    draft = page.draft if layout else replace(page.draft, layout="")
    return SamplingParams(
        temperature=0,
        max_tokens=max_tokens or len(page.output),
        logprobs=logprobs,
        skip_special_tokens=False,
        output_kind=RequestOutputKind.FINAL_ONLY,
        trace_decode_token_ids=page.output if forced else None,
        extra_args=draft.as_extra_args() if text else None,
    )
