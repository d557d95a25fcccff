"""Full-size DeepSeek-OCR-2's decoder on a CPU, against llama.cpp with the same random weights.

Random tokens stand for an A4 page. The sides take turns with the same threads, and one of our
engines is loaded at a time. It needs 16 GB of disk in $TMPDIR, and a native build of llama.cpp:

    CMAKE_ARGS=-DGGML_NATIVE=ON .venv/bin/uv pip install --no-binary llama-cpp-python \\
        llama-cpp-python gguf
"""

import os
import shutil
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

from transformers import PreTrainedTokenizerFast

from benchmarks import floor
from benchmarks.llama_cpp.sides import in_engine, in_llama_cpp
from benchmarks.replay import add_recording_arguments, recorded_pages
from benchmarks.report import argument_parser, report
from benchmarks.sides import alternate, apart, seeded_checkpoint, spread
from testkit import replay
from testkit.data import ROOT
from vllm_deepseek_ocr.core.names import DRAFT_METHOD, EIGHT_BITS

# llama.cpp rounds activations and its cache, and the likeliest logprobs are a few units apart.
MOST_LOGPROB_GAP = 0.5


def read_arguments():
    parser = argument_parser(__doc__)
    add_recording_arguments(parser)
    add = parser.add_argument
    add("--runs", type=int, default=9, help="of each side and batch")
    add("--tokens", type=int, default=32, help="of a run at batch 1, and half at batch 8")
    add("--pages", type=int, default=6, help="recorded pages, spread over all, for drafts")
    add("--page-tokens", type=int, default=300, help="the most that are timed of each")
    add("--dtype", choices=("auto", "float32", "bfloat16"), default="auto", help="ours")
    add("--peer-type", choices=("BF16", "F16"), default="BF16", help="of its 16-bit weights")
    add("--peer-attention", choices=("plain", "flash"), default="plain", help="plain was faster")
    args = parser.parse_args()
    if not (find_spec("llama_cpp") and find_spec("gguf")):
        parser.error("install llama-cpp-python and gguf, as --help shows")
    if not (args.replay.exists() and args.checkpoint.exists()):
        parser.error("give --replay and --checkpoint that exist")
    return args


def peer(folder, kind, args):
    from benchmarks.llama_cpp.gguf_file import write_gguf

    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        path = pool.submit(write_gguf, folder, Path(folder, f"{kind}.gguf"), kind).result()
    os.sync()  # Or it would be written out during the first runs.
    return apart(in_llama_cpp, path, args.peer_attention == "flash")


def read_prompts(ours, theirs, count):
    """Stops unless the two are the same model."""
    runs = [(ours("prompt", index), theirs("prompt", index)) for index in range(count)]
    gap = statistics.median(
        abs(logprob - other[token])
        for (_, own), (_, other) in runs
        for token, logprob in own.items()
    )
    if not gap < MOST_LOGPROB_GAP:
        raise SystemExit(f"The outputs disagree: logprobs are typically {gap} apart.")
    own, other = ([seconds for seconds, _ in side] for side in zip(*runs, strict=True))
    return {
        "seconds": spread(own),
        "peer_seconds": spread(other),
        "logprob_gap": round(float(gap), 3),
    }


def summary(own, other):
    """Each run is compared with the other side's next to it, since a machine's speed drifts."""
    our_rates, rates = ([run.rate for run in side] for side in (own, other))
    speedups = spread([ours / theirs for ours, theirs in zip(our_rates, rates, strict=True)])
    return {
        "speedup": speedups["median"],
        "speedups": speedups,
        "tokens_per_second": spread(our_rates, 1),
        "peer_tokens_per_second": spread(rates, 1),
        "percent_of_a_step": {
            name: round(100 * statistics.median(run.shares[name] for run in own), 1)
            for name in own[0].shares
        },
    }


def plainly(folder, theirs, args, batches, **settings):
    with apart(in_engine, folder, {"dtype": args.dtype, **settings}) as ours:
        ours("page")  # It compiles loops, and the peak of memory then covers the encoder too.
        figures = {"dtype": ours("dtype"), "prompt": read_prompts(ours, theirs, max(batches))}
        for batch in batches:
            tokens = args.tokens if batch == 1 else args.tokens // 2
            sides = {"ours": ours, "peer": theirs}
            sides = {name: partial(side, "decode", batch, tokens) for name, side in sides.items()}
            ours("decode", batch, 2)  # Compiles loops.
            results = alternate(sides | {"floor": floor.gigabytes_a_second}, args.runs)
            figures[f"batch_{batch}"] = summary(results["ours"], results["peer"])
            figures[f"batch_{batch}"]["gigabytes_a_second"] = spread(results["floor"], 1)
        return figures | ours("memory")


def with_drafts(folder, theirs, args):
    """Both sides are made to write recorded pages, and ours has each page's draft."""
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(Path(folder, "tokenizer.json")))
    pages, own, other = recorded_pages(args.replay), [], []
    settings = {
        "dtype": args.dtype,
        "spec_method": DRAFT_METHOD,
        "logits_processors": [replay.PROCESSOR],
    }
    with apart(in_engine, folder, settings) as ours:
        ours("warm_up", {"replay": pages[0][1], **pages[0][0].as_extra_args()})
        for draft, raw in pages[:: max(1, len(pages) // args.pages)][: args.pages]:
            script = tokenizer.encode(raw, add_special_tokens=False)[: args.page_tokens]
            own.append(ours("decode", 1, len(script), {"replay": raw, **draft.as_extra_args()}))
            other.append(theirs("decode", 1, len(script), script))
    speedup = sum(run.seconds for run in other) / sum(run.seconds for run in own)
    return summary(own, other) | {"speedup": round(speedup, 2)}


def main():
    args = read_arguments()
    os.environ["VLLM_ALLOW_INSECURE_SERIALIZATION"] = "1"  # For apply_model.
    os.environ["PYTHONPATH"] = str(ROOT)
    with seeded_checkpoint(2, full_encoder=True, full_decoder=True) as folder:
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(args.checkpoint / name, Path(folder, name))
        with peer(folder, args.peer_type, args) as theirs:
            figures = {"peer": theirs("build"), "16_bits": plainly(folder, theirs, args, (8, 1))}
            figures["drafts"] = with_drafts(folder, theirs, args)
        with peer(folder, "Q8_0", args) as theirs:
            figures["8_bits"] = plainly(folder, theirs, args, (1,), quantization=EIGHT_BITS)
    headlines = {
        "speedup": figures["16_bits"]["batch_1"]["speedup"],
        "speedup_with_drafts": figures["drafts"]["speedup"],
        "speedup_at_8_bits": figures["8_bits"]["batch_1"]["speedup"],
    }
    weights = "random, and for drafts made to write recorded outputs"
    report(headlines | figures, weights=weights, as_json=args.json)


if __name__ == "__main__":
    main()
