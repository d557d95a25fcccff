"""vLLM in this process. It is imported and started only once a page needs it."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from vllm_deepseek_ocr.core import vllm_log
from vllm_deepseek_ocr.core.errors import EngineError, UsageError
from vllm_deepseek_ocr.core.garbage import collecting_seldom
from vllm_deepseek_ocr.core.processes import children_ending_with_us, interruptible
from vllm_deepseek_ocr.reading.engines.engine import Answer, Engine, EngineStats, Listener, Request

if TYPE_CHECKING:
    from vllm.v1.engine.async_llm import AsyncLLM


class LocalEngine:
    def __init__(self, model: str, flags: Sequence[str]) -> None:
        self.model, self.stats, self._flags = model, EngineStats(), flags
        self.checkpoint = ""
        self.llm: AsyncLLM | None = None
        self._running: Engine | None = None

    def start(self, drafts: bool) -> int:
        vllm_log.announce(self.model)
        with interruptible(), children_ending_with_us(), collecting_seldom():
            self.llm = _start(self.model, self._flags, drafts)
        from vllm_deepseek_ocr.reading.engines.vllm_engine import VllmEngine

        self._running = VllmEngine(self.llm, self.model, self.stats)
        return self._running.start(drafts)

    async def read(self, request: Request, listener: Listener) -> Answer:
        assert self._running is not None
        return await self._running.read(request, listener)

    async def close(self) -> None:
        if self.llm is not None:
            self.llm.shutdown()


def _start(model: str, flags: Sequence[str], drafts: bool) -> "AsyncLLM":
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.usage.usage_lib import UsageContext
    from vllm.utils.argparse_utils import FlexibleArgumentParser
    from vllm.v1.engine.async_llm import AsyncLLM

    from vllm_deepseek_ocr.reading.engines.vllm_engine import choose_drafts

    parser = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser(usage="... -- [vLLM flags]"))
    parser.set_defaults(disable_log_stats=True, use_tqdm_on_load=sys.stderr.isatty())
    try:
        arguments = parser.parse_args([*flags, f"--model={model}"])
    except SystemExit:
        names = " ".join(flag.partition("=")[0] for flag in flags if flag.startswith("-"))
        raise UsageError(f"vLLM does not take one of these flags, or its value: {names}") from None
    if choose_drafts(arguments, drafts):
        arguments.per_request_spec_decode_metrics = "summary"
    try:
        engine_args = AsyncEngineArgs.from_cli_args(arguments)
        return AsyncLLM.from_engine_args(engine_args, usage_context=UsageContext.LLM_CLASS)
    except Exception as error:
        raise EngineError(f"vLLM could not start {model}: {error}") from error
