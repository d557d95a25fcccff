"""What checking adds to a page, in CPU time."""

import time
from contextlib import closing
from statistics import mean

import cv2
import pypdfium2

from benchmarks.findings.corpus import checked
from testkit.articles import Author
from testkit.planting import drop_block, misread
from testkit.typesetting import Typesetter
from vllm_deepseek_ocr.pages import rendering
from vllm_deepseek_ocr.pages.pdf_words import read_words
from vllm_deepseek_ocr.pages.sources import inspect


def milliseconds(work):
    def once():
        started = time.process_time()
        work()
        return 1000 * (time.process_time() - started)

    return min(once() for _ in range(3))


def steps(source, number, page, blocks):
    cv2.setNumThreads(1)  # As in a worker.
    with closing(pypdfium2.PdfDocument(source.path)) as document:
        layer = document[number - 1].get_textpage()
        words = milliseconds(lambda: read_words(layer, page.size, page.rotation))
    ink = milliseconds(lambda: rendering.with_edges(page))
    return {"words": words, "ink": ink, "comparing": milliseconds(lambda: checked(blocks, page))}


def per_page(samples):
    times = [steps(s.source, s.number, s.page, s.as_read or s.blocks) for s in samples]
    totals = [sum(one.values()) for one in times]
    means = {name: round(mean(one[name] for one in times), 1) for name in times[0]}
    return {"mean": round(mean(totals), 1), "most": round(max(totals), 1), **means}


def growth(folder, chance):
    """The time for a page with ten times the text and the errors, over that for an ordinary one."""

    def total(times):
        page, author = (
            Typesetter(folder / f"dense-{times}.pdf", size=10 / times**0.5),
            Author(times),
        )
        for column in range(columns := round(times**0.5)):
            page.column(column, columns, 70)
            for _ in range(10 * times // columns):
                page.paragraph(" ".join(author.words(12) + "." for _ in range(4)))
        source, blocks = inspect(page.save(), None), page.blocks
        for error in [drop_block, misread, misread] * times:
            blocks = error(blocks, chance).blocks
        return sum(steps(source, 1, rendering.render(source, 1, False, True), blocks).values())

    return round(total(10) / total(1), 1)
