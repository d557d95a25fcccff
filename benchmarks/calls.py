"""How long an engine takes to start, and to take pages in by `LLM.generate` and by chat.

The model computes nothing, as in `benchmarks.host`, and each answer is one token. So a page's time
is that of getting it from a PNG file into the engine, which caps what any GPU can do. The pages are
those of the given PDFs, scaled to A4. A start includes Python's imports, but no weights.
"""

import itertools
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from benchmarks import floor
from benchmarks.host import free_environment, free_flags, write_model
from benchmarks.pages import rendered
from benchmarks.report import argument_parser, report
from benchmarks.sides import apart, spread
from testkit.command import PROGRAM
from testkit.data import A4
from testkit.engines import BUILT_IN, TASK, request
from testkit.servers import serve
from vllm_deepseek_ocr.core.imaging.modes import OCR, OCR2

SIZES = {"144 dpi": A4, "300 dpi": (2480, 3508)}


def write_pictures(folder, pdfs, count):
    pages = itertools.chain.from_iterable(map(rendered, pdfs))
    files = {name: [] for name in SIZES}
    for number, (picture, _) in enumerate(itertools.islice(pages, count)):
        for name, size in SIZES.items():
            files[name].append(path := folder / f"{name} {number}.png")
            picture.resize(size).save(path, compress_level=1)
    return files


@contextmanager
def offline(model, flags, is_ours):
    """Its function reads some files, and returns the CPU time of the thread that called vLLM."""
    from vllm import LLM, EngineArgs, SamplingParams
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    from vllm_deepseek_ocr import prepare

    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    given = vars(parser.parse_args(flags)).items()
    llm = LLM(model, **{name: value for name, value in given if value != parser.get_default(name)})

    def read(files):
        before = time.thread_time()
        if is_ours:
            prompts, sampling = prepare(files, "text", max_tokens=1)
        else:
            prompts = [request(Image.open(file).convert("RGB")) for file in files]
            sampling = SamplingParams(temperature=0, max_tokens=1)
        llm.generate(prompts, sampling, use_tqdm=False)
        return time.thread_time() - before

    try:
        yield read
    finally:
        llm.llm_engine.engine_core.shutdown()


@contextmanager
def chatting(model, folder, flags, is_ours, env):
    serving = serve(model, folder, *flags, program=PROGRAM if is_ours else None, env=env)
    with serving as server, ThreadPoolExecutor(8) as clients:

        def ask(file):
            server.chat(file.read_bytes(), TASK, max_tokens=1, temperature=0)

        def read(files):
            list(clients.map(ask, files))

        yield read


def measure(side, pictures, runs):
    started = time.perf_counter()
    with side as read:
        figures = {"start_seconds": round(time.perf_counter() - started, 1)}
        for name, files in pictures.items():
            read(files[:1])
            alone = [1000 * floor.seconds(lambda one=one: read([one]))[0] for one in files[1:6]]
            walls, threads = zip(
                *(floor.seconds(lambda files=files: read(files)) for _ in range(runs)), strict=True
            )
            figures[name] = {
                "one_page_ms": spread(alone, None),
                "ms_a_page": spread([1000 * one / len(files) for one in walls], None),
            }
            if all(threads):
                figures[name]["calling_thread_ms"] = round(1000 * min(threads) / len(files))
    return figures


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("pdfs", type=Path, nargs="+")
    parser.add_argument("--pages", type=int, default=24, help="at most, and at least 2")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--version", type=int, choices=(1, 2), default=1)
    parser.add_argument("--built-in", action="store_true", help="time vLLM's own model instead")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pictures = write_pictures(folder, args.pdfs, args.pages)
        model = write_model(folder / "model", args.version)
        _, env = free_environment(folder / "engine", (OCR, OCR2)[args.version - 1])
        env |= BUILT_IN if args.built_in else {}
        flags = [*free_flags(args.pages), "--mm-processor-cache-gb=0"]
        sides = {
            "generate": apart(offline, model, flags, not args.built_in, env=env),
            "chat": chatting(model, folder, flags, not args.built_in, env),
        }
        figures = {name: measure(side, pictures, args.runs) for name, side in sides.items()}
    report(figures, weights="none", as_json=args.json)


if __name__ == "__main__":
    main()
