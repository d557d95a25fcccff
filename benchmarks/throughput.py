"""Pages a second through full-size DeepSeek-OCR, against the built-in model on the same platform.

The weights are random, and both engines are made to write the model's recorded outputs.
The two together need 22 GB of memory.
"""

import os
import statistics
from functools import partial
from itertools import chain, islice

import torch

from benchmarks import floor
from benchmarks.pages import reader, rendered
from benchmarks.replay import add_recording_arguments, full_size_checkpoint, recorded_pages
from benchmarks.report import argument_parser, report
from benchmarks.sides import alternate, apart, ratio, spread
from testkit.data import ROOT
from testkit.engines import BUILT_IN
from vllm_deepseek_ocr.core.names import METHOD


def compare(ours, theirs, pages, runs):
    results = alternate({"ours": ours, "floor": floor.measure, "peer": theirs}, runs)
    own, other = results["ours"][-1], results["peer"][-1]
    # The tokens are forced, so it is the model's own opinion of them that has to agree. Rounding
    # tips the choice of an expert now and then.
    gaps = (torch.tensor([*chain(*own.logprobs)]) - torch.tensor([*chain(*other.logprobs)])).abs()
    if own.tokens != other.tokens or not gaps.median() < 0.02:
        raise SystemExit(f"The outputs disagree: logprobs are typically {gaps.median()} apart.")
    our_rates, rates = ([pages / run.seconds for run in results[side]] for side in ("ours", "peer"))
    return {
        "speedup": ratio(our_rates, rates),
        "pages_per_second": spread(our_rates, 5),
        "peer_pages_per_second": spread(rates, 5),
        "tokens_a_page": round(statistics.mean(map(len, own.tokens))),
        "logprob_gap": spread(gaps.tolist(), 5),
        "floor": {key: spread([f[key] for f in results["floor"]]) for key in results["floor"][0]},
    }


def main():
    parser = argument_parser(__doc__)
    add_recording_arguments(parser)
    parser.add_argument("--pages", type=int, default=2, help="read as one batch in each run")
    parser.add_argument("--runs", type=int, default=2)
    args = parser.parse_args()
    if not (args.replay.exists() and args.checkpoint.exists()):
        parser.error("give --replay and --checkpoint that exist")
    pages = [picture for picture, _ in islice(rendered(args.replay / "source.pdf"), args.pages)]
    recorded = recorded_pages(args.replay)[: len(pages)]
    work = pages, [{"replay": raw, "draft_text": text} for text, raw in recorded], None

    os.environ["PYTHONPATH"] = str(ROOT)
    figures, settings = {}, {"logits_processors": ["testkit.replay:Replay"]}
    with (
        full_size_checkpoint(args.checkpoint) as folder,
        apart(reader, folder, settings, env=BUILT_IN) as theirs,
    ):
        for name, drafts in (("without_drafts", {}), ("with_drafts", {"spec_method": METHOD})):
            with apart(reader, folder, settings | drafts) as ours:
                sides = partial(ours, *work), partial(theirs, *work)
                figures[name] = compare(*sides, len(pages), args.runs)
    least = min(case["speedup"] for case in figures.values())
    weights = "random, float32 arithmetic, made to write recorded outputs"
    report({"speedup": least, **figures}, weights=weights, as_json=args.json)


if __name__ == "__main__":
    main()
