"""Your pages through this plugin and through vLLM's built-in model: agreement and speed.

The engines take turns, so each has the whole device. Ours runs as `convert` and `serve` run it,
with the repeat guard and with drafts from each page's text layer. The built-in model is given the
same guard, so that both do the same job.
"""

import json
import operator
import os
from itertools import islice, takewhile
from pathlib import Path

import torch

from benchmarks.pages import reader, rendered
from benchmarks.report import argument_parser, report
from benchmarks.sides import apart, ratio, spread
from testkit.engines import BUILT_IN
from vllm_deepseek_ocr.apps.batch.inputs import find_inputs
from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.core.imaging.modes import UNLIMITED, UNLIMITED2, family_of
from vllm_deepseek_ocr.core.names import DRAFT_METHOD, GUARD, UNLIMITED_GUARD
from vllm_deepseek_ocr.inference.export.checkpoint import Checkpoint

FP8 = {"fp8_weights": {"quantization": "fp8"}, "fp8_kv_cache": {"kv_cache_dtype": "fp8"}}


def drift(reading, plain):
    """Of a reading in 8 bits from that in 16. Logprobs are compared while the tokens agree."""
    gaps = [
        abs(one - other)
        for ours, theirs, *scores in zip(
            reading.tokens, plain.tokens, reading.logprobs, plain.logprobs, strict=True
        )
        for _, one, other in zip(
            takewhile(bool, map(operator.eq, ours, theirs)), *scores, strict=False
        )
    ]
    figures = agreement(reading.tokens, plain.tokens)
    del figures["first_differences"]
    return figures | {"mean_logprob_change": round(sum(gaps) / len(gaps), 4) if gaps else None}


def agreement(ours, theirs):
    """Tokens count up to a page's first difference, after which the two read different texts."""
    pairs = list(zip(ours, theirs, strict=True))
    alike = [sum(takewhile(bool, map(operator.eq, *pair))) for pair in pairs]
    return {
        "token_agreement": round(sum(alike) / sum(max(map(len, pair)) for pair in pairs), 4),
        "identical_pages": sum(one == other for one, other in pairs),
        "first_differences": {
            f"page {index + 1}": f"token {alike[index] + 1}"
            for index, (one, other) in enumerate(pairs)
            if one != other
        },
    }


def compared(runs, failures, pages):
    """The figures of the cases that ran, and the causes of those that failed."""
    speeds = {name: [pages / run.seconds for run in own] for name, own in runs.items()}
    figures = {"pages": pages}
    if {"ours", "peer"} <= runs.keys():
        figures |= agreement(runs["ours"][-1].tokens, runs["peer"][-1].tokens)
        figures["speedup"] = ratio(speeds["ours"], speeds["peer"])
    for name, key in (("ours", "pages_per_second"), ("peer", "peer_pages_per_second")):
        figures[key] = spread(speeds[name], 4) if name in runs else failures[name]
    for name in FP8:
        figures[name] = failures.get(name, "not run")
        if name in runs:
            figures[name] = {"pages_per_second": spread(speeds[name], 4)}
        if {name, "ours"} <= runs.keys():
            figures[name] |= drift(runs[name][-1], runs["ours"][-1])
            figures[name]["speedup"] = ratio(speeds[name], speeds["ours"])
    return figures


def pages_in(paths):
    """The picture and the draft of each page that is not blank, as `convert` sends them."""
    for found in find_inputs(paths, Path(os.devnull))[0]:
        try:
            yield from rendered(found.path)
        except (OSError, ValueError) as error:
            raise UsageError(f"{found.path}: {error}") from error


def main():
    parser = argument_parser(__doc__)
    add = parser.add_argument
    add("inputs", type=Path, nargs="+", help="PDFs, pictures or folders")
    add("--model", default="deepseek-ai/DeepSeek-OCR")
    add("--pages", type=int, default=64, help="the most that are read")
    add("--max-tokens", type=int, default=4096, help="for each page")
    add("--runs", type=int, default=3)
    add("--dtype", default="auto")
    add("--ours", type=json.loads, default={}, metavar="JSON", help="LLM arguments for our engine")
    add("--no-fp8", dest="fp8", action="store_false", help="leave out FP8 weights and KV cache")
    args = parser.parse_args()
    try:
        pages = list(islice(pages_in(args.inputs), args.pages))
    except UsageError as error:
        parser.error(str(error))
    if not pages:
        parser.error("the inputs have no page with anything on it")

    pictures, extras = [page[0] for page in pages], [page[1].as_extra_args() for page in pages]
    checkpoint = Checkpoint(args.model)
    family = family_of(checkpoint.config)
    has_options = family is not UNLIMITED2  # vLLM gives that one neither drafts nor FP8.
    drafts = (
        {"spec_method": DRAFT_METHOD}
        if has_options and "speculative_config" not in args.ours
        else {}
    )
    guard = UNLIMITED_GUARD if family in (UNLIMITED, UNLIMITED2) else GUARD
    sides = {"ours": ({}, drafts | args.ours), "peer": (BUILT_IN, {"logits_processors": [guard]})}
    is_plain = "quantization_config" not in checkpoint.config
    if args.fp8 and has_options and is_plain and torch.cuda.is_available():
        sides |= {name: ({}, drafts | args.ours | settings) for name, settings in FP8.items()}
    runs, failures = {}, {}
    for name, (env, settings) in sides.items():
        try:
            with apart(reader, args.model, {"dtype": args.dtype} | settings, env=env) as read:
                runs[name] = [read(pictures, extras, args.max_tokens) for _ in range(args.runs)]
        except Exception as error:  # Such as an FP8 cache on a card that has none.
            failures[name] = f"failed: {error!r}"
    figures = compared(runs, failures, len(pages))
    report(figures, weights=f"those of {args.model}, dtype {args.dtype}", as_json=args.json)
    return int(bool(failures.keys() - FP8.keys()))


if __name__ == "__main__":
    raise SystemExit(main())
