"""The command: run one part, then print everything that is known so far."""

import time

_START = time.monotonic()  # Imports count towards the deadline.

# ruff: noqa: E402
import argparse
import json
import os
import signal
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks import gpu
from benchmarks.gpu.cases import CASES
from benchmarks.gpu.results import Results
from benchmarks.gpu.runner import Job, run_part
from benchmarks.gpu.summary import summarise
from benchmarks.gpu.weights import config_for, write_weights
from benchmarks.gpu.workload import FULL, SMALL, write_small_recording
from benchmarks.report import argument_parser, report
from testkit.data import REAL_DATA
from testkit.engines import BUILT_IN

# With less, an engine may be ended before it has measured anything, and must then start again.
_LEAST_SECONDS = 240
_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "PYTHONUNBUFFERED": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOGGING_LEVEL": "INFO",
}


def make_parser():
    parser = argument_parser(gpu.__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add, names = parser.add_argument, f"in the order given, some of: {', '.join(CASES)}"
    add("results", type=Path, help="the folder for results and the engines' log")
    add("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE", help=names)
    add("--again", action="store_true", help="first drop all that these cases have saved")
    add("--retry", action="store_true", help="first drop only their failures")
    add("--seconds", type=float, default=510, help="this part's deadline; 0 only summarises")
    add("--patience", type=float, default=330, help="seconds without a result that fail a case")
    add("--small", action="store_true", help="a tiny decoder and made-up pages, for a CPU")
    add("--model", type=Path, metavar="DIR", help="a checkpoint, in place of random weights")
    add("--concurrency", type=int, help=f"pages that an engine runs at once ({FULL.concurrency})")
    add("--rounds", type=int, help=f"a run has this many times as many pages ({FULL.rounds})")
    add("--settings", type=json.loads, default={}, metavar="JSON", help="more engine arguments")
    add(
        "--replay",
        type=Path,
        nargs="+",
        default=[REAL_DATA / "drafts", REAL_DATA / "gazette"],
        metavar="DIR",
        help="source.pdf, and outputs as page_NNNN.txt",
    )
    add(
        "--checkpoint",
        type=Path,
        default=Path(os.environ.get("CHECKPOINTS", REAL_DATA / "checkpoints"), "DeepSeek-OCR"),
        metavar="DIR",
        help="a folder with DeepSeek-OCR's tokenizer (default: in $CHECKPOINTS)",
    )
    add(
        "--scratch",
        type=Path,
        default=Path(tempfile.gettempdir(), f"gpu-benchmark-{os.getuid()}"),
        metavar="DIR",
        help="where the weights, 7 GB and 25 more for the last cases, are kept between parts",
    )
    return parser


def check_data(args):
    if args.model and not (args.model / "config.json").exists():
        raise ValueError(f"{args.model} has no config.json. Pass a checkpoint as --model.")
    if args.small:
        return
    for folder in args.replay:
        if not ((folder / "source.pdf").exists() and any(folder.glob("page_*.txt"))):
            raise ValueError(f"{folder} lacks source.pdf or page_NNNN.txt. Pass --replay.")
    if not (args.model or (args.checkpoint / "tokenizer.json").exists()):
        raise ValueError(f"{args.checkpoint} has no tokenizer.json. Pass --checkpoint.")


def pin_workload(results, args):
    """Results in one folder are compared with each other, so they must be of the same work."""
    given = {name: value for name in ("concurrency", "rounds") if (value := getattr(args, name))}
    workload = replace(SMALL if args.small else FULL, **given)
    weights = "random, " + ("with a tiny decoder" if args.small else "full size")
    outputs = "made-up" if args.small else ", ".join(folder.name for folder in args.replay)
    described = asdict(workload) | {
        "weights": f"those of {args.model}" if args.model else weights,
        "outputs": outputs,
    }
    if not (earlier := results.of("all").get("workload")):
        results.add("all", "workload", described)
    elif earlier != described:
        raise ValueError(f"{args.results} has results for {earlier}. Use another folder.")
    return workload


def prepare(args, workload, variant):
    """What a case is told. Its weights are written if they are not there."""
    name = "-".join(filter(None, ("small" if args.small else "full", variant)))
    config, tokenizer = config_for(workload, variant), None if args.small else args.checkpoint
    model = args.model or write_weights(args.scratch / name, config, tokenizer, variant)
    recordings = (
        [write_small_recording(args.scratch / "small-pages")] if args.small else args.replay
    )
    paths = {"folder": args.results, "model": model, "recordings": recordings}
    return paths | {"workload": asdict(workload), "given": args.settings}


def job(name, shared):
    order = json.dumps({"name": name, **shared}, default=str)
    command = [sys.executable, "-m", f"{gpu.__name__}.case", order]
    env = _ENVIRONMENT | (BUILT_IN if CASES[name].built_in else {})
    return Job(name, CASES[name].measures, command, env)


def measure(args, results, workload):
    for name in args.cases if args.again or args.retry else ():
        results.forget(name, only_failures=not args.again)
    # With the user's own checkpoint, there are no other kinds of it.
    names = [name for name in args.cases if not (args.model and CASES[name].variant)]
    if names := [name for name in names if results.missing(name, CASES[name].measures)]:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the engine is ended too.
        run_part(
            (job(name, prepare(args, workload, CASES[name].variant)) for name in names),
            results,
            deadline=_START + args.seconds,
            patience=args.patience,
            least=min(_LEAST_SECONDS, args.seconds / 2),
        )


def main():
    parser = make_parser()
    args = parser.parse_args()
    results = Results(args.results)
    if args.seconds:
        try:
            check_data(args)
            workload = pin_workload(results, args)
        except ValueError as error:
            parser.error(str(error))
        measure(args, results, workload)
    if not (work := results.of("all").get("workload")):
        parser.error(f"{args.results} has no results.")
    figures = summarise(results)
    weights = "{weights}, forced to write these outputs: {outputs}".format(**work)
    report(figures, weights=weights, as_json=args.json)
    sys.exit(bool(figures["failed"]))


if __name__ == "__main__":
    main()
