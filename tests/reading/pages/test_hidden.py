"""What a PDF's page does not show is in nothing that is made of it, and what it shows is."""

import pytest
from PIL import Image
from reportlab.lib.colors import Color, white
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont

from testkit.data import A4
from testkit.outputs import grounded
from testkit.typesetting import HEIGHT, Typesetter
from tests.support.checking import RAIN, rendered
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.reading.rendering.sources import inspect, read_outline

START, SECRET, END = "The key is with ", "Quxjy 7096", " at the mill."
LEFT = 60 + pdfmetrics.stringWidth(START, "Times-Roman", 10)
WIDE, BASE = pdfmetrics.stringWidth(SECRET, "Times-Roman", 10), HEIGHT - 200


@pytest.fixture
def page(tmp_path):
    return Typesetter(tmp_path / "a.pdf")


def bar(canvas, grey=0, low=-3, high=9):
    canvas.setFillGray(grey)
    canvas.rect(LEFT, BASE + low, WIDE, high - low, stroke=0, fill=1)


def labelled(canvas, grey):
    bar(canvas, grey)
    canvas.setFillGray(1 - grey)
    canvas.setFont("Helvetica-Bold", 8)
    canvas.drawString(LEFT + 2, BASE, "WITHHELD")


def hatched(canvas, grey):
    canvas.setStrokeGray(grey)
    canvas.setLineWidth(1.2)
    for step in range(-1, 24):
        canvas.line(LEFT + 2 * step, BASE - 3, LEFT + 2 * step + 3, BASE + 9)


def translucent(canvas):
    canvas.setFillAlpha(0.93)
    bar(canvas)


def clipped(canvas):
    path = canvas.beginPath()
    path.rect(LEFT, BASE + 5, WIDE, 20)
    canvas.clipPath(path, stroke=0)


def tiny(canvas):
    canvas.translate(0.9 * LEFT, 0.9 * BASE)
    canvas.scale(0.1, 0.1)


BEFORE = {
    "white": lambda canvas: canvas.setFillGray(1),
    "nearly white": lambda canvas: canvas.setFillGray(0.98),
    "black on black": bar,
    "invisible": lambda canvas: canvas.addLiteral("3 Tr"),
    "clipped": clipped,
    "tiny": tiny,
}
AFTER = {
    "bar": bar,
    "white bar": lambda canvas: bar(canvas, 1),
    "thin bar": lambda canvas: bar(canvas, low=0, high=5),
    "labelled bar": lambda canvas: labelled(canvas, 0),
    "retyped": lambda canvas: labelled(canvas, 1),
    "hatching": lambda canvas: hatched(canvas, 0),
    "white hatching": lambda canvas: hatched(canvas, 1),
    "translucent": translucent,
    "picture": lambda canvas: canvas.drawImage(
        ImageReader(Image.effect_noise((60, 20), 80)), LEFT, BASE - 3, WIDE, 12
    ),
}


def hiding(path, how, turn=0):
    page = Typesetter(path, turn=turn)
    page.paragraph(RAIN)
    page.label(START, 60, 200, 10)
    page.canvas.saveState()
    BEFORE.get(how, id)(page.canvas)
    page.label(SECRET, LEFT, 200, 10)
    AFTER.get(how, id)(page.canvas)
    page.canvas.restoreState()
    page.label(END, LEFT + WIDE, 200, 10)
    return page


@pytest.mark.parametrize(
    ("how", "turn"), [*((how, 0) for how in BEFORE | AFTER), ("bar", 90), ("retyped", 270)]
)
def test_no_hidden_character_is_in_the_reference_text(tmp_path, how, turn):
    reference = rendered(hiding(tmp_path / "a.pdf", how, turn)).reference
    for text in (
        reference.text,
        " ".join(reference.words.texts),
        "".join(reference.glyphs.letters),
    ):
        assert not set("Qjq7096") & set(text)
    assert "The key is" in reference.text
    assert reference.hidden_letters >= len("Quxjy7096")


def test_of_a_number_only_the_digits_beside_the_bar_show(page):
    page.label(f"{START}{SECRET}5521{END}", 60, 200, 10)
    bar(page.canvas)
    assert rendered(page).reference.text == f"{START}5521{END}"


@pytest.mark.parametrize("how", ["white on dark", "highlighted", "underlined", "under a watermark"])
def test_text_that_shows_is_kept(page, how):
    canvas = page.canvas
    if how in ("white on dark", "highlighted"):
        bar(canvas, 0.2 if how == "white on dark" else 0.8)
    canvas.setFillGray(how == "white on dark")
    page.label(SECRET, LEFT, 200, 10)
    if how == "underlined":
        canvas.line(LEFT, BASE - 1.5, LEFT + WIDE, BASE - 1.5)
    if how == "under a watermark":
        canvas.setFillColorRGB(1, 0, 0, 0.2)
        page.label("DRAFT", LEFT - 10, 215, 50)
    assert SECRET in rendered(page).reference.text


@pytest.mark.parametrize("cover", [bar, lambda canvas: labelled(canvas, 0), id])
def test_a_link_goes_with_the_words_that_were_removed_from_under_it(page, cover):
    page.paragraph(RAIN)
    cover(page.canvas)
    page.canvas.linkURL("mailto:quxjy@example.org", (LEFT, BASE - 3, LEFT + WIDE, BASE + 9))
    assert rendered(page).links == ()


def test_a_field_that_a_viewer_does_not_show(page):
    page.paragraph(RAIN)
    pale = {"textColor": Color(0.8, 0.8, 0.8), "fillColor": white, "borderWidth": 0}
    page.canvas.acroForm.textfield(value=SECRET, x=LEFT, y=BASE, annotationFlags=32, **pale)
    reference = rendered(page).reference
    assert ("Quxjy" in reference.text, reference.hidden_letters) == (False, len(SECRET))


def test_text_that_stands_in_for_other_glyphs(page):
    page.paragraph(RAIN)
    page.canvas.addLiteral(f"/Span <</ActualText ({SECRET})>> BDC")
    page.label("[withheld]", LEFT, 200, 10)
    page.canvas.addLiteral("EMC")
    assert not set("Qjq7096") & set(rendered(page).reference.text)


def test_a_title_that_repeats_hidden_words_is_not_used(tmp_path):
    page = hiding(tmp_path / "a.pdf", "bar")
    page.canvas.setTitle("The case of Quxjy")
    assert read_outline(inspect(page.save(), None)).title == ""


def test_letters_without_a_font_are_not_taken_from_under_a_cover(page):
    pdfmetrics.registerFont(UnicodeCIDFont("HeiseiMin-W3"))
    page.paragraph(RAIN)
    page.label("水位", 60, 300, 10, "HeiseiMin-W3")
    page.label("秘密", LEFT, 200, 10, "HeiseiMin-W3")
    bar(page.canvas, 1)
    drawn = rendered(page)
    text = drawn.reference.text + "".join(loss.text for loss in drawn.losses)
    assert ("水位" in text, "秘" in text) == (True, False)


@pytest.mark.parametrize("answer", ["honest", "without the line", "empty"])
def test_no_file_and_no_request_has_hidden_text(
    in_virtual_time, memory_engine, tmp_path, out, answer
):
    page = hiding(tmp_path / "a.pdf", "bar")
    page.canvas.linkURL("mailto:quxjy@example.org", (LEFT, BASE - 3, LEFT + WIDE, BASE + 9))
    page.canvas.linkURL("https://example.org/mill", (LEFT + WIDE, BASE - 3, 300, BASE + 9))
    line = Block("text", ((116, 380, 500, 410),), START + END.strip())
    blocks = {"honest": [*page.blocks, line], "without the line": page.blocks, "empty": []}[answer]
    memory_engine.answer = lambda seen: grounded(blocks) if seen.picture.size == A4 else ""
    [document] = in_virtual_time(page.save(), format="joined,chunks,words", review=True)
    assert "The key is with" in document.markdown
    assert [link.url for link in document.pages[0].links] == ["https://example.org/mill"]
    written = [file.read_bytes() for file in out.rglob("*") if file.is_file()]
    written += [str(seen.request.draft).encode() for seen in memory_engine.seen]
    assert not [content for content in written if b"uxjy" in content]
