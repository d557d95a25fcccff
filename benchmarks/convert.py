"""The pace and memory of `vllm-ocr convert` itself, against an instant stand-in server."""

import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.report import argument_parser, report
from testkit.command import PROGRAM, report_in
from testkit.outputs import block
from testkit.pdfs import sentences, write_pdf
from testkit.stand_in import StandIn

LINES = 48
ANSWER = "".join(
    block("text", " ".join(sentences(1, LINES)[i : i + 6]), (60, 80 + 18 * i, 940, 188 + 18 * i))
    for i in range(0, LINES, 6)
)


def resident_bytes(process):
    total = 0
    with suppress(psutil.Error):
        for one in (process, *process.children(recursive=True)):
            total += one.memory_info().rss
    return total


def measure(pages, url, folder, flags):
    """Seconds for the whole command, and the peak memory of all its processes together."""
    pdf, output = write_pdf(folder / f"{pages}.pdf", [1] * pages, lines=LINES), folder / str(pages)
    started, peak = time.perf_counter(), 0
    command = [PROGRAM, "convert", pdf, "-o", output, "--server", url, *flags]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, resident_bytes(process))
        time.sleep(0.1)
    seconds = time.perf_counter() - started
    assert (process.returncode, report_in(output)["pages"]["ok"]) == (0, pages)
    return seconds, peak / 1e6


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--pages", type=int, default=3000, help="of the longer document")
    parser.add_argument(
        "--no-check", dest="flags", action="append_const", const="--no-check", default=[]
    )
    args = parser.parse_args()
    with (
        StandIn(lambda seen: ANSWER, remember=False) as server,
        tempfile.TemporaryDirectory() as tmp,
    ):
        _, short_peak = measure(args.pages // 10, server.url, Path(tmp), args.flags)
        seconds, peak = measure(args.pages, server.url, Path(tmp), args.flags)
    figures = {
        "pages": args.pages,
        "events_per_page": len(ANSWER) // 4,
        "pages_per_second": round(args.pages / seconds, 1),
        "peak_mb": round(peak),
        "peak_mb_at_a_tenth": round(short_peak),
        "memory_ratio": round(peak / short_peak, 2),
    }
    report(figures, weights="none: a stand-in server", as_json=args.json)


if __name__ == "__main__":
    main()
