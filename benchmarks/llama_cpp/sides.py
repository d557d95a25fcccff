"""Our engine and llama.cpp, each asked to go on from prompts whose keys and values it has kept."""

import ctypes
import statistics
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from benchmarks.memory import TreePeak
from testkit import engines
from testkit.data import A4, blotches

CACHED = 1152  # Tokens of each prompt that stay in the KV cache: a whole number of its blocks.
PROMPTS = torch.randint(1000, 99_000, (8, CACHED + 1), generator=torch.Generator().manual_seed(0))
_CONTEXT = 4096
_seconds = Counter()  # In the engine's worker: the time spent in each part of a step.


@dataclass(frozen=True)
class Run:
    tokens: int  # After each request's first.
    seconds: float
    shares: dict[str, float] | None = None  # Of the request's time, for each of our loops.

    @property
    def rate(self):
        return self.tokens / self.seconds


class LlamaCpp:
    def __init__(self, path, uses_flash_attention):
        import llama_cpp as llama

        self.llama, self.quiet = llama, llama.llama_log_callback(lambda *_: None)
        llama.llama_log_set(self.quiet, ctypes.c_void_p())
        llama.llama_backend_init()
        defaults = llama.llama_model_default_params()
        model = llama.llama_model_load_from_file(str(path).encode(), defaults)
        settings = llama.llama_context_default_params()
        settings.n_seq_max, settings.n_ctx = len(PROMPTS), len(PROMPTS) * _CONTEXT
        settings.n_threads = settings.n_threads_batch = torch.get_num_threads()
        settings.flash_attn_type = int(uses_flash_attention)
        self.context = llama.llama_init_from_model(model, settings)
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        self.batch = llama.llama_batch_init(PROMPTS.shape[1], 0, 1)

    def build(self):
        return f"{self.llama.__version__}: {self.llama.llama_print_system_info().decode()}"

    def prompt(self, index):
        """The seconds that it takes, and the logprobs of the first token."""
        self._forget(index, 0)
        start, tokens = time.perf_counter(), enumerate(PROMPTS[index].tolist())
        [logits] = self._decode([(index, *pair) for pair in tokens], outputs=1)
        return time.perf_counter() - start, torch.tensor(logits).log_softmax(0).numpy()

    def decode(self, batch, count, script=None):
        """It always picks the likeliest token. With a script, it is then given that one's."""
        for index in range(batch):
            self._forget(index, CACHED)
        tokens, stamps = PROMPTS[:batch, CACHED].tolist(), []
        for step in range(count):
            rows = [(index, CACHED + step, token) for index, token in enumerate(tokens)]
            tokens = self._decode(rows, outputs=batch).argmax(1).tolist()
            tokens = [script[step]] if script else tokens
            stamps.append(time.perf_counter())
        return Run(batch * (count - 1), stamps[-1] - stamps[0])

    def _forget(self, index, start):
        self.llama.llama_memory_seq_rm(self.llama.llama_get_memory(self.context), index, start, -1)

    def _decode(self, rows, outputs):
        batch = self.batch
        batch.n_tokens = len(rows)
        for row, (index, position, token) in enumerate(rows):
            batch.token[row], batch.pos[row], batch.seq_id[row][0] = token, position, index
            batch.n_seq_id[row], batch.logits[row] = 1, row >= len(rows) - outputs
        if status := self.llama.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode gave {status}.")
        logits = self.llama.llama_get_logits(self.context)
        return np.ctypeslib.as_array(logits, (outputs, self.vocabulary))


def start_clocks(model):
    """In the engine's worker, time every later call of the functions that make up a step."""
    from vllm_deepseek_ocr.inference.cpu.loops import decoder
    from vllm_deepseek_ocr.inference.decoding.guard import RepeatGuard

    def clock(name, owner, attribute):
        function = getattr(owner, attribute)

        def timed(*args, **kwargs):
            before = time.perf_counter()
            result = function(*args, **kwargs)
            _seconds[name] += time.perf_counter() - before
            return result

        setattr(owner, attribute, timed)

    clock("attention", decoder, "add_attention")
    clock("experts", decoder, "add_experts")
    clock("shared", decoder, "add_shared")
    clock("head", model.language_model, "compute_logits")
    clock("guard", RepeatGuard, "apply")


def take_seconds(model):
    """In the engine's worker, return each part's seconds since the last call."""
    seconds = dict(_seconds)
    _seconds.clear()
    return seconds


class Ours:
    def __init__(self, llm):
        self.llm = llm
        llm.apply_model(start_clocks)

    def prompt(self, index):
        """The seconds that it takes, and the logprobs of the likeliest first tokens."""
        start = time.perf_counter()
        [output] = engines.generate(self.llm, self._prompts()[index], max_tokens=1, logprobs=20)
        best = {token: one.logprob for token, one in output.outputs[0].logprobs[0].items()}
        return time.perf_counter() - start, best

    def decode(self, batch, count, extra_args=None):
        self.llm.apply_model(take_seconds)
        sampling = {"max_tokens": count, "logprobs": None, "extra_args": extra_args}
        prompts, start = self._prompts()[:batch], time.perf_counter()
        outputs = engines.generate(self.llm, prompts, ignore_eos=True, **sampling)
        whole = time.perf_counter() - start
        if min(output.num_cached_tokens for output in outputs) < CACHED:
            raise RuntimeError("The prompts fell out of the KV cache, so they were timed too.")
        spans = [output.metrics.last_token_ts - output.metrics.first_token_ts for output in outputs]
        [spent] = self.llm.apply_model(take_seconds)
        shares = {name: seconds / whole for name, seconds in spent.items()}
        return Run(batch * (count - 1), statistics.median(spans), shares)

    def warm_up(self, extra_args):
        engines.generate(self.llm, self._prompts()[0], logprobs=None, extra_args=extra_args)

    def page(self):
        engines.generate(self.llm, engines.request(blotches(*A4)), max_tokens=2)

    def dtype(self):
        return str(self.llm.model_config.dtype)

    def _prompts(self):
        return [{"prompt_token_ids": prompt} for prompt in PROMPTS.tolist()]


@contextmanager
def in_llama_cpp(*settings):
    side = LlamaCpp(*settings)
    yield lambda name, *args: getattr(side, name)(*args)


@contextmanager
def in_engine(folder, settings):
    peak = TreePeak()
    with engines.offline_engine(folder, disable_log_stats=False, **settings) as llm:
        side = Ours(llm)
        side.memory = peak.stop
        yield lambda name, *args: getattr(side, name)(*args)
