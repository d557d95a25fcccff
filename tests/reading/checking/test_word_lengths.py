"""Omitted and invented passages on a scan, found from the lengths of its words."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from testkit.data import A4, blotches
from testkit.pdfs import scan
from testkit.scans import skewed_blocks, write_scan
from testkit.typesetting import Typesetter
from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.reading.checking.word_lengths import find_mismatches

LOST = "It held more rain in April than in any month since the mill was built. "
RAIN = f"The gauge on the north ridge was read each morning at nine. {LOST}Nobody had expected it."
RIVER = (
    "Below the old bridge the river rose for six days and then fell slowly. Three fields were "
    "flooded, and the school stayed shut until the road had been mended."
)
DUTY = "Keeping the sluices and their wooden gates in repair throughout winter"
DUTIES = ["Reading every gauge along the northern bank", DUTY, "Writing a report for the council"]
ROWS = [["Keeper of the weir", DUTIES], ["Clerk", "Copying letters and paying the labourers"]]
EXTRA = "Purple walruses seldom juggle seventeen frozen lanterns beneath volcanoes. "


def scanned(page):
    """The page's pixels, skewed and noisy, and its blocks."""
    file = write_scan(scan(page.save()), io.BytesIO(), 0.7)
    return np.asarray(Image.open(file)), skewed_blocks(page.blocks, 0.7, A4)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    page = Typesetter(tmp_path_factory.mktemp("lengths") / "a.pdf", size=11)
    page.paragraph(RAIN)
    page.paragraph(RIVER)
    page.table(ROWS)
    return scanned(page)


def found(pixels, blocks, old="", new="", chosen=None):
    assert any(old in block.text for block in blocks)
    blocks = [replace(block, text=block.text.replace(old, new)) for block in blocks]
    return find_mismatches(blocks, pixels, A4, range(len(blocks)) if chosen is None else chosen)


def kinds(*arguments, **settings):
    return [(one.kind, one.block) for one in found(*arguments, **settings)]


def test_a_right_reading_with_markup_and_a_slip_has_no_mismatch(page):
    assert kinds(*page, "north ridge was", "**north** <i>bridge</i>") == []


def test_an_omitted_sentence_is_placed_and_measured(page):
    (one,) = found(*page, LOST)
    block = page[1][0].boxes[0]
    assert (one.kind, one.block) == ("omitted", 0)
    assert block.grown(5).holds(*one.box.centre)
    assert one.letters == pytest.approx(len(LOST.replace(" ", "")), rel=0.25)


def test_an_invented_sentence_is_quoted(page):
    (one,) = found(*page, "Three", f"{EXTRA}Three")
    assert (one.kind, one.block, one.box) == ("invented", 1, page[1][1].boxes[0])
    assert EXTRA[7:-13] in one.text
    assert len(one.text) < 1.5 * len(EXTRA)


def test_part_of_a_cell(page):
    assert kinds(*page, f"{DUTY}<br>") == [("omitted", 2)]


def test_only_the_chosen_blocks_are_judged(page):
    assert kinds(*page, LOST, chosen={1, 2}) == []


def test_a_formula_may_stand_for_much_print_or_for_little(page):
    formula = rf"\({'x + ' * 30}y\) "
    assert kinds(*page, LOST, formula) == kinds(*page, "nine.", formula) == []


def test_words_in_the_wrong_block_are_not_lost(page):
    pixels, (rain, river, table) = page
    moved = [replace(rain, text=RAIN.replace(LOST, "")), river, table, Block("text", (), LOST)]
    assert kinds(pixels, moved) == []


@pytest.mark.parametrize("boxes", ["shared", "several"])
def test_other_kinds_of_boxes(page, boxes):
    pixels, (rain, river, _) = page
    both = rain.boxes + river.boxes
    blocks = {
        "shared": [replace(block, boxes=(Box.around(both),)) for block in (rain, river)],
        "several": [Block("text", both, f"{RAIN} {RIVER}")],
    }[boxes]
    assert kinds(pixels, blocks) == []
    assert kinds(pixels, blocks, LOST) == [("omitted", 0)]


def test_without_boxes_only_a_long_passage_counts(page):
    pixels, blocks = page[0], [replace(block, boxes=()) for block in page[1]]
    assert kinds(pixels, blocks, LOST) == []
    assert kinds(pixels, blocks, "Three", f"{EXTRA * 6}Three") == [("invented", 1)]


def test_a_doubled_block(page):
    pixels, blocks = page
    assert [kind for kind, _ in kinds(pixels, [blocks[0], *blocks])] == ["invented"]


def test_typewriting(tmp_path):
    page = Typesetter(tmp_path / "a.pdf", font="Courier")
    page.paragraph(RAIN)
    pixels, blocks = scanned(page)
    assert (kinds(pixels, blocks), kinds(pixels, blocks, LOST)) == ([], [("omitted", 0)])


def test_leaders_are_no_words(tmp_path):
    page = Typesetter(tmp_path / "a.pdf", size=11)
    page.paragraph(RAIN, printed=RAIN.replace(". ", " ." * 60 + " "))
    assert kinds(*scanned(page)) == []


@pytest.mark.parametrize("picture", [blotches(*A4), Image.new("L", A4, 255)])
def test_a_picture_or_bare_paper_is_not_judged(picture):
    assert kinds(np.asarray(picture), [Block("text", (Box(50, 50, 1100, 900),), "A meadow")]) == []


def test_ideographs_are_counted():
    """Each is drawn as a frame with a bar across it."""
    pixels = np.full(A4[::-1], 255, np.uint8)
    for top in (100, 200):
        for left in range(100, 1060, 24):
            pixels[top : top + 22, left : left + 20] = 0
            pixels[top + 2 : top + 20, left + 2 : left + 18] = 255
            pixels[top + 10 : top + 12, left : left + 20] = 0
    blocks = [
        Block("text", (Box(95, top - 5, 1065, top + 27),), letter * 40)
        for top, letter in ((100, "日"), (200, "目"))
    ]
    assert kinds(pixels, blocks) == []
    assert kinds(pixels, blocks, "目" * 40, "目" * 24) == [("omitted", 1)]
