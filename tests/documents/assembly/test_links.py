"""A PDF's links, from its annotations to Markdown and to /v1/ocr."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from testkit.command import pages_in
from testkit.outputs import grounded
from testkit.typesetting import HEIGHT, Typesetter
from tests.support.assembling import at, page_of, table_at, whole
from tests.support.checking import RAIN
from vllm_deepseek_ocr.apps.server.page_builder import PageBuilder
from vllm_deepseek_ocr.apps.server.protocol import OcrRequest
from vllm_deepseek_ocr.core.schema import Link, safe_url
from vllm_deepseek_ocr.core.text.tables import Cell, find_cells, find_rows
from vllm_deepseek_ocr.documents.formats.joined import joined_markdown
from vllm_deepseek_ocr.documents.formats.markdown import with_markdown
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput

URL, BOX = "https://example.org/a", (200, 310, 250, 330)


@pytest.mark.usefixtures("inline_workers")
@pytest.mark.parametrize("turn", [0, 90])
def test_links_land_on_their_words_and_only_harmless_ones(run, stand_in, tmp_path, out, turn):
    page = Typesetter(tmp_path / "a.pdf", "Courier", turn=turn)
    page.paragraph("Not here but here, or never there.")
    page.paragraph(RAIN)
    for url, start, end in ((f"{URL} (b)", 13, 17), ("javascript:alert(1)", 28, 33)):
        box = 60 + 6 * start, HEIGHT - 81, 60 + 6 * end, HEIGHT - 69
        page.canvas.linkURL(url, box, relative=1)
    stand_in.answer = lambda seen: grounded(page.blocks)
    run(page.save(), format="joined")
    for name in ("document.md", "joined.md"):
        assert (
            f"Not here but [here]({URL}%20%28b%29), or never there."
            in (out / "a.pdf" / name).read_text()
        )
    [result] = pages_in(out / "a.pdf")
    assert [link["text"] for link in result["links"]] == ["here"]
    assert result["blocks"][0]["text"] == "Not here but here, or never there."


@pytest.mark.parametrize(
    ("block", "words", "markdown"),
    [
        (
            at(300, "See the long-term plan."),
            ["the long", "term plan"],
            f"See [the long-term plan]({URL}).",
        ),
        (at(300, "Look!here [1]"), ["here [1]"], f"Look&#33;[here &#91;1&#93;]({URL})"),
        (at(300, "As in [1]."), ["[1]"], f"As in [[1]({URL})]."),
        (at(300, r"Net\* pay"), ["Net* pay"], rf"[Net]({URL})\* pay"),
        (at(300, "a`<b`c"), ["a", "b", "c"], f"[a]({URL})<code>&#60;b</code>[c]({URL})"),
        (at(300, "Misread."), ["Other"], f"Misread.\n\n[{URL}]({URL})"),
        (table_at(300, [["a", "td"]]), ["td"], f"| a | [td]({URL}) |\n| --- | --- |"),
        (
            table_at(300, [[Cell("b", columns=2)]]),
            ["b"],
            f'<table><tr><td colspan="2"><a href="{URL}">b</a></td></tr></table>',
        ),
    ],
)
def test_how_a_link_is_written(block, words, markdown):
    page = page_of(1, [block], links=tuple(Link(URL, BOX, text) for text in words))
    assert with_markdown(page).markdown == markdown
    request = OcrRequest.model_validate({"document": {"document_url": "data:,"}})
    served = PageBuilder(request).build(PageOutput(page))
    assert (served.markdown, served.hyperlinks) == (markdown, [URL])


@pytest.mark.parametrize(
    ("text", "words", "markdown"),
    [
        ("[1] See <img a=b>. [2] Next", "img a=b. 2 Next", "[1] See &#60;img a=b>.\n\n[2] Next\n"),
        ("[1] One. [2] Two [b](a b)", "One. 2 Two [b]", "[1] One.\n\n[2] Two [b&#93;&#40;a b)\n"),
    ],
)
def test_a_link_that_is_cut_in_two_leaves_no_markup_of_the_page(text, words, markdown):
    page = page_of(1, [at(300, text)], links=(Link(URL, BOX, words),))
    assert joined_markdown(whole(page)).decode() == markdown


def test_a_table_with_unclosed_cells_is_searched_in_linear_time():
    start = time.process_time()
    assert [*find_cells("<td>" * 20_000 + "a</td>")] == [(0, 80_000, 80_001)]
    assert find_rows("<tr>" * 20_000) == []
    assert time.process_time() - start < 1


@given(
    st.lists(st.sampled_from([*"![]()<>\\`*$ \n\ufdd0\ufdd1\ufdd2", "68", "here", "(x)"])).map(
        "".join
    ),
    st.text("a()<>\"' \\\n|`&;$", max_size=8),
)
def test_no_text_and_no_address_makes_another_link(text, rest):
    link = Link(safe_url(URL + rest), BOX, "here")
    markdown = with_markdown(page_of(1, [at(300, f"{text} x")], links=(link,))).markdown
    tokens = [t for block in MarkdownIt().parse(markdown) for t in block.children or ()]
    assert not [token for token in tokens if token.type == "image"]
    assert [t.attrs["href"][: len(URL)] for t in tokens if t.type == "link_open"] == [URL]
