"""vLLM in this process. It is imported and started only once a page needs it."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import aclosing, contextmanager
from itertools import count
from typing import TYPE_CHECKING

from vllm_deepseek_ocr.drafts.options import METHOD
from vllm_deepseek_ocr.engines.engine import Listener, PageRefusedError, Request, Tally
from vllm_deepseek_ocr.engines.orphans import ask_children_to_end_with_us
from vllm_deepseek_ocr.errors import EngineError, UsageError

if TYPE_CHECKING:
    from vllm.v1.engine.async_llm import AsyncLLM

# A waiting page holds its preprocessed views, and a CPU gains nothing from a longer queue.
_PAGES_AT_ONCE, _PAGES_AT_ONCE_ON_CPU = 128, 8
_DENSE_PAGE_TOKENS = 2500


class LocalEngine:
    def __init__(self, model: str, flags: Sequence[str]) -> None:
        self.model, self.tally, self._flags = model, Tally(), flags
        self._llm: AsyncLLM | None = None
        self._request_ids = count()

    def start(self, drafts: bool) -> int:
        if self._llm is None:
            with _interruptible():
                self._llm = _start(self.model, self._flags, drafts)
        config = self._llm.vllm_config
        if config.device_config.device_type != "cpu":
            return _PAGES_AT_ONCE
        # A page that is pushed out of the cache may have to be encoded again.
        fitting = (config.cache_config.kv_cache_size_tokens or 0) // _DENSE_PAGE_TOKENS
        return max(2, min(fitting, _PAGES_AT_ONCE_ON_CPU))

    async def read(self, request: Request, listener: Listener) -> bool:
        assert self._llm is not None
        try:
            return await self._generate(self._llm, request, listener)
        except Exception as error:
            if self._llm.errored:
                raise EngineError("vLLM's engine has died. Its log says why.") from error
            raise PageRefusedError(str(error) or repr(error.__cause__ or error)) from error

    async def _generate(self, llm: "AsyncLLM", request: Request, listener: Listener) -> bool:
        from vllm.renderers.params import ChatParams
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        chat = ChatParams(chat_template_kwargs={"add_generation_prompt": True, "tokenize": False})
        _, [prompt] = await llm.renderer.render_chat_async(
            [request.messages()],
            chat,
            prompt_extras={"mm_processor_kwargs": dict(request.options)},
        )
        sampling = SamplingParams(
            temperature=0,
            max_tokens=None,
            skip_special_tokens=False,
            extra_args=request.all_extra_args(llm.vllm_config.speculative_config is not None),
            output_kind=RequestOutputKind.DELTA,
        )
        reason, tokens = None, 0
        # Closing the stream aborts the request.
        async with aclosing(llm.generate(prompt, sampling, str(next(self._request_ids)))) as stream:
            async for output in stream:
                [part] = output.outputs
                reason, tokens = part.finish_reason, tokens + len(part.token_ids)
                if part.spec_decode_metrics:
                    self.tally.add_drafted(tokens, sum(part.spec_decode_metrics.histogram))
                if listener.add(part.text):
                    return False
        if reason in ("abort", "error"):
            raise RuntimeError(f"the request ended with {reason!r}")
        return reason == "stop"

    async def close(self) -> None:
        if self._llm is not None:
            self._llm.shutdown()


def _start(model: str, flags: Sequence[str], drafts: bool) -> "AsyncLLM":
    ask_children_to_end_with_us()
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.platforms import current_platform
    from vllm.usage.usage_lib import UsageContext
    from vllm.utils.argparse_utils import FlexibleArgumentParser
    from vllm.v1.engine.async_llm import AsyncLLM

    parser = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser(usage="... -- [vLLM flags]"))
    parser.set_defaults(disable_log_stats=True)
    try:
        arguments = parser.parse_args([*flags, f"--model={model}"])
    except SystemExit:
        raise UsageError(f"vLLM does not take these flags: {' '.join(flags)}") from None
    is_chosen = arguments.speculative_config or arguments.spec_method or arguments.spec_model
    cannot = (
        arguments.return_sampling_mask
        or arguments.pipeline_parallel_size > 1
        or current_platform.uses_standalone_cpu_model_runner()
    )
    if is_chosen or (drafts and not cannot):
        arguments.spec_method = arguments.spec_method if is_chosen else METHOD
        arguments.per_request_spec_decode_metrics = "summary"
    else:
        arguments.spec_tokens = None  # A width for drafts that are off.
    try:
        engine_args = AsyncEngineArgs.from_cli_args(arguments)
        return AsyncLLM.from_engine_args(engine_args, usage_context=UsageContext.LLM_CLASS)
    except Exception as error:
        raise EngineError(f"vLLM could not start {model}: {error}") from error


@contextmanager
def _interruptible() -> Iterator[None]:
    """asyncio would put Ctrl-C off until this blocking start is over."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
