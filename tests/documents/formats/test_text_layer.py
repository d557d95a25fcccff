"""Where a searchable PDF's words lie, which of them it gets, and the order that programs read."""

import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from reportlab.lib import colors
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Table

from testkit.outputs import grounded
from testkit.pdfs import page_text, scan
from testkit.typesetting import HEIGHT, WIDTH, Typesetter
from tests.documents.formats.test_searchable import share_in_place, text_of
from tests.support.checking import RAIN, RIVER
from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.text import tables

pytestmark = pytest.mark.usefixtures("inline_workers")
full = pytest.mark.full

RECEIPT = "Received nineteen crates of quinces from the river"


@pytest.fixture
def searchable(run, stand_in, out):
    def convert(path, blocks):
        stand_in.answer = lambda seen: grounded(blocks)
        run(path, format="pdf", check=False, keep_orientation=True)
        return out / path.name / "searchable.pdf"

    return convert


def skewed(page, degrees):
    """Scan a page askew. Return the picture's path, and the blocks with their new boxes."""
    picture = scan(page.save()).rotate(degrees, Image.Resampling.BICUBIC, fillcolor="white")
    picture.save(path := page.path.with_suffix(".png"), dpi=(144, 144), compress_level=1)
    middle, turn = complex(*picture.size) / 2, np.exp(-1j * np.radians(degrees))

    def moved(box):
        corners = [(complex(x, y) - middle) * turn + middle for x in box[::2] for y in box[1::2]]
        return Box.around((one.real, one.imag) * 2 for one in corners)

    return path, [replace(one, boxes=(moved(one.boxes[0]),)) for one in page.blocks]


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs poppler-utils")
@pytest.mark.parametrize(
    ("degrees", "leading"),
    [(1.3, 1.5), *(pytest.param(*one, marks=full) for one in [(0, 1.2), (0, 2), (-0.7, 1.2)])],
)
def test_pdftotext_reads_two_columns_in_order(searchable, tmp_path, degrees, leading):
    page = Typesetter(tmp_path / "a.pdf", leading=leading)
    for column in range(2):
        page.column(column, 2, 70)
        page.width += 6  # This narrows the gutter.
        for share in [(8, 16, 12), (18, 6, 12)][column]:  # Poppler takes level ones for a table.
            page.paragraph(page_text(share + column, round(share / leading)))
    path = searchable(*skewed(page, degrees))
    text = subprocess.check_output(["pdftotext", path, "-"], text=True)
    assert text.split() == " ".join(one.text for one in page.blocks).split()


def test_pdfium_keeps_apart_skewed_lines_that_end_level_with_the_next(searchable, tmp_path):
    page = Typesetter(tmp_path / "a.pdf")
    page.paragraph(text := page_text(1, 12))
    assert text_of(searchable(*skewed(page, -1.7))).split() == text.split()


@pytest.mark.parametrize(
    ("weight", "fill", "ink"),
    [
        (0.25, colors.black, colors.white),
        pytest.param(2.5, colors.lightgrey, colors.black, marks=full),
    ],
)
def test_a_ruled_tables_words_lie_on_their_print(searchable, tmp_path, weight, fill, ink):
    rows = [["Station", "Rainfall by season", "", ""], ["Name", "Spring", "Summer", "Remark"]]
    rows += [
        [f"Gauge{i:02}", f"{i * 37:03}.50", f"{i * 53:03}.25", f"Moved{i:02}" * (i % 3 == 0)]
        for i in range(10)
    ]
    rows.insert(6, ["Stations beyond northern ridges", "", "", ""])
    style = [
        ("GRID", (0, 0), (-1, -1), weight, colors.grey),
        ("BACKGROUND", (0, 0), (-1, 1), fill),
        ("TEXTCOLOR", (0, 0), (-1, 1), ink),
        ("ALIGN", (1, 2), (1, -1), "RIGHT"),
        *((f"{side}PADDING", (0, 0), (-1, -1), 2) for side in ("LEFT", "RIGHT")),
        *(("SPAN", (1, 0), (3, 0)), ("SPAN", (0, 6), (3, 6))),
    ]
    table, canvas = Table(rows, [60] * 4, style=style), Canvas(str(original := tmp_path / "a.pdf"))
    width, height = table.wrapOn(canvas, 500, 700)
    table.drawOn(canvas, 60, HEIGHT - 70 - height)
    canvas.save()
    scan(original).save(tmp_path / "a.png", dpi=(144, 144), compress_level=1)
    cells = [[tables.Cell(text) for text in row] for row in rows]
    cells[0][1:], cells[6] = [tables.Cell(rows[0][1], columns=3)], [tables.Cell(rows[6][0], 1, 4)]
    box = Box.rounded((120, 140, 120 + 2 * width, 140 + 2 * height))
    path = searchable(tmp_path / "a.png", [Block("table", (box,), tables.to_html(cells))])
    words = [word for word in text_of(original).split() if len(word) > 3]
    assert share_in_place(original, path, words, (6, 4)) >= 0.97


def test_only_a_picture_among_typeset_text_gets_words_and_only_once(searchable, tmp_path):
    receipt = Typesetter(tmp_path / "receipt.pdf")
    receipt.y = 300
    receipt.paragraph(RECEIPT)
    picture = scan(receipt.save()).crop((100, 580, 700, 660))
    page = Typesetter(tmp_path / "a.pdf")
    for text in (RAIN, RIVER):
        page.paragraph(text)
    page.canvas.drawImage(ImageReader(picture), 50, HEIGHT - 330, 300, 40)
    blocks = [*page.blocks, *receipt.blocks]
    first = searchable(page.save(), blocks)
    assert sorted(text_of(first).split()) == sorted(f"{text_of(page.path)} {RECEIPT}".split())
    assert text_of(searchable(first, blocks)) == text_of(first)


@full
def test_a_scan_under_a_typeset_stamp_gets_all_its_words_but_the_stamps(searchable, tmp_path):
    original = Typesetter(tmp_path / "original.pdf")
    original.paragraph(RAIN)
    page = Typesetter(tmp_path / "a.pdf")
    page.canvas.drawImage(ImageReader(scan(original.save())), 0, 0, WIDTH, HEIGHT)
    page.y = 700
    page.paragraph(RECEIPT)
    path = searchable(page.save(), [*original.blocks, *page.blocks])
    assert sorted(text_of(path).split()) == sorted(f"{RAIN} {RECEIPT}".split())


def test_a_correction_is_added_only_where_the_pdfs_text_lacks_it(searchable, tmp_path):
    page = Typesetter(tmp_path / "a.pdf")
    page.paragraph(RAIN)
    page.paragraph(RECEIPT)
    misread = RECEIPT.replace("crates", "grates")
    blocks = [page.blocks[0], replace(page.blocks[1], text=misread)]
    path = searchable(page.save(), blocks)
    assert text_of(path) == text_of(page.path)
    text = RECEIPT.replace("quinces", "medlars")
    entry = {"page": 1, "block": "p1-b2", "was": misread, "text": text}
    path.with_name("corrections.json").write_text(json.dumps({"corrections": [entry]}))
    searchable(page.path, blocks)
    assert sorted(text_of(path).split()) == sorted(f"{text_of(page.path)} medlars".split())
