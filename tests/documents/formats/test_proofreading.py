"""Taking a document from doubtful to done on the review page, in real browsers."""

import shutil

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from testkit.browsers import resize
from testkit.command import report_in, wait_until
from testkit.language_models import stand_in_model
from testkit.outputs import block, grounded, table
from testkit.pdfs import page_text, write_pdf
from testkit.typesetting import Typesetter
from tests.support.checking import NOTE, RAIN, RIVER, changed

pytestmark = pytest.mark.usefixtures("inline_workers")
ROWS = [["Site", "mm"], ["Mill", "2750"], ["Ridge", "84"]]
SPANS = '<table><tr><td rowspan="2">May</td><td>a</td></tr><tr><td>b</td></tr></table>'


@pytest.fixture
def proofread(tab, run, stand_in, downloads):
    """Opens the review of a PDF with this answer. Gives what saves, converts and opens it again."""

    def start(pdf, answer, **settings):
        def convert():
            [document] = run(pdf, review=True, **settings)
            tab.open(document.folder / "review.html")
            return document

        def save():
            tab.press("s")
            file = downloads / "corrections.json"
            wait_until(lambda: file.exists() and file.stat().st_size, 20)
            shutil.move(file, folder / file.name)
            return convert()

        stand_in.answer = lambda seen: answer
        folder = convert().folder
        return save

    return start


@pytest.fixture
def unchecked(proofread, tmp_path):
    return lambda answer: proofread(write_pdf(tmp_path / "a.pdf", lines=0), answer, check=False)


@pytest.fixture
def page(tmp_path):
    page = Typesetter(tmp_path / "a.pdf")
    for text in (RAIN, RIVER, NOTE):
        page.paragraph(text)
    page.table(ROWS)
    page.save()
    return page


def keep(tab):
    tab.hold(Keys.CONTROL, Keys.ENTER)


def test_a_doubtful_page_is_finished_by_keyboard_and_the_index_empties(tab, proofread, page, out):
    read = changed([page.blocks[0], *page.blocks[2:]], "2750", "2760")
    save = proofread(page.path, grounded(read), repair=False)
    tab.press("f")
    assert tab.texts(".open [data-version=model] .is-used") == ["In the document"]
    tab.press("t", "f")
    assert (tab.one("mark.open").text, tab.is_in_view("mark.open")) == ("2760", True)
    tab.press("t")
    assert tab.one("mark.open").text == "2750"
    assert tab.texts(".open [data-version=page] .is-used") == ["In the document"]
    tab.press("c")
    assert tab.one("#progress-text").text == "1 of 1 checked, none doubtful."
    document = save()
    assert [one.text for one in document.pages[0].blocks] == [one.text for one in page.blocks]
    assert (report_in(out)["documents"][0]["doubtful"], document.pages[0].checked) == ([], True)
    assert (tab.one("#check").get_attribute("aria-pressed"), tab.one("#save").text) == (
        "true",
        "Save",
    )
    tab.press("i")
    wait_until(lambda: tab.all("#documents"), 20)
    assert (tab.all("#doubts li"), tab.one("#documents small").text) == ([], "✓ 1 of 1 checked")


@pytest.mark.full
def test_a_repair_is_shown_in_place_and_covers_nothing(tab, proofread, page):
    read = changed([page.blocks[0], *page.blocks[2:]], "2750", "2760")
    save = proofread(page.path, grounded(read))
    tab.press("f")
    assert " ".join(tab.texts("mark.open")) == RIVER.removesuffix(".")
    restored = tab.one('.box[data-for="b1"]')
    tab.one(".block").click()
    restored.click()
    assert tab.one(".block.chosen").text == RIVER
    tab.press("f")  # Choosing blocks has not lost the place.
    assert tab.one(".findings .open b").text == "Finding 2 of 2: misread, repaired."
    tab.press("e", "2755")
    keep(tab)
    assert tab.one(".open .advice").text == "The document has a corrected text here."
    tab.press("F")
    tab.one(".open [data-version=model] .take").click()
    markdown = save().markdown
    assert ("| Mill | 2755 |" in markdown, RIVER in markdown) == (True, False)
    tab.press("ft")
    assert RIVER in save().markdown


@pytest.mark.full
@pytest.mark.parametrize("by_mouse", [True, False])
def test_a_block_is_drawn_and_added_where_it_is_printed(tab, unchecked, by_mouse):
    first, last = (
        block("text", "First.", (100, 100, 900, 150)),
        block("text", "Last.", (100, 400, 900, 450)),
    )
    save = unchecked(first + last)
    tab.press("ja")
    if by_mouse:
        drag = ActionChains(tab.browser).move_to_element_with_offset(
            tab.one("[data-for=b0]"), -100, 50
        )
        drag.click_and_hold().move_by_offset(100, 20).move_by_offset(100, 20).release().perform()
        wait_until(lambda: tab.all(".editor"), 20)
    else:
        tab.press(Keys.DOWN, Keys.DOWN)
        tab.hold(Keys.SHIFT, Keys.LEFT, Keys.DOWN)
        tab.press(Keys.ENTER)
    tab.press("Between")
    Select(tab.one(".editor select")).select_by_value("heading")
    tab.browser.execute_script("onbeforeunload = null; location.reload()")
    wait_until(lambda: tab.texts(".block") == ["First.", "Between", "Last."], 20)
    document = save()
    assert document.markdown == "First.\n\n## Between\n\nLast."
    above, own, below = (one.boxes[0] for one in document.pages[0].blocks)
    assert above.bottom < own.top < own.bottom < below.top
    tab.press("jje", " us")
    keep(tab)
    assert save().pages[0].blocks[1].boxes == (own,)
    tab.press("jje")
    tab.all(".editor button")[2].click()
    assert save().markdown == "First.\n\nLast."


@pytest.mark.full
def test_an_added_block_that_is_cancelled_leaves_nothing(tab, unchecked):
    unchecked(block("text", "First."))
    tab.press("a", Keys.ESCAPE, "a", Keys.ENTER, "Oops", Keys.ESCAPE)
    assert (tab.texts(".block"), tab.one("#save").is_enabled()) == (["First."], False)


@pytest.mark.full
def test_a_blocks_kind_is_changed_and_changed_back(tab, unchecked):
    save = unchecked(
        block("text", "Site | mm\nMill | 84") + block("image", "", (100, 500, 900, 700))
    )
    tab.press("je")
    Select(tab.one(".editor select")).select_by_value("table")
    keep(tab)
    tab.press("je", "It was no picture.")
    keep(tab)
    assert save().markdown == "| Site | mm |\n| --- | --- |\n| Mill | 84 |\n\nIt was no picture."
    tab.press("je")
    tab.all(".editor button")[2].click()
    assert [one.type for one in save().pages[0].blocks] == ["text", "text"]


@pytest.mark.full
def test_a_double_click_opens_its_own_cell_and_rows_come_and_go(tab, unchecked):
    save = unchecked(block("table", table(ROWS)))
    ActionChains(tab.browser).double_click(tab.all(".block td")[3]).perform()
    tab.press(".5")
    tab.hold(Keys.ALT, Keys.ENTER)
    tab.press("Ford", Keys.TAB, "7", Keys.TAB)
    tab.hold(Keys.ALT, Keys.DELETE)
    keep(tab)
    assert save().markdown.split("\n")[2:] == ["| Mill | 2750.5 |", "| Ford | 7 |"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("cell", "button", "expected"),
    [
        (
            1,
            "Row below",
            '<td rowspan="3">May</td><td>a</td></tr><tr><td>x</td></tr><tr><td>b</td>',
        ),
        (1, "Remove row", "<td>Mayx</td><td>b</td>"),
        (2, "Remove row", "<td>Mayx</td><td>a</td>"),
        (0, "Column", '<td rowspan="2">May</td><td>x</td><td>a</td></tr><tr><td></td><td>b</td>'),
    ],
)
def test_a_cell_that_spans_rows_follows_the_change(tab, unchecked, cell, button, expected):
    save = unchecked(block("table", SPANS))
    ActionChains(tab.browser).double_click(tab.all(".block td")[cell]).perform()
    next(one for one in tab.all(".editor button") if one.text == button).click()
    tab.press("x")
    keep(tab)
    assert save().pages[0].blocks[0].text == f"<table><tr>{expected}</tr></table>"


@pytest.mark.full
@pytest.mark.parametrize("width", [1024, 360])
def test_a_wide_table_and_a_zoomed_picture_say_so_and_scroll(tab, unchecked, width):
    def scrolled(selector):
        return tab.one(selector).get_property("scrollLeft")

    resize(tab.browser, width, 700)
    unchecked(block("text", "First.") + block("table", table([[f"Column{n}" for n in range(16)]])))
    tab.one("#next-block").click()
    tab.one("#next-block").click()
    assert tab.all(".block.table.chosen.wide:not(.at-end)")
    tab.press("++")
    before = scrolled(".viewer")
    tab.hold(Keys.SHIFT, *[Keys.RIGHT] * 20)
    wait_until(lambda: tab.all(".at-end.table"), 20)
    assert (tab.is_in_view(".block td:last-child"), scrolled(".viewer") > before) == (True, True)


@pytest.mark.full
def test_a_typed_formula_is_drawn_and_typed_tags_stay_text(tab, unchecked):
    unchecked(block("equation", r"\[a\]") + block("text", "Area"))
    tab.press("je", r"+\frac{\alpha}{\sqrt[3]{x_1}}\left(\begin{matrix}1&2\end{matrix}\right)")
    keep(tab)
    assert len(tab.all(".formula mfrac > mrow > mroot msub, .formula mtd")) == 3
    assert tab.one(".block.formula .content").get_property("textContent") == "a+\u03b1x13(12)"
    tab.press("je", r" m<sup>2</sup> \(x^\) <img src=x>")
    keep(tab)
    assert (tab.one(".block.text sup").text, len(tab.all("img"))) == ("2", 1)


@pytest.mark.full
def test_a_search_marks_its_matches_and_says_if_there_are_none(tab, unchecked):
    unchecked(block("text", page_text(1, 60)) + block("text", "A quince, and **Qui**nces."))
    tab.press("/", "quince", Keys.ENTER)
    assert tab.texts("mark.match") == ["quince", "Qui", "nce"]
    assert (tab.is_in_view("mark.current"), tab.one("#matches").text) == (True, "1 page has this.")
    tab.press("x(")
    assert (tab.all("mark.match"), tab.one("#matches").text) == ([], "No page has this.")


@pytest.mark.full
def test_the_way_back_leads_to_a_shards_own_index(tab, run, out, tmp_path):
    write_pdf(tmp_path / "in" / "deep" / "a.pdf")
    run(tmp_path / "in", review=True, shard="1/1")
    [index] = out.glob("index*.html")
    tab.browser.get(index.as_uri())
    tab.one("#documents a").click()
    wait_until(lambda: tab.shown() == 1, 20)
    tab.one("#back").click()
    wait_until(lambda: tab.browser.current_url == index.as_uri(), 20)


@pytest.mark.full
def test_a_finding_that_was_typed_over_does_not_move_to_a_like_cell(tab, proofread, tmp_path):
    page = Typesetter(tmp_path / "a.pdf")
    page.paragraph(RAIN)
    page.table([*ROWS, ["Ford", "2760"], ["Weir", "12"]])
    page.save()
    save = proofread(page.path, grounded(changed(page.blocks, "2750", "2760")), repair=False)
    tab.press("fe", "2755")
    keep(tab)
    tab.press("t")
    assert tab.all("mark.found") == []
    assert "| Mill | 2755 |\n| Ridge | 84 |\n| Ford | 2760 |" in save().markdown


@pytest.mark.full
def test_the_edit_button_opens_the_cell_that_was_tapped(tab, unchecked):
    save = unchecked(block("table", table(ROWS)))
    tab.all(".block td")[3].click()
    tab.one("#edit").click()
    tab.press(".5")
    keep(tab)
    assert "| Mill | 2750.5 |" in save().markdown


@pytest.mark.full
def test_an_added_block_stays_in_place_when_the_one_before_it_is_removed(tab, unchecked):
    save = unchecked(
        block("text", "First.", (100, 100, 900, 150)) + block("text", "Last.", (100, 600, 900, 650))
    )
    tab.press("j")
    for text in ("One.", "Two."):
        tab.press("a", Keys.ENTER, text)
        keep(tab)
    tab.press("ke")
    tab.all(".editor button")[2].click()
    tab.browser.execute_script("onbeforeunload = null")
    tab.browser.refresh()
    wait_until(lambda: tab.texts(".block") == ["First.", "Two.", "Last."], 10)
    assert save().markdown == "First.\n\nTwo.\n\nLast."


@pytest.mark.full
def test_escape_closes_the_help_and_leaves_what_is_under_it(tab, unchecked):
    unchecked(block("text", "First."))
    tab.press("je")
    tab.one("[popovertarget=help]").click()
    tab.press(Keys.ESCAPE)
    assert (tab.one("#help").is_displayed(), len(tab.all(".editor"))) == (False, 1)


@pytest.mark.full
def test_on_a_phone_each_field_of_a_table_shows_all_its_text(tab, unchecked):
    resize(tab.browser, 360, 700)
    unchecked(block("table", table([[f"Responsibilities{n} {RAIN}" for n in range(3)]])))
    assert tab.all(".block.tight")
    tab.press("je")
    for field in tab.all("textarea"):
        assert field.get_property("scrollHeight") <= field.get_property("clientHeight")


@pytest.mark.full
def test_starting_to_add_a_block_leaves_the_picture_where_it_is(tab, unchecked):
    resize(tab.browser, 360, 700)
    unchecked(block("text", "First."))
    tab.browser.execute_script("arguments[0].scrollTop = 150", tab.one(".viewer"))
    tab.one("#add").click()
    assert tab.one(".viewer").get_property("scrollTop") == 150
    drawn, pane = tab.one(".drawn").rect, tab.one(".viewer").rect
    assert pane["y"] < drawn["y"] < pane["y"] + pane["height"]


@pytest.mark.full
def test_extracted_values_are_listed_and_lead_to_their_print(tab, proofread, page):
    proofread(page.path, grounded(page.blocks))
    assert tab.all("#fields") == []
    with stand_in_model() as model:
        model.answer = {"rows": [{"mm": 2750}], "<b>by": "<img src=x>"}
        settings = {"extract": {"type": "object"}, "extract_server": model.url}
        proofread(page.path, grounded(page.blocks), **settings)
    assert tab.texts("#fields p") == ["<b>by\n<img src=x> on no page"]
    tab.press("v")
    assert (tab.one("#message").text, "2750" in tab.one(".block.chosen").text) == (
        "rows / 0 / mm: 2750",
        True,
    )
    value, whole = tab.one(".evidence").rect, tab.one(".box.table").rect
    assert whole["x"] + whole["width"] / 2 < value["x"] < whole["x"] + 0.6 * whole["width"]
