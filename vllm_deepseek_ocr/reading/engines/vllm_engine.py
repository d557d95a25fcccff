"""Reading through a running vLLM engine: `convert`'s own, or that of `serve`."""

import asyncio
import uuid
from argparse import Namespace
from contextlib import aclosing
from dataclasses import dataclass, field, replace

from vllm.engine.protocol import EngineClient
from vllm.exceptions import MaxQueuedTokensError, QueueOverflowError
from vllm.outputs import CompletionOutput
from vllm.platforms import current_platform
from vllm.renderers.params import ChatParams
from vllm.sampling_params import RequestOutputKind, SamplingParams
from vllm.v1.worker.gpu.spec_decode.speculator_config import registered_speculative_methods

from vllm_deepseek_ocr.core.errors import EngineError
from vllm_deepseek_ocr.core.imaging.modes import DENSE_PAGE_TOKENS
from vllm_deepseek_ocr.core.names import DRAFT_METHOD, DRAFT_SCHEDULER
from vllm_deepseek_ocr.reading.engines.engine import (
    Answer,
    EngineStats,
    Listener,
    PageRefusedError,
    Request,
    ScoredText,
)

# A waiting page holds its preprocessed views, and a CPU gains nothing from a longer queue.
_MOST_PAGES_ON_CPU = 8
# The pages beyond a full batch, as a share of it. They cover those being rendered or checked, and
# the rest are the backlog without which the engine forms no groups.
_BACKLOG = 1 / 8
# A chunk of an answer costs the event loop the same time, however few tokens it has.
_TOKENS_A_CHUNK = 32
_QUEUE_PAUSE = 0.5  # Seconds to wait when the queue is full.


class _EndedError(Exception):
    """vLLM ended a request. An earlier one for the same picture may have left its cache stale."""


@dataclass
class VllmEngine:
    client: EngineClient
    model: str
    stats: EngineStats = field(default_factory=EngineStats)
    checkpoint: str = ""
    chat_template: str | None = None
    has_many_clients: bool = False  # Then a refusal may be the fault of one client's options.

    def start(self, drafts: bool) -> int:
        config = self.client.vllm_config
        # A page that is pushed out of the cache may have to be encoded again.
        fitting = (config.cache_config.kv_cache_size_tokens or 0) // DENSE_PAGE_TOKENS
        if config.device_config.device_type == "cpu":
            return max(2, min(fitting, _MOST_PAGES_ON_CPU))
        places = config.scheduler_config.max_num_active_seqs or config.scheduler_config.max_num_seqs
        return with_backlog(places) if fitting >= places else min(max(2, fitting), places)

    async def close(self) -> None:
        """Do nothing, since whoever started the engine stops it."""

    async def read(self, request: Request, listener: Listener) -> Answer:
        try:
            return await self._read(request, listener)
        except PageRefusedError:
            blank = replace(request, options={}) if self.has_many_clients else request
            try:
                await self._read(blank.for_a_blank(), None)
            except PageRefusedError as error:
                raise EngineError(f"The engine reads no page, not even a blank: {error}") from error
            raise

    async def _read(self, request: Request, listener: Listener | None) -> Answer:
        """Wait out a full queue, and retry once. Without a listener, stop at the first words."""
        may_retry = True
        while True:
            try:
                return await self._generate(request, listener)
            except (QueueOverflowError, MaxQueuedTokensError):  # The operator set these limits.
                await asyncio.sleep(_QUEUE_PAUSE)
            except Exception as error:
                if self.client.errored:
                    raise EngineError("vLLM's engine has died. Its log says why.") from error
                if not (may_retry and isinstance(error, _EndedError)):
                    raise PageRefusedError(str(error) or repr(error.__cause__ or error)) from error
                may_retry = False
            if listener:
                listener.restart()

    async def _generate(self, request: Request, listener: Listener | None) -> Answer:
        chat = ChatParams(
            chat_template=self.chat_template,
            chat_template_kwargs={"add_generation_prompt": True, "tokenize": False}
            | dict(request.template_options),
        )
        renderer = self.client.renderer
        _, [prompt] = await renderer.render_chat_async(
            [await asyncio.to_thread(request.messages)],
            chat,
            # A chat's text has its start token. For a multimodal model, vLLM would add another.
            replace(renderer.default_chat_tok_params, add_special_tokens=False),
            prompt_extras={"mm_processor_kwargs": dict(request.options)},
        )
        answer, reason, prompt_tokens, tokens = ScoredText(), None, 0, 0
        outputs = self.client.generate(prompt, self._sampling(request), f"ocr-{uuid.uuid4().hex}")
        async with aclosing(outputs):  # Closing the stream aborts the request.
            async for output in outputs:
                [part] = output.outputs
                prompt_tokens = prompt_tokens or len(output.prompt_token_ids or ())
                reason, tokens = part.finish_reason, tokens + len(part.token_ids)
                answer.add(part.text, _pieces(part) if part.logprobs else ())
                if part.spec_decode_metrics:
                    self.stats.add_drafted(tokens, part.spec_decode_metrics.to_dict())
                if listener is None or listener.add(part.text):
                    return Answer(answer, False, prompt_tokens, tokens)
        if reason in ("abort", "error"):
            raise _EndedError(f"the request ended with {reason!r}")
        return Answer(answer, reason == "stop", prompt_tokens, tokens)

    def _sampling(self, request: Request) -> SamplingParams:
        config = self.client.vllm_config
        return SamplingParams(
            temperature=0,
            max_tokens=config.model_config.override_generation_config.get("max_new_tokens"),
            stop_token_ids=list(request.end_tokens),
            skip_special_tokens=False,
            logprobs=0 if request.logprobs else None,
            extra_args=request.all_extra_args(config.speculative_config is not None),
            output_kind=RequestOutputKind.DELTA,
            stream_interval=_TOKENS_A_CHUNK,
        )


def with_backlog(places: int) -> int:
    """Return how many pages to have under way for a batch of this size."""
    return places + int(places * _BACKLOG)


def _pieces(part: CompletionOutput) -> list[tuple[str, float]]:
    steps = zip(part.token_ids, part.logprobs or (), strict=True)
    chosen = (step[token] for token, step in steps if step)
    return [(one.decoded_token or "", one.logprob) for one in chosen]


def choose_drafts(arguments: Namespace, wanted: bool) -> bool:
    """Add our drafts to vLLM's arguments, unless the user chose some. Say if there will be any."""
    if arguments.speculative_config or arguments.spec_model:
        return True
    if not arguments.spec_method:
        cannot = (
            DRAFT_METHOD not in registered_speculative_methods()  # VLLM_PLUGINS leaves us out.
            or arguments.return_sampling_mask
            or arguments.pipeline_parallel_size > 1
            or current_platform.uses_standalone_cpu_model_runner()
        )
        if cannot or not wanted:
            arguments.spec_tokens = None  # A draft width means nothing without drafts.
            return False
        arguments.spec_method = DRAFT_METHOD
    # `fit_widths` chooses this scheduler too, but vLLM calls that only for our own models.
    if arguments.spec_method == DRAFT_METHOD and arguments.data_parallel_size == 1:
        arguments.scheduler_cls = arguments.scheduler_cls or DRAFT_SCHEDULER
    return True
