"""Full-size DeepSeek-OCR-2 decoding at batches 1 and 8, against `generate` in transformers.

Random tokens stand for an A4 page. Both sides keep that prompt's keys and values between runs,
and only the steps after the first token are timed. The peer's rate is from its median step, which
leaves out a cold start. The two together need 24 GB of memory.
"""

import json
import math
import os
import statistics
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import torch

from benchmarks import clocks, floor
from benchmarks.memory import TreePeak
from benchmarks.report import argument_parser, report
from benchmarks.sides import alternate, apart, ratio, seeded_checkpoint, spread
from testkit import engines
from testkit.checkpoints import tensor_shapes
from testkit.data import A4, blotches

CACHED = 1152  # A whole number of cache blocks.
PROMPTS = torch.randint(1000, 99_000, (8, CACHED + 1), generator=torch.Generator().manual_seed(0))
TRIAL_TOKENS = 8


@dataclass(frozen=True)
class Run:
    rate: float
    tokens: list[list[int]]
    shares: dict[str, float] = field(default_factory=dict)  # Of a step's time.


@contextmanager
def in_transformers(folder):
    from transformers import DynamicCache

    from testkit.reference import native_model

    model = native_model(folder, torch.bfloat16)
    del model.model.vision_tower

    def cast(dtype):
        for parameter in model.parameters():  # Nothing is lost: they were stored in bfloat16.
            parameter.data = parameter.data.to(dtype)

    cast(torch.float32)
    saved = [Path(folder, f"cache_{index}.pt") for index in range(len(PROMPTS))]
    for prompt, path in zip(PROMPTS, saved, strict=True):  # On disk, since memory is short.
        with torch.no_grad():
            layers = model(prompt[None, :-1], logits_to_keep=1).past_key_values.layers
        torch.save([torch.stack([layer.keys, layer.values]) for layer in layers], path)

    def run(batch, count, dtype):
        cast(dtype)
        cache, stamps = DynamicCache(), []
        loaded = (torch.load(path, mmap=True) for path in saved[:batch])
        for index, parts in enumerate(zip(*loaded, strict=True)):
            cache.update(*torch.cat(parts, dim=1).to(dtype), index)
        output = model.generate(
            PROMPTS[:batch],
            past_key_values=cache,
            attention_mask=torch.ones_like(PROMPTS[:batch]),
            do_sample=False,
            max_new_tokens=count,
            logits_processor=[lambda _, scores: stamps.append(time.perf_counter()) or scores],
        )
        step = statistics.median(after - before for before, after in pairwise(stamps))
        return Run(batch / step, output[:, -count:].tolist())

    yield run


def start_clocks(model):
    from vllm_deepseek_ocr.inference.cpu.loops import decoder
    from vllm_deepseek_ocr.inference.decoding.guard import RepeatGuard

    clocks.start("attention", decoder, "add_attention")
    clocks.start("experts", decoder, "add_experts")
    clocks.start("shared", decoder, "add_shared")
    clocks.start("head", model.language_model, "compute_logits")
    clocks.start("guard", RepeatGuard, "apply")


@contextmanager
def in_engine(folder):
    """Called with no arguments, the side gives its memory."""
    peak = TreePeak()
    with engines.offline_engine(folder, disable_log_stats=False) as llm:
        llm.apply_model(start_clocks)

        def run(batch, count):
            prompts = [{"prompt_token_ids": prompt} for prompt in PROMPTS[:batch].tolist()]
            outputs = engines.generate(llm, prompts, max_tokens=count, logprobs=None)
            spans = [o.metrics.last_token_ts - o.metrics.first_token_ts for o in outputs]
            if count > TRIAL_TOKENS and min(o.num_cached_tokens for o in outputs) < CACHED:
                raise RuntimeError("The prompts fell out of the KV cache, so they were timed too.")
            [spent] = llm.apply_model(clocks.take)
            step = statistics.median(spans) / (count - 1)
            shares = {name: total / count / step for name, total in spent.items()}
            return Run(batch / step, list(map(engines.tokens, outputs)), shares)

        # The peak covers loading, a page through the encoder, and eight prompts at once.
        engines.generate(llm, engines.request(blotches(*A4)))
        run(8, TRIAL_TOKENS)
        memory = peak.stop()
        yield lambda *args: run(*args) if args else memory


def gigabytes_a_step(folder):
    """What one request's step must read: its weights in bfloat16, and its float32 cache."""
    config = json.loads(Path(folder, "config.json").read_text())
    share = config["num_experts_per_tok"] / config["n_routed_experts"]
    weights = sum(
        math.prod(shape) * (share if ".experts." in name else 1)
        for name, shape in tensor_shapes(config).items()
        if name.startswith(("model.layers.", "lm_head."))
    )
    cache = 2 * config["num_hidden_layers"] * config["hidden_size"] * PROMPTS.shape[1]
    return (2 * weights + 4 * cache) / 1e9


def try_out(theirs):
    """The peer's short runs, by batch and type. That leaves it in bfloat16, and small."""
    trials = {1: {}, 8: {}}
    for dtype, batch in product((torch.float32, torch.bfloat16), trials):
        trials[batch][dtype] = theirs(batch, TRIAL_TOKENS, dtype)
    return trials


def compare(ours, theirs, batch, trials, args):
    if ours(batch, TRIAL_TOKENS).tokens != trials[torch.float32].tokens:
        raise SystemExit(f"At batch {batch}, the tokens differ from transformers' in float32.")
    dtype = max(trials, key=lambda dtype: trials[dtype].rate)
    sides = {
        "ours": partial(ours, batch, args.tokens),
        "floor": floor.gigabytes_a_second,
        "peer": partial(theirs, batch, args.tokens, dtype),
    }
    results = alternate(sides, args.runs)
    our_rates, rates = ([run.rate for run in results[side]] for side in ("ours", "peer"))
    percents = {
        name: spread([100 * run.shares[name] for run in results["ours"]], 1)
        for name in results["ours"][0].shares
    }
    return {
        "speedup": ratio(our_rates, rates),
        "tokens_per_second": spread(our_rates, 1),
        "peer_tokens_per_second": spread(rates, 1),
        "peer_dtype": str(dtype),
        "peer_trials": {str(dtype): round(run.rate, 1) for dtype, run in trials.items()},
        "percent_of_a_step": percents,
        "gigabytes_a_second": spread(results["floor"], 1),
    }


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=32, help="for each request in a run")
    args = parser.parse_args()
    os.environ["VLLM_ALLOW_INSECURE_SERIALIZATION"] = "1"  # For apply_model.
    with (
        seeded_checkpoint(2, full_encoder=True, full_decoder=True) as folder,
        apart(in_transformers, folder) as theirs,
    ):
        trials = try_out(theirs)
        with apart(in_engine, folder) as ours:
            eight, one = (compare(ours, theirs, batch, trials[batch], args) for batch in (8, 1))
            memory = ours()
        most = one["gigabytes_a_second"]["median"] / gigabytes_a_step(folder)
    figures = {
        "speedup": eight["speedup"],
        **memory,
        "floor_tokens_per_second": round(most, 1),
        "share_of_floor": round(one["tokens_per_second"]["median"] / most, 2),
        "batch_1": one,
        "batch_8": eight,
    }
    report(figures, weights="random, float32 arithmetic", as_json=args.json)


if __name__ == "__main__":
    main()
