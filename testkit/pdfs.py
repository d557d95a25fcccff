"""Documents made for tests. A bar at the top of each page tells a stand-in server its number."""

import random

import numpy as np
import pypdfium2
from reportlab.lib.pagesizes import A4
from reportlab.pdfgen.canvas import Canvas

_WORDS = (
    "the a of and in to was were river gauge valley bridge spring morning rain north ridge mill "
    "school autumn water level rose fell steadily after before during measured reported their "
    "which had been higher lower than usual summer bank field station daily monthly total"
)


def sentences(seed, lines):
    words, chance = _WORDS.split(), random.Random(seed)
    return [
        f"{' '.join(chance.sample(words, 6)).capitalize()}, {' '.join(chance.sample(words, 6))}."
        for _ in range(lines)
    ]


def page_text(mark, lines=12):
    return " ".join(sentences(mark, lines))


def write_pdf(path, marks=(1,), *, lines=12, size=A4, draw=None, **settings):
    """One page for each mark, and a blank one for None."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        canvas = Canvas(file, size, invariant=True, **settings)
        for mark in marks:
            if draw:
                draw(canvas)
            elif mark is not None:
                canvas.rect(40, size[1] - 40, 2 * (mark % 250 + 1), 10, stroke=0, fill=1)
                write_lines(canvas, sentences(mark, lines), 40, size[1] - 80)
            canvas.showPage()
        canvas.save()
    return path


def write_lines(canvas, lines, left, top, size=11):
    canvas.setFont("Times-Roman", size)
    for index, line in enumerate(lines):
        canvas.drawString(left, top - 1.35 * size * index, line)


def mark_of(picture):
    """None for a picture without the bar, such as the lower half of a page."""
    row = np.asarray(picture.convert("L").crop((0, 70, picture.width, 71)))[0] < 128
    return round(row.sum() / 4) - 1 if row[80:84].all() and row[80 : 80 + row.sum()].all() else None


def scan(pdf, page=0):
    return pypdfium2.PdfDocument(pdf)[page].render(scale=2).to_pil().convert("RGB")


def write_report_pdf(path, pages=1):
    """The page of which `testkit.outputs.REPORT` is the right reading."""

    def draw(canvas):
        write_lines(canvas, ["Rainfall in the Upper Valley"], 40, 780, size=20)
        write_lines(canvas, ["A well-kept gauge reads h = V / A each day."], 40, 745)
        write_lines(canvas, ["Table 1. Totals in mm."], 40, 703)
        for row, cells in enumerate([("Month", "Ridge"), ("March", "84"), ("April", "112")]):
            for column, cell in enumerate(cells):
                write_lines(canvas, [cell], 40 + 200 * column, 670 - 25 * row)
        write_lines(canvas, ["Figure 1. The ridge."], 65, 231)
        write_lines(canvas, ["R = h1 + h2"], 200, 180)
        canvas.circle(200, 380, 90, fill=1)

    return write_pdf(path, range(pages), draw=draw)


def write_endless_pdf(path, marks=(1, None, 3), depth=6):
    """A page without a mark takes for ever to draw: each form holds the one before ten times."""
    canvas = Canvas(str(path), A4, invariant=True)
    canvas.beginForm("0")
    canvas.rect(0, 0, 500, 500, fill=1)
    canvas.endForm()
    for level in range(1, depth + 1):
        canvas.beginForm(str(level))
        for _ in range(10):
            canvas.doForm(str(level - 1))
        canvas.endForm()
    for mark in marks:
        if mark is None:
            canvas.doForm(str(depth))
        else:
            canvas.rect(40, A4[1] - 40, 2 * (mark + 1), 10, stroke=0, fill=1)
        canvas.showPage()
    canvas.save()
    return path
