"""What checking against a PDF's text adds to a page, in CPU time."""

import time
from contextlib import closing
from statistics import mean, median

import cv2
import pypdfium2

from benchmarks.findings.corpus import checked
from testkit.articles import Author
from testkit.planting import drop_block, misread
from testkit.typesetting import Typesetter
from vllm_deepseek_ocr.core.imaging.packing import packed
from vllm_deepseek_ocr.reading.checking.check import check
from vllm_deepseek_ocr.reading.pdf import visibility
from vllm_deepseek_ocr.reading.rendering import rendering
from vllm_deepseek_ocr.reading.rendering.sources import inspect
from vllm_deepseek_ocr.reading.rendering.worker_memory import keep_freed_memory

_TRIES = 3  # The quickest counts.


def per_page(samples):
    own = (s for s in samples if check(s.reading, s.page).checked_against == "pdf_text")
    times = [_steps(s.source, s.number, s.reading) for s in own]
    if not times:
        return {}
    totals = [sum(one.values()) for one in times]
    figures = {"mean": mean(totals), "typical": median(totals), "most": max(totals)}
    figures |= {name: mean(one[name] for one in times) for name in times[0]}
    return {"pages": len(times)} | {name: round(value, 1) for name, value in figures.items()}


def growth(folder, chance):
    """Return the time for a page with ten times the text and errors, over an ordinary page's."""

    def total(times):
        page = Typesetter(folder / f"dense-{times}.pdf", size=10 / times**0.5)
        author = Author(times)
        for column in range(columns := round(times**0.5)):
            page.column(column, columns, 70)
            for _ in range(10 * times // columns):
                page.paragraph(" ".join(author.words(12) + "." for _ in range(4)))
        source, blocks = inspect(page.save(), None), page.blocks
        for error in [drop_block, misread, misread] * times:
            blocks = error(blocks, chance).blocks
        return sum(_steps(source, 1, blocks).values())

    return round(total(10) / total(1), 1)


def _steps(source, number, blocks):
    """Time all that rendering does beyond drawing and packing the page, and then the checker."""

    def render():
        return rendering.render(source, number, may_turn=True, to_check=True)

    def draw():
        with closing(document[number - 1]) as own:
            scale = max(page.size) / max(own.get_size())
            return packed(visibility.draw(own, scale))

    cv2.setNumThreads(1)  # As in a worker.
    keep_freed_memory()
    page = render()
    with closing(pypdfium2.PdfDocument(source.path)) as document:
        preparing = _milliseconds(render) - _milliseconds(draw)
    return {"preparing": preparing, "comparing": _milliseconds(lambda: checked(blocks, page))}


def _milliseconds(work):
    def once():
        started = time.process_time()
        work()
        return 1000 * (time.process_time() - started)

    return min(once() for _ in range(_TRIES))
