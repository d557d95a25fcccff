"""A page keeps all its links and all its text, or says what it left out."""

import pytest

from testkit.command import pages_in
from testkit.outputs import block
from testkit.pdfs import write_lines, write_pdf
from tests.support.assembling import at, page_of
from vllm_deepseek_ocr.core.schema import Link
from vllm_deepseek_ocr.documents.formats.markdown import with_markdown
from vllm_deepseek_ocr.reading.pdf.pages import Pdf

URL, BOX = "https://example.org/", (200, 310, 250, 330)


def write_index(path, count):
    """Numbers in rows of 60, each of which is a link."""

    def draw(canvas):
        for number in range(count):
            left, bottom = 20 + 28 * (number % 60), 1900 - 10 * (number // 60)
            write_lines(canvas, [str(number)], left, bottom, size=8)
            canvas.linkURL(f"{URL}{number}", (left - 1, bottom - 2, left + 24, bottom + 8))

    return write_pdf(path, size=(1720, 1940), draw=draw)


def rendered(path):
    page = (pdf := Pdf(path, None)).render(1)
    pdf.close()
    return page


def test_links_past_the_thousandth_are_kept(tmp_path):
    page = rendered(write_index(tmp_path / "a.pdf", 1100))
    assert [(one.url, one.text) for one in page.links] == [
        (f"{URL}{n}", str(n)) for n in range(1100)
    ]
    assert page.losses == ()


@pytest.mark.full
@pytest.mark.usefixtures("inline_workers")
@pytest.mark.parametrize("count", [10_000, 10_001])
def test_a_page_says_when_it_has_too_many_links(run, stand_in, tmp_path, out, count):
    page = rendered(path := write_index(tmp_path / "a.pdf", count))
    assert (len(page.links), len(page.losses)) == (10_000, count - 10_000)
    stand_in.answer = lambda seen: block("text", "An index.")
    run(path, format="joined", check=False)
    [result] = pages_in(out / "a.pdf")
    assert ("links after the first 10,000" in result.get("reason", "")) == (count > 10_000)


@pytest.mark.parametrize(
    ("addresses", "reasons"),
    [
        ([URL, URL + "a" * 4000], ["A link is left out, since its address is too long."]),
        ([URL, "javascript:" + "a" * 4000], []),
        pytest.param(
            [URL] * 500,
            ["Its links after the first 101 are left out, as too many."],
            marks=pytest.mark.full,
        ),
    ],
)
def test_a_page_says_which_harmless_links_it_lacks(tmp_path, addresses, reasons):
    def draw(canvas):
        write_lines(canvas, ["Rain"], 20, 20)
        for address in addresses:
            canvas.linkURL(address, (0, 0, 520, 60))

    page = rendered(write_pdf(tmp_path / "a.pdf", size=(520, 60), draw=draw))
    assert {link.url for link in page.links} == {URL}
    assert [loss.reason for loss in page.losses] == reasons


@pytest.mark.full
def test_a_page_says_when_it_has_more_text_than_is_looked_at(tmp_path):
    def draw(canvas):
        write_lines(canvas, [f"{n} {'rain fell ' * 70}" for n in range(300)], 20, 1900, size=4)

    [loss] = rendered(write_pdf(tmp_path / "a.pdf", size=(1720, 1940), draw=draw)).losses
    assert "first 200,000 characters" in loss.reason


def test_a_link_is_on_its_own_words_however_often_they_come():
    text = " ".join(f"Item {n}, here." for n in range(400))
    links = (Link(URL, BOX, "here", "Item 398,"),)
    markdown = with_markdown(page_of(1, [at(300, text)], links=links)).markdown
    assert f"Item 398, [here]({URL})." in markdown


def test_a_link_whose_words_another_has_follows_its_block():
    links = Link(URL, BOX, "the old mill"), Link(f"{URL}b", BOX, "old")
    markdown = with_markdown(page_of(1, [at(300, "See the old mill.")], links=links)).markdown
    assert markdown == f"See [the old mill]({URL}).\n\n[{URL}b]({URL}b)"
