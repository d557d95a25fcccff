"""The CPU time that each host thread spends on a page, beside the built-in model's.

The engine is real, and its model computes nothing. It is made to write each page's own text: A4 in
colour, gundam, all different, about 1,500 tokens. The pages of a run are decoded as one batch, and
a larger one shares each step's fixed cost among more pages. Chats come without a draft.

Counted: every thread of the front end and of the engine's process, and the page workers, of which
there is about one for each core. From the engine's main thread, the model runner's steps (inputs,
model, sampling, guard, proposing drafts) are taken out and shown as `runner_ms`: here they do a
device's work too, and what launching them costs on a GPU is not measured. Its scheduling and its
taking in of requests stay in.

`before_decoding_ms` is the busiest thread of the front end and the engine until every page has
reached the engine. Most of what follows is vLLM's work on each token, and grows with `--lines`.
"""

import asyncio
import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, contextmanager
from functools import partial
from pathlib import Path

import httpx
import numpy as np
from tokenizers import Tokenizer

from benchmarks import threads
from benchmarks.free_model import IS_HELD, PAGE_TOKENS, RUNNER_SECONDS, open_board
from benchmarks.pages import rendered
from benchmarks.report import argument_parser, report
from benchmarks.sides import apart
from testkit import replay
from testkit.checkpoints import make_config, write_checkpoint
from testkit.command import PROGRAM
from testkit.data import A4, ROOT
from testkit.engines import BUILT_IN
from testkit.pdfs import sentences, write_lines, write_pdf
from testkit.servers import serve
from testkit.service import ECHO, body
from vllm_deepseek_ocr.apps.batch.conversion import RunContext
from vllm_deepseek_ocr.apps.batch.inputs import find_inputs
from vllm_deepseek_ocr.apps.batch.local import convert_locally
from vllm_deepseek_ocr.apps.batch.progress import Progress
from vllm_deepseek_ocr.apps.batch.report import DocumentReport, Report
from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.apps.batch.setup import open_pipeline
from vllm_deepseek_ocr.core.imaging.modes import OCR, OCR2, Options
from vllm_deepseek_ocr.core.options import page_ranges
from vllm_deepseek_ocr.core.prompts import TASKS
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.reading.engines.engine import Request

WARM_PAGES = 4


def write_pages(path, marks, lines):
    def draw(canvas, marks=iter(marks)):  # noqa: B008
        text, half = sentences(next(marks), lines), lines // 2
        canvas.setFillColor("navy")
        write_lines(canvas, text[:half], 30, 800, size=8)
        write_lines(canvas, text[half:], 305, 800, size=8)

    return write_pdf(path, marks, draw=draw)


def make_work(folder, pages, lines):
    """For warming up and for the run: a PDF, and chats with other pages, which no cache holds."""
    for first, count in ((0, WARM_PAGES), (10_000, pages)):
        marks, others = range(first, first + count), range(first + 5000, first + 5000 + count)
        pictures = rendered(write_pages(folder / "chats.pdf", others, lines))
        chats = [
            {
                "messages": Request(np.asarray(picture), TASKS["markdown"]).messages(as_json=True),
                "vllm_xargs": {"replay": ECHO.format(draft="\n".join(sentences(mark, lines)))},
                "temperature": 0,
                "skip_special_tokens": False,
            }
            for mark, (picture, _) in zip(others, pictures, strict=True)
        ]
        yield write_pages(folder / f"{first}.pdf", marks, lines), chats


def write_model(folder, version):
    """With a token for each word, so that an answer has a real one's tokens and characters."""
    model = write_checkpoint(folder, make_config(version, vocab_size=512), weights={})
    tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json")
    words = sorted(set(" ".join(sentences(0, 200)).lower().translate({44: "", 46: ""}).split()))
    tokenizer.add_tokens([f" {word}" for word in words] + [word.capitalize() for word in words])
    tokenizer.save(f"{model}/tokenizer.json")
    return model


@contextmanager
def converter(model, flags, pages, env):
    """As `convert` runs, but with the same engine and workers for more than one call."""
    os.environ.update(env)
    settings, stack = Settings(model=model, vllm_flags=flags, concurrency=pages), AsyncExitStack()

    def run(pdf=None):
        if pdf is None:
            return os.getpid()
        with tempfile.TemporaryDirectory() as folder:
            [one], _ = find_inputs([pdf], Path(folder))
            done, output = DocumentReport(one.name), Directory(Path(folder))
            report, progress = Report([done]), Progress(is_shown=False)
            inputs, ranges = [(one, done)], page_ranges(None)
            context = RunContext(inputs, ranges, output, settings, config, report, progress)
            loop.run(convert_locally(context))
        return done.statuses["ok"]

    with asyncio.Runner() as loop:
        config = loop.run(stack.enter_async_context(open_pipeline(settings)))
        config.engine.start(drafts=True)
        config.engine.start = lambda drafts: pages
        try:
            yield run
        finally:
            loop.run(stack.aclose())


def ask_ocr(server, pdf, chats):
    answer = httpx.post(f"{server.url}/v1/ocr", json=body(pdf), timeout=600).raise_for_status()
    return sum(page["status"] == "ok" for page in answer.json()["pages"])


def ask_chat(server, pdf, chats):
    def ask(chat):
        answer = client.post("/v1/chat/completions", json=chat).raise_for_status().json()
        return answer["choices"][0]["message"]["content"] == chat["vllm_xargs"]["replay"]

    limits = httpx.Limits(max_connections=None)
    with (
        httpx.Client(base_url=server.url, timeout=600, limits=limits) as client,
        ThreadPoolExecutor(len(chats)) as pool,
    ):
        return sum(pool.map(ask, chats))


def measure(pid, board, read, work):
    warm_up, (pdf, chats) = work
    read(*warm_up)
    before, board[RUNNER_SECONDS], board[IS_HELD] = threads.snapshot(pid), 0, True
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read, pdf, chats)
        try:
            # A free model would finish each page before the next came, and never have a batch.
            threads.wait_until_quiet(pid)
            held = threads.snapshot(pid)
        finally:
            board[IS_HELD] = False
        if reading.result() != len(chats):
            raise SystemExit(f"Only {reading.result()} of {len(chats)} pages were read rightly.")
    spent = list(threads.spent(before, threads.snapshot(pid)))
    early = [times for times in threads.spent(before, held) if times[0] != "page_worker"]
    figures = breakdown(spent, board[RUNNER_SECONDS], len(chats))
    return figures | {"before_decoding_ms": breakdown(early, 0, len(chats))["busiest_thread_ms"]}


def breakdown(spent, runner_seconds, pages):
    def ms(seconds):
        return round(1000 * float(seconds) / pages, 1)

    figures, counted = {}, []
    for name, left_out in (("front_end", 0), ("engine", runner_seconds)):
        [(total, main, others)] = [times for role, *times in spent if role == name]
        counted += [main - left_out, *others]
        figures[name] = {
            "main_thread_ms": ms(main - left_out),
            "busiest_other_thread_ms": ms(max(others)),
            "total_ms": ms(total - left_out),  # With threads that have ended.
        }
    figures["engine"]["runner_ms"] = ms(runner_seconds)
    drawing = [total for role, total, *_ in spent if role == "page_worker"]
    if sum(drawing):
        counted += drawing
        figures["page_workers"] = {
            "count": len(drawing),
            "total_ms": ms(sum(drawing)),
            "busiest_ms": ms(max(drawing)),
        }
    return {"busiest_thread_ms": ms(max(counted)), **figures}


def free_environment(folder, family):
    """The board of one engine whose model is free, and that engine's environment."""
    folder.mkdir()
    (folder / "replay.json").write_text(json.dumps({"plain": ECHO, "guarded": ECHO}))
    board = open_board(folder / "board", "w+")
    board[PAGE_TOKENS] = family.count_tokens(Options(family).layout(*A4))
    return board, os.environ | {
        "HOST_BOARD": str(folder / "board"),
        "REPLAY_FILE": str(folder / "replay.json"),
        "PYTHONPATH": str(ROOT),
        "CUDA_VISIBLE_DEVICES": "",  # The free model is one for the CPU.
        "OMP_NUM_THREADS": "1",
    }


def free_flags(pages):
    return [
        *replay.FLAGS,
        "--load-format=dummy",
        "--skip-mm-profiling",
        "--worker-extension-cls=benchmarks.free_model.FreeModel",
        f"--max-num-seqs={pages}",
        f"--kv-cache-memory-bytes={max(pages, 8) * 2**22}",
    ]


def compare(folder, version, work):
    model, pages = write_model(folder / "model", version), len(work[1][1])
    family, boards, envs = (OCR, OCR2)[version - 1], {}, {}
    for name in ("convert", "serve", "builtin"):
        boards[name], envs[name] = free_environment(folder / name, family)
    flags = free_flags(pages)
    own_flags = [*flags, f"--concurrency={pages}"]
    sides = (
        apart(converter, model, flags, pages, envs["convert"]),
        serve(model, folder / "serve", *own_flags, program=PROGRAM, env=envs["serve"]),
        serve(model, folder / "builtin", *flags, env=envs["builtin"] | BUILT_IN),
    )
    with ExitStack() as stack:
        with ThreadPoolExecutor() as pool:  # Starting takes longer than measuring.
            convert, ours, theirs = pool.map(stack.enter_context, sides)
        ways = {
            "convert": (convert(), boards["convert"], lambda pdf, chats: convert(pdf)),
            "ocr": (ours.process.pid, boards["serve"], partial(ask_ocr, ours)),
            "chat": (ours.process.pid, boards["serve"], partial(ask_chat, ours)),
            "builtin_chat": (theirs.process.pid, boards["builtin"], partial(ask_chat, theirs)),
        }
        figures = {}
        for name, way in ways.items():
            figures[name] = measure(*way, work)
            if "chat" not in name and "page_workers" not in figures[name]:
                raise SystemExit("The page workers were not found, so they would not be counted.")
            print(family.name, name, figures[name], file=sys.stderr, flush=True)
    return figures


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--pages", type=int, default=32, help="in each run, as one batch")
    parser.add_argument("--lines", type=int, default=100, help="on a page, of 15 tokens each")
    parser.add_argument("--versions", type=int, nargs="+", choices=(1, 2), default=(1, 2))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        work = list(make_work(Path(name), args.pages, args.lines))
        models = {f"ocr{v}": compare(Path(name, str(v)), v, work) for v in args.versions}
    ours = [model[way] for model in models.values() for way in ("convert", "ocr", "chat")]
    theirs = [model["builtin_chat"] for model in models.values()]
    figures = {
        "busiest_thread_ms": max(way["busiest_thread_ms"] for way in ours),
        "builtin_busiest_thread_ms": max(way["busiest_thread_ms"] for way in theirs),
        "before_decoding_ms": max(way["before_decoding_ms"] for way in ours),
        "builtin_before_decoding_ms": max(way["before_decoding_ms"] for way in theirs),
        "pages": args.pages,
    }
    report(figures | models, weights="none, with replayed outputs", as_json=args.json)


if __name__ == "__main__":
    main()
