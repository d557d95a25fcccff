"""The engine's own cost for one decoding step at batch 1.

That is a step's time, as the caller sees it, less the time in the model's layers. The decoder
is tiny but has the published vocabulary, on which sampling's cost depends.
"""

import os
import statistics
import tempfile
import time

from benchmarks import clocks
from benchmarks.report import argument_parser, report
from testkit.checkpoints import PUBLISHED_DECODER, make_config, write_checkpoint
from testkit.engines import generate, offline_engine

STEPS, RUNS = 200, 7
CASES = {
    "greedy": {},
    "logprobs": {"logprobs": 5},
    "penalties": {"repetition_penalty": 1.1, "frequency_penalty": 0.1},
    "top_p": {"temperature": 0.8, "top_p": 0.9},
}


def start_clock(model):
    for method in ("forward", "compute_logits"):
        clocks.start("model", model, method)


def measure(llm, sampling):
    """Milliseconds a step: outside the model, and in all."""
    start = time.perf_counter()
    generate(llm, "Free OCR.", max_tokens=STEPS, ignore_eos=True, **{"logprobs": None, **sampling})
    total = time.perf_counter() - start
    [spent] = llm.apply_model(clocks.take)
    return 1000 * (total - spent["model"]) / STEPS, 1000 * total / STEPS


def main():
    args = argument_parser(__doc__).parse_args()
    os.environ["VLLM_ALLOW_INSECURE_SERIALIZATION"] = "1"  # For apply_model.
    config = make_config(1, vocab_size=PUBLISHED_DECODER["vocab_size"])
    with (
        tempfile.TemporaryDirectory() as folder,
        offline_engine(write_checkpoint(folder, config)) as llm,
    ):
        llm.apply_model(start_clock)
        rounds = [{name: measure(llm, c) for name, c in CASES.items()} for _ in range(1 + RUNS)]
    figures = {}
    for name in CASES:
        overheads, totals = zip(*(times[name] for times in rounds[1:]), strict=True)  # Warm ones.
        figures[f"{name}_overhead_ms"] = round(statistics.median(overheads), 1)
        figures[f"{name}_overhead_range_ms"] = [round(min(overheads), 1), round(max(overheads), 1)]
        figures[f"{name}_step_ms"] = round(statistics.median(totals), 1)
    report(figures, weights="random", as_json=args.json)


if __name__ == "__main__":
    main()
