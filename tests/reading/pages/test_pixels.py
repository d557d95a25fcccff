"""Blank pages, orientation and cutting, from pixels alone."""

import io
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from testkit.data import A4, blotches, saved
from testkit.pdfs import scan, sentences, write_lines, write_pdf
from tests.support.real_data import real_data
from vllm_deepseek_ocr.reading.ink.blank import is_blank
from vllm_deepseek_ocr.reading.ink.columns import halves
from vllm_deepseek_ocr.reading.ink.lines import find_marks
from vllm_deepseek_ocr.reading.ink.masks import find_bands, find_components, find_ink
from vllm_deepseek_ocr.reading.rendering import rendering
from vllm_deepseek_ocr.reading.rendering.sources import inspect


@pytest.fixture
def without_tesseract(monkeypatch):
    monkeypatch.setenv("PATH", "")


@pytest.fixture
def page(tmp_path):
    return scan(write_pdf(tmp_path / "page.pdf", lines=30))


def rendered(path, number=1):
    return rendering.render(inspect(path, None), number, may_turn=True)


def paper(shade=255, noise=0):
    grain = np.random.default_rng(0).normal(shade, noise, A4[::-1])
    return Image.fromarray(grain.clip(0, 255).astype(np.uint8)).convert("RGB")


def marked(picture, text, place=(590, 1600), fill="black"):
    ImageDraw.Draw(picture).text(place, text, fill=fill, font_size=16)
    return picture


def dusty_with_a_dark_edge():
    picture = paper(235, 3)
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 0, 14, A4[1]), "black")
    for x, y in np.random.default_rng(1).integers(60, 1100, (30, 2)).tolist():
        pen.ellipse((x, y, x + 2, y + 2), "black")
    return picture


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (paper, True),
        (lambda: paper(0), True),
        (lambda: Image.open(io.BytesIO(saved(paper(225, 6), "JPEG", quality=60))), True),
        (dusty_with_a_dark_edge, True),
        (lambda: Image.new("RGB", (1, 1), "white"), True),
        (lambda: marked(paper(), "7"), False),
        (lambda: marked(paper(225, 4), "7"), False),
        (lambda: marked(paper(), "In the margin", (500, 12)), False),
        (lambda: marked(paper(), "Faint pencil", fill=(215, 215, 215)), False),
        (lambda: marked(paper(230, 5), "Faded print", fill=(200, 200, 200)), False),
        (lambda: marked(paper(), "Yellow on white", fill="yellow"), False),
        (lambda: marked(paper(0), "White on black", fill="white"), False),
        (lambda: marked(Image.new("RGB", A4, (0, 130, 0)), "Red on green", fill="red"), False),
        (lambda: blotches(*A4).filter(ImageFilter.GaussianBlur(25)), False),
    ],
)
def test_blank(make, expected):
    assert is_blank(np.asarray(make())) is expected


@pytest.mark.usefixtures("without_tesseract")
@pytest.mark.parametrize("angle", [0, 90, 180, 270])
@pytest.mark.parametrize("kind", ["clean", "skewed", "negative"])
def test_a_scan_is_turned_upright(page, tmp_path, angle, kind):
    if kind == "skewed":
        page = page.rotate(2, Image.Resampling.BICUBIC, fillcolor="white")
    page = ImageOps.invert(page) if kind == "negative" else page
    page.rotate(angle, expand=True).save(tmp_path / "scan.png")
    result = rendered(tmp_path / "scan.png")
    assert (result.rotation, result.size) == (angle, page.size)
    assert Image.fromarray(result.pixels).convert("RGB").tobytes() == page.tobytes()


@pytest.mark.parametrize("angle", [0, 90, 180, 270])
@pytest.mark.parametrize("page_rotation", [0, 90, 180])
@pytest.mark.parametrize("words", ["MMMM", "MMMM " * 8])
def test_a_text_layer_tells_the_orientation(tmp_path, angle, page_rotation, words):
    """These letters have no ascenders and no stops, so the pixels cannot tell."""

    def draw(canvas):
        canvas.setPageRotation(page_rotation)
        canvas.translate(300, 300)
        canvas.rotate(angle)
        write_lines(canvas, [words] * 8, -150, 50, size=8)

    result = rendered(write_pdf(tmp_path / "a.pdf", size=(600, 600), draw=draw))
    assert result.rotation == (angle - page_rotation) % 360


@pytest.mark.usefixtures("without_tesseract")
def test_an_upright_stamp_does_not_hold_a_scan_sideways(page, tmp_path):
    def draw(canvas):
        canvas.drawInlineImage(page.rotate(90, expand=True), 0, 0, 842, 595)
        canvas.drawString(700, 20, "EXHIBIT 000123")

    assert rendered(write_pdf(tmp_path / "a.pdf", size=(842, 595), draw=draw)).rotation == 90


@pytest.mark.usefixtures("without_tesseract")
def test_letters_that_hang_low_are_not_taken_for_an_upturned_page(tmp_path):
    """As in Cyrillic and Greek, there are more descenders than ascenders."""
    lines = ["pure grape syrup, a gray puppy, any young spy, your happy query."] * 30
    pdf = write_pdf(tmp_path / "a.pdf", draw=lambda canvas: write_lines(canvas, lines, 40, 700))
    scan(pdf).save(tmp_path / "a.png")
    assert rendered(tmp_path / "a.png").rotation == 0


@pytest.mark.usefixtures("without_tesseract")
def test_a_chart_with_sideways_labels_stays_upright(tmp_path):
    def draw(canvas):
        write_lines(canvas, ["Rainfall at each of the gauges in spring"], 100, 700, 14)
        canvas.rotate(90)
        write_lines(canvas, [line[:9] for line in sentences(1, 25)], 200, -80, 14)

    scan(write_pdf(tmp_path / "a.pdf", draw=draw)).save(tmp_path / "a.png")
    assert rendered(tmp_path / "a.pdf").rotation == rendered(tmp_path / "a.png").rotation == 0


@pytest.mark.skipif(not shutil.which("tesseract"), reason="Tesseract is not installed")
def test_tesseract_decides_where_the_marks_do_not(tmp_path):
    lines = [line.replace(",", "").replace(".", "") for line in sentences(1, 40)]
    pdf = write_pdf(tmp_path / "a.pdf", draw=lambda canvas: write_lines(canvas, lines, 40, 800, 14))
    scan(pdf).rotate(180).save(tmp_path / "a.png")
    assert rendered(tmp_path / "a.png").rotation == 180


@pytest.mark.full
@pytest.mark.usefixtures("without_tesseract")
def test_real_files_are_turned_only_where_they_need_it():
    cardinal = real_data("files/public/cardinal.pdf")
    assert [rendered(cardinal, n).rotation for n in (1, 2, 3, 4)] == [0, 270, 180, 90]
    others = [*real_data("files/public").iterdir(), *real_data("accuracy").glob("*.pdf")]
    for file in others:
        if file.name not in ("cardinal.pdf", "invalid.pdf", "linn.txt"):
            result = rendered(file)
            assert (result.rotation, result.pixels is None) == (
                0,
                file.name == "no_contents.pdf",
            ), file.name


def test_a_page_is_cut_between_lines_and_near_the_middle_of_its_ink(page):
    ink = find_ink(np.asarray(page))
    (_, _, width, cut), lower = halves(ink)
    assert (width, lower) == (A4[0], (0, cut, *A4))
    assert not ink[cut].any()
    assert 0.29 < ink[:cut].sum() / ink.sum() < 0.71


@pytest.mark.parametrize(("columns", "is_cut_down"), [((40, 320), True), ((40, 220, 400), False)])
def test_two_columns_are_cut_apart_but_a_tables_are_not(tmp_path, columns, is_cut_down):
    def draw(canvas):
        for left in columns:
            write_lines(canvas, [line[:30] for line in sentences(left, 40)], left, 780)

    first, _ = halves(find_ink(np.asarray(scan(write_pdf(tmp_path / "a.pdf", draw=draw)))))
    assert (400 < first[2] < 640) if is_cut_down else (first[2] == A4[0])


def test_a_rule_is_taken_out_where_it_is_and_a_thick_stroke_stays_whole():
    page = np.full((900, 700, 3), 255, np.uint8)
    page[100:300, 400:402] = page[500:560, 200:212] = 0
    marks = find_marks(page, (700, 900))
    assert marks.boxes.tolist() == [[200, 500, 212, 560]]
    assert marks.rules.tolist() == [[399, 99, 403, 301]]  # With a pixel around it.


def test_bands_are_split_only_at_steps_over_the_gap():
    is_inked = np.array([0, 1, 1, 0, 1, 0, 0, 1], bool)
    assert np.transpose(find_bands(is_inked)).tolist() == [[1, 3], [4, 5], [7, 8]]
    assert np.transpose(find_bands(is_inked, 2)).tolist() == [[1, 5], [7, 8]]
    assert np.transpose(find_bands(np.zeros(3, bool))).tolist() == []


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (60, 45)])
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_marks_are_measured_as_opencv_measures_them(shape, share):
    mask = (np.random.default_rng(0).random(shape) < share).view(np.uint8)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
    marks = find_components(mask)
    assert np.array_equal(marks.labels, labels)
    assert np.array_equal(
        np.column_stack([marks.boxes[:, :2], marks.sizes, marks.areas]), stats[1:]
    )
