"""From a page's result to Mistral's fields, without a server."""

import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testkit.outputs import REPORT, block, table
from vllm_deepseek_ocr.apps.server.page_builder import PageBuilder
from vllm_deepseek_ocr.apps.server.protocol import OcrRequest
from vllm_deepseek_ocr.core.schema import Block, PageResult, with_ids
from vllm_deepseek_ocr.reading.engines.engine import ScoredText
from vllm_deepseek_ocr.reading.families.deepseek import parse
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput


def read(*blocks, raw=""):
    return PageOutput(PageResult(1, 999, 999, "ok", raw=raw, blocks=blocks), dpi=144)


def laid_out(*blocks, **fields):
    return PageBuilder(OcrRequest(**fields)).build(read(*blocks))


def test_figures_are_limited_through_the_document():
    figure = Block("figure", ((0, 0, 9, 500), (0, 0, 10, 10), (0, 0, 50, 50)), images=tuple("abc"))
    builder = PageBuilder(OcrRequest(image_limit=3, image_min_size=10))
    pages = [builder.build(read(figure)) for _ in range(3)]
    found = [[(image.id, image.bottom_right_x) for image in page.images] for page in pages]
    assert found == [[("img-0.png", 10), ("img-1.png", 50)], [("img-2.png", 10)], []]
    assert [page.markdown for page in pages[1:]] == ["![img-2.png](img-2.png)", ""]
    assert laid_out(figure, image_limit=0).images == []


def test_a_table_that_pipes_cannot_hold_says_that_it_is_html():
    plain = Block("table", text=table([["a", "b"], [1, 2]]))
    spanning = Block("table", text='<table><tr><td colspan="2">a</td></tr></table>')
    page = laid_out(plain, spanning, table_format="markdown")
    assert [(t.id, t.format, t.content) for t in page.tables] == [
        ("tbl-0.md", "markdown", "| a | b |\n| --- | --- |\n| 1 | 2 |"),
        ("tbl-1.html", "html", spanning.text),
    ]
    assert page.markdown == "[tbl-0.md](tbl-0.md)\n\n[tbl-1.html](tbl-1.html)"


def test_headers_and_footers_stay_in_the_text_unless_extracted():
    blocks = [Block(kind, text=kind[-6:]) for kind in ("page_header", "text", "page_footer")]
    assert laid_out(*blocks).markdown == "header\n\ntext\n\nfooter"
    page = laid_out(*blocks, extract_footer=True)
    assert (page.header, page.markdown, page.footer) == (None, "header\n\ntext", "footer")


def test_a_block_has_one_box_and_its_text_stays_text():
    split = Block("text", ((10, 500, 400, 900), (500, 20, 900, 100)), "<script>")
    blocks = laid_out(split, Block("text", text="No box")).blocks
    corners = [(b.top_left_x, b.top_left_y, b.bottom_right_x, b.bottom_right_y) for b in blocks]
    assert corners == [(10, 20, 900, 900), (0, 0, 999, 999)]
    assert blocks[0].content == "&lt;script>"


def scored(text, doubts=()):
    """One token a character, and certain except in the parts that `doubts` gives a chance."""
    chances = [1.0] * len(text)
    for part, chance in dict(doubts).items():
        chances[text.rindex(part) : text.rindex(part) + len(part)] = [chance] * len(part)
    answer = ScoredText()
    answer.add(text, zip(text, map(math.log, chances), strict=True))
    return answer


def with_confidence(answer, repair=tuple, granularity="block", **fields):
    page = read(*parse(answer.text, (999, 999), "markdown"), raw=answer.text)
    read_as = with_ids(page.result)
    result = replace(read_as, blocks=repair(read_as.blocks))
    builder = PageBuilder(OcrRequest(confidence_scores_granularity=granularity, **fields))
    return builder.build(PageOutput(with_ids(result), scores=answer, scored_blocks=read_as.blocks))


def test_a_corrected_block_keeps_its_scores_and_a_restored_one_has_none():
    def repair(blocks):
        return Block("text", text="Put back."), replace(blocks[0], text="The right words.")

    page = with_confidence(scored(block("text", "The wrong words."), {"wrong": 0.5}), repair)
    least = [block.confidence_scores.minimum_content_confidence_score for block in page.blocks]
    assert least == [None, pytest.approx(0.5)]


def test_each_block_is_scored_by_its_own_tokens():
    page = with_confidence(scored(REPORT, {"112": 0.5, "kept": 0.25, "equation": 0.1}))
    scores = [block.confidence_scores for block in page.blocks]
    least = [score.minimum_content_confidence_score for score in scores]
    assert least == pytest.approx([1, 0.25, 1, 0.5, 1, 1])
    assert [s.block_type_confidence_score for s in scores] == pytest.approx([1, 1, 1, 1, 1, 0.1])
    letters = len("MonthRidgeMarch84April112")
    assert scores[3].average_content_confidence_score == pytest.approx(1 - 1.5 / letters)
    assert page.confidence_scores.minimum_page_confidence_score == pytest.approx(0.1)


def test_a_page_read_in_parts_is_scored_by_each_of_them():
    part = block("text", "The same words.")
    page = with_confidence(ScoredText.joined([scored(part), scored(part, {"same": 0.5})]))
    least = [block.confidence_scores.minimum_content_confidence_score for block in page.blocks]
    assert least == pytest.approx([1, 0.5])
    assert page.confidence_scores.minimum_page_confidence_score == pytest.approx(0.5)


def test_a_character_of_several_tokens_counts_them_all():
    answer = ScoredText()
    for text, chance in (("a ", 1), ("", 0.25), ("雨", 1), ("", 0.01)):  # The last is the end.
        answer.add(text, [(text, math.log(chance))])
    [only] = with_confidence(answer).blocks
    assert only.confidence_scores.minimum_content_confidence_score == pytest.approx(0.5)


@given(st.lists(st.sampled_from([*REPORT.split("|"), "|", "\n\n"]) | st.text(max_size=5)))
def test_any_answer_can_be_scored(parts):
    raw = "".join(parts)
    for one in with_confidence(scored(raw)).blocks:
        assert {score for _, score in one.confidence_scores} <= {None, 1}


@pytest.mark.full
@given(st.lists(st.sampled_from([*REPORT.split("|"), "|", "\n\n"]) | st.text(max_size=5)))
def test_the_words_of_any_answer_can_be_scored(parts):
    page = with_confidence(scored("".join(parts)), granularity="word")
    if page.confidence_scores:
        assert {score for _, score in words_in(page.markdown, page.confidence_scores)} <= {1}


def words_in(text, owner):
    """Give each word with its score, having checked that it is where it is said to be."""
    end = 0
    for word in owner.word_confidence_scores:
        assert (text.startswith(word.text, word.start_index), word.start_index >= end) == (
            True,
        ) * 2
        end = word.start_index + len(word.text)
    return [(word.text, round(word.confidence, 3)) for word in owner.word_confidence_scores]


def test_a_word_is_scored_with_its_signs_and_the_page_by_its_words():
    raw = block("title", "Due") + block("text", "Pay -1.5, हिंदी <b Due")
    page = with_confidence(scored(raw, {".": 0.5**5, "Due": 0.25}), granularity="word")
    scores = page.confidence_scores
    expected = [("Due", 1), ("Pay", 1), ("-1.5,", 0.5), ("हिंदी", 1), ("b", 1), ("Due", 0.25)]
    assert words_in(page.markdown, scores) == expected
    assert scores.minimum_page_confidence_score == pytest.approx(0.25)
    assert scores.average_page_confidence_score == pytest.approx(4.75 / 6)


def test_a_word_is_not_split_at_an_underscore_or_an_ampersand():
    page = with_confidence(scored(block("text", "R&D in tax_2024.pdf")), granularity="word")
    words = [word for word, _ in words_in(page.markdown, page.confidence_scores)]
    assert words == ["R&D", "in", "tax_2024.pdf"]


def test_words_that_a_repair_wrote_have_no_score():
    def repair(blocks):
        return Block("text", text="The words."), replace(blocks[0], text="The right words.")

    page = with_confidence(scored(block("text", "The wrong words."), {"The": 0.5}), repair, "word")
    assert words_in(page.markdown, page.confidence_scores) == [("The", 0.5), ("words.", 1)]
    assert page.confidence_scores.word_confidence_scores[0].start_index == len("The words.\n\n")


@pytest.mark.parametrize("table_format", [None, "markdown", "html"])
def test_a_tables_words_are_scored_where_the_table_is(table_format):
    page = with_confidence(scored(REPORT, {"112": 0.5}), tuple, "word", table_format=table_format)
    words = words_in(page.markdown, page.confidence_scores)
    assert (("112", 0.5) in words) == (table_format is None)
    for one in page.tables:
        assert words_in(one.content, one)[-3:] == [("84", 1), ("April", 1), ("112", 0.5)]
    assert page.confidence_scores.minimum_page_confidence_score == pytest.approx(0.5)


def test_headers_are_extracted_from_the_pdfs_text_and_from_what_repeats():
    def page(number):
        masthead = Block("page_header", ((50, 10, 500, 30),), "The Valley Gazette, 1 May 2020")
        blocks = (
            Block("text", ((50, 300, 900, 400),), f"Rain fell on day {number}."),
            Block("text", ((50, 960, 500, 980),), "Printed at the mill"),
        )
        result = PageResult(number, 999, 999, "ok", blocks=blocks, margins=(masthead,))
        return PageOutput(with_ids(result), dpi=144)

    builder = PageBuilder(OcrRequest(extract_header=True, extract_footer=True))
    first, second = builder.build(page(1)), builder.build(page(2))
    assert first.header == second.header == "The Valley Gazette, 1 May 2020"
    assert first.markdown == "Rain fell on day 1.\n\nPrinted at the mill"
    assert (second.markdown, second.footer) == ("Rain fell on day 2.", "Printed at the mill")
    assert PageBuilder(OcrRequest()).build(page(1)).markdown == first.markdown
