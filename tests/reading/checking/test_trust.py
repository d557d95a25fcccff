"""What a PDF's text says and its page does not show never overwrites the model's words."""

import string

import pypdfium2
import pytest
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase.pdfmetrics import stringWidth

from testkit.pdfs import scan
from testkit.typesetting import HEIGHT, WIDTH, Typesetter, font_with
from tests.support.checking import NOTE, RAIN, RIVER, changed, checked, rendered
from vllm_deepseek_ocr.core.schema import Block

WRONG = RIVER.replace("six", "ten").replace("school", "chapel")


def garbled(name, letters):
    """Return a garbled font, and the table that turns a text into the codes that print it."""
    shapes = dict(zip(letters, string.ascii_lowercase, strict=True))
    return font_with(name, shapes), str.maketrans({v: k for k, v in shapes.items()})


@pytest.mark.parametrize(
    "letters",
    [
        "defghijklmnopqrstuvwxyzabc",
        "ebcdifghojklmnupqrstavwxyz",
        "".join(map(chr, range(0xE000, 0xE01A))),
        "".join(map(chr, range(0x430, 0x44A))),
        "f;dl%g^ij<km{nop&qr}st|u=v",
    ],
    ids=["shifted", "vowels", "private", "cyrillic", "legacy"],
)
def test_a_garbled_font_changes_nothing_while_the_others_repair(page, letters):
    font, table = garbled(f"garbled{ord(letters[0])}", letters)
    page.paragraph(RAIN)
    page.paragraph(RIVER, font=font, printed=RIVER.translate(table))
    blocks, findings = checked(page, changed(page.blocks, "gauge", "gouge"))
    assert blocks == page.blocks
    assert [one for one in findings if one[3]] == [("misread", "gouge", "gauge", True)]
    assert {kind for kind, *_ in findings} == {"misread"}


@pytest.mark.parametrize("letters", ["defghijklmnopqrstuvwxyzabc", "f;dl%g^ij<km{nop&qr}st|u=v"])
def test_a_dropped_passage_in_a_garbled_font_is_found_and_not_put_back(page, letters):
    font, table = garbled(f"garbled{ord(letters[0])}", letters)
    page.paragraph(RAIN)
    page.paragraph(RIVER, font=font, printed=RIVER.translate(table))
    assert checked(page, page.blocks[:1]) == (page.blocks[:1], [("omitted", "", "", False)])


def test_a_font_with_faulty_ligatures_or_digits(page):
    font = font_with("faulty", {"7": "1"})
    text = f"{RAIN} The first flood of 1901 filled the office by 11."
    page.paragraph(text, font=font, printed=text.replace("fi", "").replace("1", "7"))
    assert checked(page, page.blocks)[0] == page.blocks


def hide(page, how):
    canvas, top = page.canvas, page.y
    canvas.saveState()
    if how == "invisible":
        canvas.addLiteral("3 Tr")
    elif how == "clear":
        canvas.setFillAlpha(0)
    elif how == "white":
        canvas.setFillGray(1)
    elif how == "off the page":
        canvas.translate(WIDTH, 0)
    page.paragraph(WRONG)
    canvas.restoreState()
    if how in ("blacked out", "painted over"):
        canvas.saveState()
        canvas.setFillGray(how == "painted over")
        canvas.rect(50, HEIGHT - page.y, WIDTH - 100, page.y - top + 2, stroke=0, fill=1)
        canvas.restoreState()
    page.blocks.pop()
    return top


@pytest.mark.parametrize("how", ["invisible", "clear", "white", "off the page", "blacked out"])
def test_hidden_text_is_not_brought_out(page, how):
    page.paragraph(RAIN)
    hide(page, how)
    page.paragraph(NOTE)
    assert checked(page, page.blocks) == (page.blocks, [])


@pytest.mark.parametrize("how", ["invisible", "white", "painted over"])
def test_hidden_text_under_other_text_corrects_nothing(page, how):
    page.paragraph(RAIN)
    page.y = hide(page, how)
    page.paragraph(RIVER)
    assert checked(page, page.blocks) == (page.blocks, [])


@pytest.mark.parametrize("how", ["invisible", "clear", "under the scan"])
def test_an_old_ocr_layer_makes_the_page_a_scan(page, tmp_path, how):
    page.paragraph(RIVER)
    picture, layered = ImageReader(scan(page.save())), Typesetter(tmp_path / "layered.pdf")
    if how == "under the scan":
        hide(layered, how)
    layered.canvas.drawImage(picture, 0, 0, WIDTH, HEIGHT)
    if how != "under the scan":
        hide(layered, how)
    assert checked(layered, page.blocks) == (page.blocks, [])
    assert rendered(layered).is_scan


def test_words_in_a_picture_are_not_taken_for_invented(page, tmp_path):
    page.y = 300
    page.paragraph(RIVER)
    mixed = Typesetter(tmp_path / "mixed.pdf")
    mixed.canvas.drawImage(ImageReader(scan(page.save())), 0, 0, WIDTH, HEIGHT)
    mixed.paragraph(RAIN)
    for read in (page.blocks[0], Block("text", text=RIVER)):
        assert checked(mixed, [*mixed.blocks, read]) == ([*mixed.blocks, read], [])
    assert checked(mixed, mixed.blocks)[1] == [("omitted", "", "", False)]


def test_a_reading_that_has_nothing_in_common_with_the_page_stays_a_finding(page):
    page.paragraph(RAIN)
    blocks = changed(page.blocks, RAIN, "Purple walruses seldom juggle frozen lanterns at night.")
    repaired, findings = checked(page, blocks)
    assert repaired == blocks
    assert ("omitted", "", RAIN, False) in findings


def test_accents_that_are_printed_apart_from_their_letters(page):
    page.paragraph(RAIN)
    page.label("It was measured by M", 60, 200, 10)
    x = 60 + stringWidth("It was measured by M", "Times-Roman", 10)
    page.label("\xa8", x + 0.8, 200, 10)
    page.label("uller at the mill.", x, 200, 10)
    right = [*page.blocks, Block("text", text="It was measured by Müller at the mill.")]
    assert checked(page, right) == (right, [])
    assert checked(page, changed(right, "ü", "u"))[0] == right


def test_a_cropped_and_turned_page(page):
    page.paragraph(RAIN)
    page.y = 300
    page.paragraph(RIVER)
    document = pypdfium2.PdfDocument(page.save().read_bytes())
    document[0].set_cropbox(40, 20, WIDTH, HEIGHT - 150)
    document[0].set_rotation(90)
    document.save(page.path)
    [block], _ = checked(page, [])
    assert block.text == RIVER
    assert block.boxes[0][:2] == pytest.approx((40, 300), abs=6)


@pytest.mark.parametrize("name", ["Li", "42", "B.", "Smith"])
def test_a_short_word_under_a_bar_is_not_brought_out(page, name):
    page.paragraph(RAIN)
    page.paragraph(f"The witness paid {name} on the first day of the trial.")
    left, width = (stringWidth(text, "Times-Roman", 10) for text in ("The witness paid ", name))
    page.canvas.rect(60 + left, HEIGHT - page.y + 8, width, 14, stroke=0, fill=1)
    blocks = changed(page.blocks, f" {name}", "")
    assert checked(page, blocks) == (blocks, [])


@pytest.mark.parametrize("hidden", ["The fee is 4500 pounds a year.", "This clause is secret."])
def test_two_texts_drawn_letter_by_letter_in_one_place_change_nothing(page, hidden):
    page.paragraph(RAIN)
    for text in (hidden, shown := "The fee is 1200 pounds a year."):
        page.canvas.setFillGray(text == hidden)
        for index, letter in enumerate(text):
            page.label(letter, 60 + stringWidth(text[:index], "Times-Roman", 10), 200, 10)
    blocks = [*page.blocks, Block("text", ((120, 382, 380, 406),), shown)]
    assert checked(page, blocks)[0] == blocks


def test_arabic_in_the_order_of_its_shapes_replaces_nothing(page):
    text = "ارتفع النهر تحت الجسر القديم لمدة ستة أيام ثم انخفض ببطء"
    font = font_with(
        "arabic", dict(zip(sorted(set(text) - {" "}), string.ascii_lowercase, strict=False))
    )
    page.paragraph(f"{RAIN} {text} {RIVER}", font=font)
    assert checked(page, page.blocks)[0] == page.blocks


def test_other_hyphens_and_flat_characters(page):
    font = font_with("flat", {"\u2010": "-", "一": "_", "点": "W"})
    page.paragraph(f"{RAIN} 点 点 点", font=font)
    for line, y in (("It was an inter\u2010", 200), ("national matter: 点一点 and 0 more.", 212)):
        page.label(line, 60, y, 10, font)
    blocks = [
        *page.blocks,
        Block("text", text="It was an international matter: 点一点 and 0 more."),
    ]
    assert checked(page, blocks) == (blocks, [])
    assert checked(page, page.blocks)[0][1].text == blocks[1].text
