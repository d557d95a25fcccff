"""The time and memory that each format takes for a short and a long scan, from stored readings."""

import io
import json
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pikepdf
from selenium.common import JavascriptException

from benchmarks.memory import TreePeak
from benchmarks.report import argument_parser, report
from testkit.books import write_book
from testkit.browsers import PROGRAMS, is_installed, open_browser
from testkit.command import vllm_ocr, wait_until
from testkit.data import A4, saved
from testkit.pdfs import scan
from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.core.schema import FIGURES, PageResult, figure_path, with_ids
from vllm_deepseek_ocr.documents.formats.markdown import with_markdown
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.documents.storage.manifest import STATE, Manifest
from vllm_deepseek_ocr.documents.storage.pages import Claim, StoredPages
from vllm_deepseek_ocr.reading.families.catalog import DEFAULT_MODEL
from vllm_deepseek_ocr.reading.rendering.sources import inspect

_IS_SHOWN = "return Boolean(document.querySelector('#page-%d:not([hidden]) img')?.naturalWidth)"
_TURN = """
const done = arguments[0], start = performance.now();
document.getElementById('last-page').click();
document.querySelector('.page:not([hidden]) img').decode().then(
    () => requestAnimationFrame(() => done(performance.now() - start)));
"""


def write_read_scan(folder, count):
    """A generated book's pages as pictures, over and over, and their readings as if just made."""
    book = write_book(folder / "book.pdf", seed=2, pages=20)
    pictures = [scan(book.path, index).convert("L") for index in range(len(book.pages))]
    singles = [pikepdf.open(io.BytesIO(saved(one, "PDF", resolution=144))) for one in pictures]
    with pikepdf.new() as pdf:
        pdf.pages.extend(singles[index % len(singles)].pages[0] for index in range(count))
        pdf.save(path := folder / f"{count}.pdf")
    source, numbers = inspect(path, None), range(1, count + 1)
    claim = Claim(source, numbers, Settings().resume_key(DEFAULT_MODEL), "none")
    files = Directory(folder / "out" / path.name)
    for name in (STATE, FIGURES):
        (files / name).create()
    results = StoredPages(Manifest(files, claim.owner, source.sha256), claim)
    for number in numbers:
        index, figures = (number - 1) % len(pictures), {}
        blocks = list(book.pages[index])
        for i, block in enumerate(blocks):
            if block.type == "figure":
                figures[name := figure_path(number, i)] = saved(
                    pictures[index].crop(block.boxes[0])
                )
                blocks[i] = replace(block, images=(name,))
        page = with_ids(PageResult(number, *A4, "ok", blocks=tuple(blocks)))
        results.save(with_markdown(page), figures, is_final=True)
    return path


def timed(path, *flags):
    peak, start = TreePeak(), time.monotonic()
    before, used = peak.now(), os.times()
    vllm_ocr("convert", path, "-o", path.parent / "out", "--no-check", *flags, check=True)
    seconds = time.monotonic() - start
    cpu = sum(os.times()[2:4]) - sum(used[2:4])
    megabytes = 1000 * peak.stop()["peak_gb"] - before / 1e6
    return f"{seconds:.1f} s, {cpu:.1f} s of CPU, {megabytes:.0f} MB"


def is_shown(browser, number):
    try:
        return browser.execute_script(_IS_SHOWN % number)
    except JavascriptException:  # The blank page was unloaded while the script ran.
        return False


def browsed(name, review, count):
    with open_browser(name, review.parent, waits=False) as browser:
        start = time.monotonic()
        browser.get(review.as_uri())
        wait_until(lambda: is_shown(browser, 1))
        first = time.monotonic() - start
        browser.execute_script(f"location.hash = 'page-{count}'")
        wait_until(lambda: is_shown(browser, count), 600)
        last = time.monotonic() - start
        turn = sorted(browser.execute_async_script(_TURN) for _ in range(21))[10]
    return f"first page {first:.1f} s, last {last:.1f} s, a turn {turn:.0f} ms"


def measure(folder, count):
    path = write_read_scan(folder, count)
    results = folder / "out" / path.name
    # The first measures every page, and the others use that.
    figures = {
        name: timed(path, "--format", name)
        for name in ("words", "joined", "chunks", "docling", "docx", "csv", "xlsx", "pdf", "review")
    }
    [block, *_] = json.loads((results / ".pages/1.json").read_text())["page"]["blocks"]
    entry = {"page": 1, "block": block["id"], "was": block["text"], "text": "Corrected"}
    (results / "corrections.json").write_text(json.dumps({"corrections": [entry]}))
    figures["all, after a correction"] = timed(path)
    figures["review.html"] = f"{(results / 'review.html').stat().st_size / 1e6:.0f} MB"
    for name in filter(is_installed, PROGRAMS):
        figures[name] = browsed(name, results / "review.html", count)
    return figures


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--pages", type=int, nargs="+", default=[1, 200, 2000])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        figures = {f"{count} pages": measure(Path(folder), count) for count in args.pages}
    report(figures, weights="none: generated readings", as_json=args.json)


if __name__ == "__main__":
    main()
