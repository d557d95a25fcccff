"""The repeat guard: the authors' ban on repeated n-grams, applied to a whole batch at once.

A token is banned if it would complete an n-gram that already lies wholly within the last
`window_size` generated tokens, unless it is on the whitelist. The guard never waits for the device,
and keeps no history of its own, so preemption and rejected drafts cannot put it out of step. On a
GPU it runs as one Triton kernel, for which the torch version here is the reference.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.sampling_params import SamplingParams
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.worker.gpu.sample.logits_processor import (
    LogitsContext,
    LogitsProcessor,
    LogitsProcRequestState,
)

from vllm_deepseek_ocr.inference import kernel_checks

MAX_NGRAM = 256
MAX_WINDOW = 8192
MAX_WHITELIST = 256
DEFAULT_SIZES = (30, 90)  # DeepSeek's n-gram size and window for a page.
_TABLE_CELL_TAGS = ("<td>", "</td>")
# The most token comparisons made at once. Thousands of rows fit at the default settings: this only
# keeps a request with the largest settings from exhausting the device's memory.
_MAX_COMPARISONS = 2**24
_NGRAM, _WINDOW, _WHITELIST_LENGTH, _WHITELIST = range(4)  # The columns of a request's settings.


@dataclass(frozen=True)
class GuardOptions:
    ngram_size: int  # 0 when the guard is off.
    window_size: int
    whitelist: tuple[int, ...] | None  # None for the tokenizer's table cell tags.


def read_guard_options(
    extra_args: Mapping[str, Any] | None, default_sizes: tuple[int, int] = DEFAULT_SIZES
) -> GuardOptions:
    """Read the guard's options, under the authors' names. Other keys belong to other plugins."""
    given = {name: value for name, value in (extra_args or {}).items() if value is not None}
    ngram = _integer("ngram_size", given.get("ngram_size", default_sizes[0]), MAX_NGRAM)
    window = _integer("window_size", given.get("window_size", default_sizes[1]), MAX_WINDOW)
    if window < ngram:
        raise ValueError(
            f"window_size ({window}) must be at least ngram_size ({ngram}), or no repeat could be "
            "seen. Raise window_size, or set ngram_size to 0 to turn the repeat guard off."
        )
    whitelist = given.get("whitelist_token_ids")
    if whitelist is not None:
        if not isinstance(whitelist, list | tuple | set | frozenset):
            raise ValueError(f"whitelist_token_ids must be a list of token ids, not {whitelist!r}.")
        if len(whitelist) > MAX_WHITELIST:
            raise ValueError(f"whitelist_token_ids may hold at most {MAX_WHITELIST} ids.")
        whitelist = tuple(_integer("each of whitelist_token_ids", i, 2**31 - 1) for i in whitelist)
    return GuardOptions(ngram, window, whitelist)


def _integer(name: str, value: object, most: int) -> int:
    if type(value) is not int or not 0 <= value <= most:
        raise ValueError(f"{name} must be an integer from 0 to {most}, not {value!r}.")
    return value


class RepeatGuard(LogitsProcessor):
    default_sizes = DEFAULT_SIZES

    def __init__(self, vllm_config: VllmConfig, req_states: LogitsProcRequestState) -> None:
        # The front end loads this class too, and must not import the worker's code.
        from vllm.v1.worker.gpu.buffer_utils import UvaBackedTensor

        vocab = cached_tokenizer_from_config(vllm_config.model_config).get_vocab()
        self.default_whitelist = tuple(vocab[tag] for tag in _TABLE_CELL_TAGS if tag in vocab)
        self.requests = req_states
        self.uses_kernel = req_states.device.type == "cuda" and kernel_checks.passes(
            "the repeat guard", lambda: kernel_agrees(req_states.device)
        )
        shape = (req_states.max_num_reqs, _WHITELIST + MAX_WHITELIST)
        self.settings = UvaBackedTensor(shape, torch.int32)

    @classmethod
    def validate_params(cls, sampling_params: SamplingParams) -> None:
        read_guard_options(sampling_params.extra_args, cls.default_sizes)

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        options = read_guard_options(sampling_params.extra_args, self.default_sizes)
        whitelist = self.default_whitelist if options.whitelist is None else options.whitelist
        window = options.window_size if options.ngram_size else 0
        values = (options.ngram_size, window, len(whitelist), *whitelist)
        self.settings.np[req_idx] = -1
        self.settings.np[req_idx, : len(values)] = values
        return options.ngram_size > 0

    def apply_staged_writes(self) -> None:
        self.settings.copy_to_uva()

    def apply(self, logits: Tensor, ctx: LogitsContext) -> Tensor:
        ngram, window, listed = self.settings.np[ctx.idx_mapping_np, :_WHITELIST].max(0).tolist()
        if ngram <= 0:
            return logits
        if self.uses_kernel:
            from vllm_deepseek_ocr.inference.decoding.guard_kernel import ban_repeats

            ban_repeats(logits, ctx, self.requests, self.settings.gpu, window)
        else:
            _ban_in_torch(logits, ctx, self.requests, self.settings.gpu, (ngram, window, listed))
        return logits


class UnlimitedRepeatGuard(RepeatGuard):
    default_sizes = (35, 128)  # The sizes that Unlimited-OCR's authors use for one page.


def kernel_agrees(device: torch.device) -> bool:
    """Whether the kernel bans the same tokens as the torch version, in a test step with drafts."""
    from vllm_deepseek_ocr.inference.decoding.guard_kernel import BLOCK, ban_repeats

    def ints(values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=device)

    length, ngram, window, vocabulary = 3 * BLOCK, 3, 2 * BLOCK, 2000
    periods = (7, BLOCK + 9)  # Two requests' tokens cycle. The first whitelists token 2.
    history = ints([[place % period for place in range(length)] for period in periods])
    slots, drafts = ints([0] * 8 + [1] * 2), ints([*range(8), 0, 1])
    positions = (length - 8 + drafts).long()
    ctx: Any = SimpleNamespace(
        expanded_idx_mapping=slots,
        expanded_local_pos=drafts,
        input_ids=history[slots, positions],
        pos=positions,
    )
    requests: Any = SimpleNamespace(
        all_token_ids=SimpleNamespace(gpu=history), prompt_len=SimpleNamespace(gpu=ints([5, 5]))
    )
    settings = ints([[ngram, window, 1, 2], [ngram, window, 0, -1]])
    plain = torch.zeros(len(slots), vocabulary, dtype=torch.float32, device=device)
    # As a grammar.
    plain[0, torch.arange(vocabulary) != history[0, length - 7].item()] = -torch.inf
    ban_repeats(fused := plain.clone(), ctx, requests, settings, window)
    _ban_in_torch(plain, ctx, requests, settings, (ngram, window, 1))
    return torch.equal(fused, plain)


def _ban_in_torch(
    logits: Tensor,
    ctx: LogitsContext,
    requests: LogitsProcRequestState,
    settings: Tensor,
    largest: tuple[int, int, int],
) -> None:
    """Ban repeats in place. `largest` is the batch's largest n-gram, window and whitelist size."""
    ngram, window, listed = largest
    settings = settings[ctx.expanded_idx_mapping, : _WHITELIST + listed]
    recent = _recent_tokens(ctx, requests, settings[:, _WINDOW], window + ngram)
    step = max(1, _MAX_COMPARISONS // (window * max(ngram, listed)))
    for part in zip(logits.split(step), recent.split(step), settings.split(step), strict=True):
        _ban_repeats(*part, ngram)


def _recent_tokens(
    ctx: LogitsContext, requests: LogitsProcRequestState, windows: Tensor, count: int
) -> Tensor:
    """Return each row's latest generated tokens, newest first, with -1 beyond its window."""
    slots = ctx.expanded_idx_mapping[:, None]
    ages = torch.arange(count, device=slots.device)
    positions = ctx.pos[:, None] - ages
    committed = requests.all_token_ids.gpu[slots, positions.clamp(min=0)]
    # This step's draft tokens are not in the history yet: they are the inputs of earlier rows.
    rows = torch.arange(len(slots), device=slots.device)[:, None]
    drafted = ctx.input_ids[(rows - ages).clamp(min=0)]
    tokens = torch.where(ages <= ctx.expanded_local_pos[:, None], drafted, committed)
    counted = (positions >= requests.prompt_len.gpu[slots]) & (ages < windows[:, None])
    return tokens.masked_fill_(~counted, -1)


def _ban_repeats(logits: Tensor, recent: Tensor, settings: Tensor, longest: int) -> None:
    # Take every n-gram, newest token first. That token is banned if the rest equal the output's
    # end.
    ngrams = recent.unfold(1, longest, 1)
    last, rest = ngrams[:, :, 0], ngrams[:, :, 1:]
    end = recent[:, None, : longest - 1]
    beyond = torch.arange(1, longest, device=recent.device) >= settings[:, _NGRAM, None, None]
    repeats = (((rest == end) & (end >= 0)) | beyond).all(-1) & (last >= 0)
    repeats &= (last[:, :, None] != settings[:, None, _WHITELIST:]).all(-1)

    tokens = last.clamp(min=0).long()
    before = logits.gather(1, tokens)
    logits.scatter_reduce_(1, tokens, before.masked_fill(repeats, -torch.inf), "amin")
    # Undo the bans if a grammar or allowed_token_ids has left no other token to sample.
    stuck = logits.amax(1, keepdim=True).isneginf()
    logits.scatter_reduce_(1, tokens, before.masked_fill(~stuck, -torch.inf), "amax")
