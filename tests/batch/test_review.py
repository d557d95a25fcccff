"""review.html, in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from testkit.outputs import REPORT, block, table
from testkit.pdfs import write_pdf
from testkit.stand_in import Answer

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
ATTACK = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>"
UNMARKED = "rgba(0, 0, 0, 0)"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no chromium on the PATH or in $CHROMIUM")


@pytest.fixture
def tab(run, stand_in, out, tmp_path):
    answers = {
        1: REPORT,
        2: block("text", f"{ATTACK} \\(\\text{{{ATTACK}}}\\)") + block("table", table([[ATTACK]])),
        3: Answer(ATTACK, status=400),
    }
    stand_in.answer = lambda seen: answers.get(seen.mark, "")
    name = "<img src=x onerror=alert(1)>.pdf"
    run(write_pdf(tmp_path / name, [1, 2, 3]), review=True, check=False)
    alone = shutil.copy(out / name / "review.html", tmp_path / "alone.html")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page()
        tab.goto(alone.as_uri())
        yield tab


def marked(tab):
    colours = "all => all.map(one => [one.className, getComputedStyle(one).backgroundColor])"
    return [
        name
        for name, colour in tab.eval_on_selector_all(".box, .block", colours)
        if colour != UNMARKED
    ]


def test_hovering_marks_both_sides_and_boxes_lie_on_the_page(tab):
    assert marked(tab) == []
    tab.hover("#page-1 .box.table")
    assert marked(tab) == ["box b3 table", "block b3 table"]
    tab.hover("#page-1 .block.formula")
    assert marked(tab) == ["box b6 formula", "block b6 formula"]

    picture = tab.locator("#page-1 img")
    whole, box = picture.bounding_box(), tab.locator("#page-1 .box.figure").bounding_box()
    assert picture.evaluate("image => image.naturalHeight") == 1684
    assert (box["x"] - whole["x"]) / whole["width"] == pytest.approx(0.1, abs=0.005)
    assert box["height"] / whole["height"] == pytest.approx(0.3, abs=0.005)
    assert tab.locator("#page-1 .reading").bounding_box()["x"] > whole["x"] + whole["width"]
    assert tab.locator("#page-1 td").all_inner_texts()[-2:] == ["April", "112"]
    assert tab.locator("#page-1 math").count() == 2


def test_doubtful_pages_are_easy_to_find_and_a_pages_text_stays_text(tab):
    assert tab.title().endswith(".pdf")
    assert (tab.locator("script").count(), tab.locator("img").count()) == (0, 3)
    assert tab.locator("#page-2 td").text_content() == ATTACK

    tab.click("nav >> text=3")
    assert tab.url.endswith("#page-3")
    tab.check("#only-doubtful")
    assert [page.is_visible() for page in tab.locator(".page").all()] == [False, False, True]
