"""searchable.pdf, searched with PDFium, and the word boxes in the JSON."""

import numpy as np
import pikepdf
import pypdfium2
import pytest
from PIL import Image, ImageFilter

from testkit.articles import write_article
from testkit.books import write_book
from testkit.command import pages_in, report_in
from testkit.outputs import block, grounded
from testkit.pdfs import page_text, scan, write_lines, write_pdf
from testkit.typesetting import Typesetter
from tests.support.checking import RAIN, RIVER
from vllm_deepseek_ocr.apps.batch.report import DocumentReport, Report

pytestmark = pytest.mark.usefixtures("inline_workers")


def found(pdf, words, number=0):
    """For each, the middle of every place that a search finds, in points as the page is shown."""
    page = pypdfium2.PdfDocument(pdf)[number]
    layer, size = page.get_textpage(), [round(side) for side in page.get_size()]
    convert, places = pypdfium2.PdfPosConv(page, (0, 0, *size, 0)), {}
    for word in words:
        search, places[word] = layer.search(word), []
        while hit := search.get_next():
            boxes = np.array([layer.get_charbox(i, loose=True) for i in range(hit[0], sum(hit))])
            places[word].append(convert.to_bitmap(*(boxes.min(0)[:2] + boxes.max(0)[2:]) / 2))
    return places


def share_in_place(original, searchable, words, reach=(20, 7)):
    truth, ours = found(original, words), found(searchable, words)
    near = [
        any(abs(x - a) <= reach[0] and abs(y - b) <= reach[1] for a, b in ours[word])
        for word in words
        for x, y in truth[word]
    ]
    assert len(near) > 20
    return np.mean(near)


def words_of(blocks, script="latin"):
    text = " ".join(one.text for one in blocks if one.type != "table")
    if script == "chinese":
        return [text[i : i + 3] for i in range(0, len(text) - 3, 7) if text[i : i + 3].isalpha()]
    return sorted({word for word in text.split() if len(word) > 3 and word.isalpha()})


@pytest.mark.parametrize("script", ["latin", "chinese", "hebrew"])
def test_a_scans_words_are_found_where_they_are_printed(run, stand_in, tmp_path, out, script):
    blocks = write_book(original := tmp_path / "book.pdf", 11, 3, script).pages[0]
    scan(original).save(tmp_path / "a.png", dpi=(144, 144))
    stand_in.answer = lambda seen: grounded(blocks)
    run(tmp_path / "a.png", format="pdf", check=False, keep_orientation=True)
    searchable = out / "a.png/searchable.pdf"
    assert share_in_place(original, searchable, words_of(blocks, script)) >= 0.9
    pixels = [np.asarray(scan(pdf).resize((119, 168)), float) for pdf in (original, searchable)]
    assert abs(pixels[0] - pixels[1]).mean() < 2
    [page] = pages_in(out / "a.png")
    title = "".join(
        w["text"] + " " * w["space_after"] for w in page["words"] if w["block"] == "p1-b1"
    )
    assert title.strip() == blocks[0].text


@pytest.mark.parametrize(("rotate", "turn"), [(90, 0), (180, 180), (270, 0), (0, 90)])
def test_a_turned_and_cropped_pdf_keeps_its_page(run, stand_in, tmp_path, out, rotate, turn):
    """`rotate` is the PDF's own, and `turn` is what its page then still needs."""
    page = Typesetter(tmp_path / "original.pdf", turn=turn)
    for text in (RAIN, RIVER, page_text(1, 20)):
        page.paragraph(text)
    picture = scan(page.save()).rotate(rotate, expand=True)
    picture.save(tmp_path / "a.pdf", resolution=144)
    with pikepdf.open(tmp_path / "a.pdf", allow_overwriting_input=True) as pdf:
        own = pdf.pages[0]
        own.contents_add(b"1 0 0 1 50 30 cm ", prepend=True)
        width, height = map(float, own.MediaBox[2:])
        own.MediaBox, own.CropBox = [0, 0, 2000, 2000], [50, 30, 50 + width, 30 + height]
        own.Rotate = rotate
        pdf.save(encryption=pikepdf.Encryption(owner="o", user=""))
    stand_in.answer = lambda seen: grounded(page.blocks)
    [document] = run(tmp_path / "a.pdf", format="pdf", check=False)
    searchable, reach = out / "a.pdf/searchable.pdf", (7, 20) if turn == 90 else (20, 7)
    assert document.pages[0].rotation == turn
    assert share_in_place(page.path, searchable, words_of(page.blocks), reach) >= 0.9
    assert scan(searchable) == scan(tmp_path / "a.pdf")
    assert pikepdf.open(searchable).is_encrypted


def text_of(pdf, number=0):
    return pypdfium2.PdfDocument(pdf)[number].get_textpage().get_text_range()


def test_a_page_with_good_text_gets_no_second_layer(run, stand_in, tmp_path, out):
    blocks = write_article(pdf := tmp_path / "a.pdf", 0)
    stand_in.answer = lambda seen: grounded(blocks)
    run(pdf, format="pdf")
    assert text_of(out / "a.pdf/searchable.pdf") == text_of(pdf)


def test_a_folder_of_all_kinds_becomes_one_pdf_and_a_second_pass_adds_nothing(
    run, stand_in, tmp_path, out
):
    folder = write_pdf(tmp_path / "book/1.pdf", [1]).parent
    scan(write_pdf(tmp_path / "b.pdf", [2])).save(folder / "2.jpg")
    (folder / "3.png").write_bytes(b"broken")
    attack = ") Tj /Evil Do \\ \U00020bb7"
    stand_in.answer = lambda seen: block(
        "text", f"{page_text(seen.mark)} {attack}", (60, 80, 940, 300)
    )
    run(folder, as_one_document=True, format="pdf", check=False)
    texts = [text_of(first := out / "book/searchable.pdf", number) for number in range(3)]
    assert (texts[0], texts[2]) == (text_of(folder / "1.pdf"), "")
    assert texts[1].split() == f"{page_text(2)} {attack}".split()
    run(first, format="pdf", check=False)
    assert text_of(out / "searchable.pdf/searchable.pdf", 1) == texts[1]


def test_a_fine_grid_that_a_poor_scan_has_broken_is_not_taken_for_letters(
    run, stand_in, tmp_path, out
):
    page = Typesetter(tmp_path / "original.pdf", "Helvetica", 9)
    page.canvas.setLineWidth(0.4)
    page.table([[f"Row{i:02}", f"Mended{i:02}", f"{i * 37:04}.50"] for i in range(20)])
    grey = np.asarray(scan(page.save()).convert("L").filter(ImageFilter.GaussianBlur(0.7)))
    noisy = grey * 0.7 + 30 + np.random.default_rng(0).normal(0, 14, grey.shape)
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(tmp_path / "a.png", dpi=(144, 144))
    stand_in.answer = lambda seen: grounded(page.blocks)
    run(tmp_path / "a.png", format="pdf", check=False, keep_orientation=True)
    assert (
        share_in_place(page.path, out / "a.png/searchable.pdf", text_of(page.path).split()) >= 0.9
    )


def test_the_report_names_pages_with_hidden_text(command, stand_in, tmp_path, out):
    def draw(canvas):
        write_lines(canvas, [page_text(0, 1)], 40, 760)
        if canvas.getPageNumber() != 2:
            write_lines(canvas, ["The informant lives above the tannery."], 40, 700)
            canvas.rect(35, 690, 300, 25, stroke=0, fill=1)

    stand_in.answer = lambda seen: block("text", page_text(0, 1), (55, 80, 940, 105))
    path = write_pdf(tmp_path / "a.pdf", range(4), draw=draw)
    words = "convert", path, "-o", out, "--server", stand_in.url, "--no-check", "--pages=1-2"
    assert (command(*words)[0], report_in(out)["documents"][0]["notes"]) == (0, [])
    for flags in (["--format=pdf"], []):
        assert command(*words, *flags)[0] == 0
        [note] = report_in(out)["documents"][0]["notes"]
        assert "covered or hidden text on pages 1, 3-4." in note
    assert note in Report([DocumentReport("a.pdf", notes=[note])]).summary()
    (out / "a.pdf/searchable.pdf").unlink()
    assert (command(*words)[0], report_in(out)["documents"][0]["notes"]) == (0, [])
