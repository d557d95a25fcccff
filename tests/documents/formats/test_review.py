"""review.html and index.html, in real browsers."""

import json
import shutil

import pytest
from selenium.webdriver import ActionChains, Keys

from testkit.browsers import resize
from testkit.command import report_in, wait_until
from testkit.outputs import REPORT, block, grounded, table
from testkit.pdfs import page_text, write_pdf
from testkit.stand_in import Answer
from testkit.typesetting import Typesetter
from tests.support.checking import NOTE, RAIN, RIVER

ATTACK = (
    "<img src=x onerror=\"document.title='ran'\"></script><script>document.title='ran'</script>"
)
NAME = "<img src=x onerror=alert(1)> #1.pdf"
MANY = "".join(
    block("text", f"{page_text(i, 3)}", (60, 20 + 30 * i, 940, 45 + 30 * i)) for i in range(30)
)

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture
def convert_again(run, stand_in, tmp_path):
    answers = {
        1: REPORT,
        2: block("text", f"{ATTACK} \\(\\text{{{ATTACK}}}\\)") + block("table", table([[ATTACK]])),
        3: Answer(ATTACK, status=400),
        4: MANY,
    }
    stand_in.answer = lambda seen: answers.get(seen.mark, "")
    pdf = write_pdf(tmp_path / NAME, [1, 2, 3, 4], lines=2)
    return lambda **settings: run(pdf, check=False, **settings)


@pytest.fixture
def review(convert_again, out, tmp_path):
    convert_again(review=True)
    return tmp_path / shutil.copy(out / NAME / "review.html", tmp_path / "alone.html")


def test_a_box_and_its_text_lead_to_each_other_at_any_zoom(tab, review):
    tab.open(review, 4)
    box, text = '#page-4 [data-for="b28"]', '#page-4 [data-name="b28"]'
    assert not tab.is_in_view(text)
    tab.one(box).click()
    assert tab.is_in_view(text)
    width = tab.one("#page-4 img").size["width"]
    tab.press("+++")
    assert tab.one("#page-4 img").size["width"] > 2.5 * width > 1191
    assert not tab.is_in_view('#page-4 [data-for="b1"]')
    tab.one('#page-4 [data-name="b1"]').click()
    assert (
        tab.browser.execute_script("return document.querySelector('#page-4 .viewer').scrollTop")
        < 200
    )
    assert [one.get_attribute("data-for") for one in tab.all(".box.chosen")] == ["b1"]


def test_formulas_and_figures_are_shown_and_a_pages_text_stays_text(tab, review):
    tab.open(review)
    assert len(tab.all("#page-1 math")) == 2
    wait_until(lambda: tab.all("#page-1 canvas"), 20)
    assert tab.one("#page-1 canvas").get_property("width") == pytest.approx(0.5 * 1191, abs=2)
    whole, box = tab.one("#page-1 img").rect, tab.one("#page-1 .box.figure").rect
    assert (box["x"] - whole["x"]) / whole["width"] == pytest.approx(0.1, abs=0.005)
    assert box["height"] / whole["height"] == pytest.approx(0.3, abs=0.005)
    tab.press("n")
    assert tab.one("#page-2 td").text == ATTACK
    assert (tab.browser.title, len(tab.all("script")), len(tab.all("img"))) == (NAME, 1, 4)


@pytest.mark.full
def test_the_keyboard_steps_through_pages_and_blocks_and_a_filter_keeps_the_place(tab, review):
    tab.open(review)
    tab.press(*[Keys.DOWN] * 8)
    assert (tab.shown(), tab.one(".block.chosen").get_attribute("data-id")) == (2, "p2-b1")
    tab.press("d")
    assert (tab.shown(), tab.is_in_view("#page-3 .reason")) == (3, True)
    tab.press("g", "2", Keys.ENTER)
    tab.one("#only-doubtful").click()
    listed = [one.text.split()[0] for one in tab.all("#entries a") if one.is_displayed()]
    assert (tab.shown(), listed) == (2, ["2", "3"])
    tab.one("#only-doubtful").click()
    tab.press("/", "upper valley", Keys.ENTER)
    assert tab.shown() == 1


@pytest.mark.full
def test_it_fits_a_phone(tab, review):
    resize(tab.browser, 360, 700)
    tab.open(review)
    assert tab.browser.execute_script("return document.body.scrollWidth") <= 360
    assert all(
        map(tab.is_in_view, ["#save", "#next-page", "#page-1 .box.heading", "#page-1 .block"])
    )
    tab.one("#show-list").click()
    tab.one('#entries a[href="#page-3"]').click()
    wait_until(lambda: tab.shown() == 3, 20)
    assert tab.is_in_view("#page-3 .reason")


def test_findings_are_stepped_through_from_the_index(tab, run, stand_in, out, tmp_path):
    page = Typesetter(tmp_path / "a #1.pdf")
    for text in (RAIN, RIVER, NOTE):
        page.paragraph(text)
    stand_in.answer = lambda seen: grounded(page.blocks[::2])
    (bad := tmp_path / "bad.pdf").write_bytes(b"%PDF-")
    run([page.save(), bad], review=True, repair=False)
    tab.browser.get((out / "index.html").as_uri())
    assert [one.text.split()[:2] for one in tab.all("#doubts li")] == [
        ["failed", "bad.pdf"],
        ["partial", "a"],
    ]
    tab.one("#doubts a").click()
    wait_until(lambda: tab.shown() == 1, 20)
    tab.press("f")
    assert RIVER in tab.one(".findings .open").text
    assert tab.is_in_view(".box.finding.open b")


@pytest.fixture
def save(tab, downloads, out):
    """Saves into the document's folder, and gives the file's entries."""

    def save(name="corrections.json"):
        tab.one("#save").click()
        file = downloads / "corrections.json"
        wait_until(lambda: file.exists() and file.stat().st_size, 20)
        shutil.move(file, out / NAME / name)
        return json.loads((out / NAME / name).read_text())["corrections"]

    return save


def test_edits_are_saved_applied_and_carried_into_the_next_review(tab, convert_again, save):
    def save_and_run():
        assert len(save()) == 1
        return convert_again()[0].pages[0].markdown

    folder = convert_again(review=True, format="joined")[0].folder
    tab.open(folder / "review.html")
    tab.press("jje", " Twice <b>.")
    tab.browser.execute_script("onbeforeunload = null")
    tab.browser.refresh()
    wait_until(lambda: tab.all(".corrected"), 20)
    assert "each day. Twice" in save_and_run()

    tab.browser.refresh()
    wait_until(lambda: tab.shown() == 1, 20)
    ActionChains(tab.browser).double_click(tab.one("#page-1 .box.table")).perform()
    tab.all(".editor textarea")[-1].send_keys(" & <i")
    tab.one(".editor button").click()
    markdown = save_and_run()
    assert "| April | 112 & &lt;i |" in markdown
    assert markdown.split("\n\n")[1] in (folder / "joined.md").read_text()
    assert "each day. Twice" in markdown


@pytest.mark.full
def test_what_is_cancelled_or_undone_is_not_saved(tab, review, save):
    tab.open(review)
    tab.press("je", " No.", Keys.ESCAPE, "je", " Nor this.")
    tab.all(".editor button")[1].click()
    tab.press("e", " Undone.")
    tab.one(".editor button").click()
    tab.press("e")
    tab.all(".editor button")[2].click()
    assert (tab.one("#save").is_enabled(), tab.all(".corrected")) == (False, [])
    tab.press("e", " Kept.")
    tab.one(".editor button").click()
    tab.press("e", " Dropped.", Keys.ESCAPE)
    [one] = save()
    assert (one["made_on"], one["text"]) == (one["was"], f"{one['was']} Kept.")


@pytest.mark.full
def test_two_tabs_keep_each_others_edits(tab, review, save):
    first = tab.browser.current_window_handle
    tab.open(review)
    tab.browser.switch_to.new_window("tab")
    tab.open(review)
    tab.press("je", " Second.")
    second = tab.browser.current_window_handle
    tab.browser.switch_to.window(first)
    tab.press("jje", " First.")
    wait_until(lambda: "Second." in tab.one("#page-1 .block").text, 20)
    tab.browser.switch_to.window(second)
    tab.press(" More.")
    tab.browser.execute_script("onbeforeunload = null")
    tab.browser.close()
    tab.browser.switch_to.window(first)
    assert sorted(one["text"].removeprefix(one["was"]) for one in save()) == [
        " First.",
        " Second. More.",
    ]


@pytest.mark.full
def test_esc_records_nothing_once_another_tab_has_gone_on(tab, review, save):
    first = tab.browser.current_window_handle
    tab.open(review)
    tab.press("je", " One.")
    tab.browser.switch_to.new_window("tab")
    tab.open(review)
    tab.press("je", " Two.")
    tab.one(".editor button").click()
    tab.browser.execute_script("onbeforeunload = null")
    tab.browser.close()
    tab.browser.switch_to.window(first)
    tab.press(Keys.ESCAPE)
    assert [one["text"].removeprefix(one["was"]) for one in save()] == [" One. Two."]


@pytest.mark.full
def test_an_unsaved_edit_moves_with_its_page(tab, run, stand_in, save, out, tmp_path):
    def convert():
        return run(tmp_path / NAME, as_one_document=True, check=False, review=True)[0]

    stand_in.answer = lambda seen: block("text", "The same on every page.")
    write_pdf(tmp_path / NAME / 'b "1".pdf', [1, 2])
    tab.open(convert().folder / "review.html", 2)
    tab.press("je", " One.")
    tab.browser.execute_script("onbeforeunload = null")
    write_pdf(tmp_path / NAME / "a.pdf", [3])
    tab.open(convert().folder / "review.html", 2)
    assert tab.all(".corrected") == []
    tab.press("nje", " Two.")
    save()
    assert [page.markdown[-9:] for page in convert().pages] == ["ery page."] * 2 + ["One. Two."]
    assert report_in(out)["documents"][0]["corrections"]["conflicts"] == []


@pytest.mark.full
@pytest.mark.parametrize(("button", "winner"), [("li button", "Ann"), (".use", "Bob")])
def test_colleagues_undo_nothing_and_settle_a_conflict(
    tab, review, convert_again, save, out, button, winner
):
    def as_somebody_else(page, *keys):
        tab.browser.execute_script("localStorage.clear()")
        tab.open(page)
        tab.press(*keys)

    def texts():
        return [one.text.split()[-1] for one in convert_again()[0].pages[0].blocks[:2]]

    tab.open(review)
    tab.press("je", " Ann")
    save()
    assert texts() == ["Ann", "day."]
    as_somebody_else(review, "je", " Bob")
    tab.one(".editor button").click()
    tab.press("je", " Bob")
    save()
    assert texts() == ["Ann", "Bob"]
    as_somebody_else(out / NAME / "review.html")
    tab.one(f"#conflicts {button}").click()
    assert tab.one("#page-1 .block").text.endswith(winner)
    assert len(save()) == 1
    assert texts() == [winner, "Bob"]
    assert report_in(out)["documents"][0]["corrections"]["conflicts"] == []


@pytest.mark.full
def test_edits_that_the_released_page_left_in_the_browser_are_saved(tab, review, save, out):
    sha256 = json.loads((out / NAME / "document.json").read_text())["sha256"]
    edit = {"page": 1, "block": "p1-b1", "was": "Rainfall in the Upper Valley", "text": "Rain"}
    tab.open(review)
    tab.browser.execute_script(
        "localStorage.setItem(...arguments)", f"vllm-ocr:{sha256}", json.dumps([edit])
    )
    tab.open(review)
    assert tab.one("#page-1 .block").text == "Rain"
    assert [one["text"] for one in save()] == ["Rain"]
