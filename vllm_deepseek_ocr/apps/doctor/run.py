"""Runs all the checks in order, skipping those that depend on one that has failed."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import replace

from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.apps.batch.setup import open_pipeline
from vllm_deepseek_ocr.apps.doctor import checks
from vllm_deepseek_ocr.apps.doctor.checks import Check
from vllm_deepseek_ocr.apps.doctor.sample import reading_checks
from vllm_deepseek_ocr.core import vllm_log
from vllm_deepseek_ocr.core.errors import EngineError, UsageError, first_of
from vllm_deepseek_ocr.reading.engines.engine import PageRefusedError
from vllm_deepseek_ocr.reading.engines.local import LocalEngine
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

logger = logging.getLogger(__name__)

_OWN_ADVICE = (
    "Check the model's name and files, vLLM's flags, and that the device's memory is free. "
    "With -v, vLLM's log says more."
)
_SERVER_ADVICE = "Check that the server is up and serves an OCR model, and look at its log."


async def all_checks(settings: Settings) -> AsyncIterator[Check]:
    with vllm_log.engine_errors() as logged:
        try:
            async with aclosing(_checks(settings)) as results:
                async for check in results:
                    yield check
        except Exception as failure:  # Any failure becomes a failed check in the report.
            error = first_of(failure)
            logger.debug("A check could not be finished.", exc_info=error)
            is_known = isinstance(error, EngineError | UsageError | PageRefusedError | WorkerError)
            cause = logged() or (str(error) if is_known else repr(error))
            advice = _OWN_ADVICE if settings.server is None else _SERVER_ADVICE
            yield Check("engine", False, f"{cause.rstrip('.')}. {advice}")


async def _checks(settings: Settings) -> AsyncGenerator[Check]:
    yield checks.versions()
    yield checks.tesseract()
    if settings.server is None:
        yield (device := checks.device())
        if not device.ok:
            return
        settings = replace(settings, vllm_flags=[*settings.vllm_flags, checks.WORKER_FLAG])
    async with open_pipeline(settings, worker_count=1) as config:
        own, is_exact = config.engine, False
        concurrency = own.start(config.wants_drafts)
        yield Check("model", True, f"{own.model}, read as {config.family.name}.")
        if isinstance(own, LocalEngine):
            is_exact = checks.dtype_of(own.llm) == "float32"
            yield checks.defaults(own.llm, concurrency)
            yield await checks.kernels(own.llm)
        async for check in reading_checks(config, concurrency, is_exact):
            yield check
