"""Pages that are not what they first seem: too large, the wrong way up, or not all drawn."""

from itertools import pairwise

import numpy as np
import pypdf
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont

from testkit.outputs import block
from testkit.pdfs import page_text, scan, sentences, write_lines, write_pdf
from tests.reading.pages.test_pixels import rendered
from tests.support.real_data import real_data
from vllm_deepseek_ocr.reading.ink.blank import is_show_through
from vllm_deepseek_ocr.reading.ink.columns import find_columns
from vllm_deepseek_ocr.reading.ink.masks import find_ink
from vllm_deepseek_ocr.reading.pdf.pages import Pdf

JAPANESE = "川の水位は三日で下がった"


@pytest.fixture
def read(in_virtual_time, memory_engine):
    return lambda file, **settings: in_virtual_time(file, **settings)[0].pages[0]


@pytest.mark.parametrize("with_english", [True, False])
def test_letters_without_a_font_are_told_of_and_taken_from_the_text(read, tmp_path, with_english):
    def draw(canvas):
        pdfmetrics.registerFont(UnicodeCIDFont("HeiseiMin-W3"))
        write_lines(canvas, sentences(0, 12) * with_english, 40, 780)
        canvas.setFont("HeiseiMin-W3", 14)
        canvas.drawString(40, 300, JAPANESE)

    pdf = write_pdf(tmp_path / "a.pdf", draw=draw)
    if np.asarray(scan(pdf))[1050:1090].min() < 128:
        pytest.skip("a Japanese font is installed")
    page = read(pdf)
    assert (page.status, "HeiseiMin-W3" in page.reason) == ("partial", True)
    assert page.markdown == f"{page_text(0)}\n\n" * with_english + JAPANESE


def changed(pdf, change):
    writer = pypdf.PdfWriter(clone_from=pdf)
    change(writer)
    writer.write(pdf)
    return pdf


@pytest.mark.parametrize("is_portfolio", [True, False])
def test_a_portfolio_names_its_files_and_an_attachment_is_no_loss(read, tmp_path, is_portfolio):
    def attach(writer):
        writer.add_attachment("tides.pdf", write_pdf(tmp_path / "b.pdf").read_bytes())
        if is_portfolio:
            name = pypdf.generic.NameObject("/Collection")
            writer.root_object[name] = pypdf.generic.DictionaryObject()

    page = read(changed(write_pdf(tmp_path / "a.pdf"), attach))
    assert page.status == ("partial" if is_portfolio else "ok")
    assert ("tides.pdf" in (page.reason or "")) == is_portfolio


@pytest.mark.parametrize("is_dynamic", [True, False])
def test_an_xfa_form_is_told_of_unless_its_pages_show_it(read, tmp_path, is_dynamic):
    def add_form(writer):
        kinds, name = pypdf.generic, pypdf.generic.NameObject
        form = {name("/Fields"): kinds.ArrayObject(), name("/XFA"): kinds.ArrayObject()}
        writer.root_object[name("/AcroForm")] = kinds.DictionaryObject(form)
        writer.root_object[name("/NeedsRendering")] = kinds.BooleanObject(is_dynamic)

    page = read(changed(write_pdf(tmp_path / "a.pdf"), add_form))
    assert (page.status == "partial", "XFA" in (page.reason or "")) == (is_dynamic, is_dynamic)


@pytest.mark.full
@pytest.mark.parametrize("turn", [0, 90])
def test_little_print_on_a_huge_page_is_read_in_full_detail(read, memory_engine, tmp_path, turn):
    def draw(canvas):
        canvas.translate(7000, 7000)
        canvas.rotate(turn)
        write_lines(canvas, sentences(1, 2), -6000, 6000, 8)
        write_lines(canvas, sentences(2, 1), 3000, -4000, 8)

    texts = [page_text(1, 2), page_text(2, 1)]
    memory_engine.answer = lambda seen: block("text", texts[len(memory_engine.seen) - 1])
    page = read(write_pdf(tmp_path / "a.pdf", size=(14_000, 14_000), draw=draw))
    assert (page.status, page.rotation, page.checked_against) == ("ok", turn, "pdf_text")
    assert [one.text for one in page.blocks] == texts
    for seen, lines in zip(memory_engine.seen, (2, 1), strict=True):
        rows = (np.asarray(seen.picture) < 128).any(1)
        assert 12 * lines < rows.sum() < 20 * lines
    assert page.blocks[1].boxes[0][0] / page.width == pytest.approx(10 / 14, abs=0.01)


@pytest.mark.full
def test_a_huge_page_without_print_is_blank(read, tmp_path):
    assert read(write_pdf(tmp_path / "a.pdf", [None], size=(14_000, 14_000))).status == "blank"


@pytest.mark.parametrize("kind", ["pdf", "png"])
@pytest.mark.full
def test_a_long_strip_is_read_in_parts_that_cut_no_line(tmp_path, kind):
    length = {"pdf": 40_000, "png": 6000}[kind]
    lines = sentences(1, count := int(length / 13.5) - 4)
    path = tmp_path / "a.pdf"
    write_pdf(path, size=(420, length), draw=lambda c: write_lines(c, lines, 10, length - 30, 10))
    if kind == "png":
        scan(path).save(path := tmp_path / "a.png")
    seen = 0
    for _, part in rendered(path).parts:
        rows = (part.pixels < 128).any(1)
        assert (600 < part.pixels.shape[1] < 850, len(rows) < 2200) == (True, True)
        assert not rows[[0, -1]].any()
        seen += (np.diff(np.flatnonzero(rows)) > 4).sum() + 1
    assert seen == count


@pytest.mark.full
def test_a_fine_scan_of_an_ordinary_page_is_read_whole(tmp_path):
    scan(write_pdf(tmp_path / "a.pdf", lines=40)).resize((3573, 5052)).save(tmp_path / "a.jpg")
    page = rendered(tmp_path / "a.jpg")
    assert (page.parts, page.pixels is None) == ((), False)


@pytest.mark.parametrize(("angle", "is_covered"), [(180, False), (90, True), (0, False)])
def test_a_hidden_layer_does_not_decide_which_way_is_up(tmp_path, angle, is_covered):
    picture = scan(write_pdf(tmp_path / "b.pdf", lines=30)).rotate(angle, expand=True)
    size = picture.width / 2, picture.height / 2

    def draw(canvas):
        text = canvas.beginText(40, 500)
        text.setTextRenderMode(0 if is_covered else 3)
        text.textLines(sentences(2, 20))
        canvas.drawText(text)
        canvas.drawInlineImage(picture.convert("L"), 0, 0, *size)

    page = rendered(write_pdf(tmp_path / "a.pdf", size=size, draw=draw))
    assert (page.rotation, page.reference.text) == (angle, "")


@pytest.mark.parametrize("as_scan", [False, True])
@pytest.mark.parametrize("angle", [90, 270])
def test_a_sideways_table_under_an_upright_header_is_turned(tmp_path, angle, as_scan):
    def draw(canvas):
        write_lines(canvas, sentences(1, 3), 40, 810, 9)
        canvas.translate(300, 420)
        canvas.rotate(angle)
        for column in range(3):
            cells = [line.partition(",")[0] + "." for line in sentences(column, 7)]
            write_lines(canvas, cells, 200 * column - 290, 60, 10)

    path = write_pdf(tmp_path / "a.pdf", draw=draw)
    if as_scan:
        scan(path).save(path := tmp_path / "a.png")
    assert rendered(path).rotation == angle


@pytest.mark.parametrize(
    ("is_mirrored", "has_own_print", "is_blank"),
    [(True, False, True), (True, True, False), (False, False, False)],
)
def test_show_through_is_blank_and_faded_print_is_not(
    read, tmp_path, is_mirrored, has_own_print, is_blank
):
    front = scan(write_pdf(tmp_path / "a.pdf", [0], lines=30)).convert("L")
    front = (ImageOps.mirror(front) if is_mirrored else front).filter(ImageFilter.GaussianBlur(1.5))
    noise = np.random.default_rng(0).normal(0, 1.5, front.size[::-1])
    back = Image.fromarray((np.asarray(front) * 0.11 + 212 + noise).astype(np.uint8))
    if has_own_print:
        ImageDraw.Draw(back).text((590, 1590), "7", fill=40, font_size=18)
    back.save(tmp_path / "a.jpg")
    assert (rendered(tmp_path / "a.jpg").pixels is None) == is_blank
    if is_blank:
        page = read(tmp_path / "a.jpg")
        assert (page.status, page.is_doubtful) == ("blank", True)


@pytest.mark.parametrize("kind", ["upside down", "amounts"])
def test_faded_print_that_is_flush_right_is_no_show_through(tmp_path, kind):
    def draw(canvas):
        for row in range(15):
            canvas.drawRightString(450, 700 - 22 * row, f"Lot {3 ** (row + 4)}")

    pdf = write_pdf(tmp_path / "a.pdf", [0], lines=30, draw=draw if kind == "amounts" else None)
    front = scan(pdf).rotate(180 * (kind == "upside down")).filter(ImageFilter.GaussianBlur(1.5))
    assert not is_show_through((np.asarray(front) * 0.11 + 212).astype(np.uint8))


def test_sideways_labels_all_over_a_page_do_not_turn_its_upright_text(tmp_path):
    def draw(canvas):
        write_lines(canvas, sentences(1, 2), 60, 700)
        canvas.rotate(90)
        for bottom in (130, 480):
            write_lines(canvas, [line[:14] for line in sentences(bottom, 25)], bottom, -80, 12)

    assert Pdf(write_pdf(tmp_path / "a.pdf", draw=draw), None).render(1).reference.turn is None


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize(
    "heading", ["", "Notes from the upper valley", "Notes from all over the valley, for spring"]
)
def test_columns_are_cut_apart_under_their_heading(tmp_path, count, heading):
    step = 530 / count

    def draw(canvas):
        write_lines(canvas, [heading], 40, 790, 28)
        for column in range(count):
            lines = [line[: int(step / 4.4)] for line in sentences(column, 45)]
            write_lines(canvas, lines, 40 + step * column, 740, 9)

    ink = find_ink(np.asarray(scan(write_pdf(tmp_path / "a.pdf", draw=draw))))
    boxes = find_columns(ink)
    if heading:
        left, top, right, bottom = boxes.pop(0)
        assert (left, top, right, 100 < bottom < 195) == (0, 0, ink.shape[1], True)
    assert len(boxes) == count
    for column, (left, top, right, bottom) in enumerate(boxes):
        assert left < 2 * (40 + step * column) < right
        assert (top < 195, bottom, ink[top:, left].any()) == (True, len(ink), False)


@pytest.mark.parametrize(("lefts", "is_ruled"), [((20, 210, 400), True), ((20, 390), False)])
def test_ruled_and_uneven_columns_are_cut_apart(lefts, is_ruled):
    ink = np.zeros((800, 600), np.uint8)
    ink[20:40, 20:560] = 1
    for left, after in pairwise((*lefts, 590)):
        ink[60:760, left : after - 20] = (np.arange(700) % 12 < 7)[:, None]
        ink[55:770, after - 10] = is_ruled and after < 590
    heading, *columns = find_columns(ink)
    assert 40 <= heading[3] <= 60
    assert [box[0] for box in columns] == pytest.approx([0, *(x - 10 for x in lefts[1:])], abs=2)


def test_reported_cases():
    pages = {name: rendered(real_data("faults") / name) for name in REPORTED}
    assert {n: (p.rotation, p.pixels is None, len(p.losses)) for n, p in pages.items()} == REPORTED


REPORTED = {
    "hidden_layer.pdf": (180, False, 0),
    "sideways_table.pdf": (90, False, 0),
    "show_through.jpg": (0, True, 0),
    "portfolio.pdf": (0, False, 1),
    "xfa_form.pdf": (0, False, 1),
}
