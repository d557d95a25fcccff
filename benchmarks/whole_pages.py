"""Whole pages on a CPU: a PDF's page or a scan of it goes to `/v1/ocr`, and Markdown comes back.

Full-size DeepSeek-OCR has random weights, and is made to write each page's recorded output. Pages
are sent one at a time. Other flags go to the server, such as `--no-drafts`.
"""

import json
import os
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.pages import rendered
from benchmarks.replay import add_recording_arguments, full_size_checkpoint, recorded_pages
from benchmarks.report import argument_parser, report
from testkit import replay
from testkit.command import PROGRAM
from testkit.data import ROOT, blotches, data_url
from testkit.scans import write_scan
from testkit.servers import serve
from testkit.service import Service

# A region that is read again would get the whole page's output. One page needs little cache.
_FLAGS = ["--no-repair", "--max-model-len=4096", "--kv-cache-memory-bytes=520000000"]
_PHASES = {"encoder_and_prompt": "prefill", "decoding": "decode"}


def start(stack, model, flags):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    env = os.environ | {"REPLAY_FILE": str(folder / "replay.json"), "PYTHONPATH": str(ROOT)}
    flags = [*replay.FLAGS, *_FLAGS, f"--data-dir={folder / 'data'}", *flags]
    service = Service(
        stack.enter_context(serve(model, folder, *flags, program=PROGRAM, env=env)), folder
    )
    service.record(*["Warming up. " * 8] * 2)
    chat = {"extra": {"vllm_xargs": {"draft_text": "Warming up. " * 8}}}
    service.server.chat(blotches(300, 200), "Free OCR.", **chat)  # Compiles loops.
    return service


def counters(service):
    figures = {
        name: service.metric(f"vllm:request_{phase}_time_seconds_sum")
        for name, phase in _PHASES.items()
    }
    return figures | {"tokens": service.metric("vllm:generation_tokens_total")}


def read(service, document, raw, **fields):
    service.record(raw, raw)
    before, started = counters(service), time.perf_counter()
    [page] = service.pages(document, **fields)
    seconds = time.perf_counter() - started
    if page["status"] == "failed":
        raise SystemExit(f"A page failed: {page}")
    figures = {name: value - before[name] for name, value in counters(service).items()}
    figures = {"seconds": seconds, **figures, "rest": seconds - sum(map(figures.get, _PHASES))}
    print(json.dumps(figures), flush=True)
    return figures


def main():
    parser = argument_parser(__doc__)
    add_recording_arguments(parser)
    parser.add_argument("--pages", type=int, default=3, help="spread over the recorded ones")
    parser.add_argument("--dtype", choices=("auto", "float32", "bfloat16"), default="auto")
    args, flags = parser.parse_known_args()
    if not (args.replay.exists() and args.checkpoint.exists()):
        parser.error("give --replay and --checkpoint that exist")
    source = args.replay / "source.pdf"
    pages = list(enumerate(zip(rendered(source), recorded_pages(args.replay), strict=False)))
    pages = pages[:: max(1, len(pages) // args.pages)][: args.pages]
    pdf, runs = data_url(source.read_bytes(), "application/pdf"), {"born_digital": [], "scan": []}
    with full_size_checkpoint(args.checkpoint) as model, ExitStack() as stack:
        service = start(stack, model, [f"--dtype={args.dtype}", *flags])
        for index, ((picture, _), (_, raw)) in pages:
            scan = write_scan(picture, Path(model, "scan.jpg"), degrees=0.5).read_bytes()
            runs["born_digital"].append(read(service, pdf, raw, pages=[index]))
            runs["scan"].append(read(service, data_url(scan, "image/jpeg"), raw))
    figures = {
        name: {key: round(statistics.mean(run[key] for run in own), 1) for key in own[0]}
        for name, own in runs.items()
    }
    weights = f"random, {args.dtype}, made to write recorded outputs"
    report(figures, weights=weights, as_json=args.json)


if __name__ == "__main__":
    main()
