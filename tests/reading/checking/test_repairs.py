"""From a PDF's text: passages are put back in their place, and misread words are corrected."""

from dataclasses import replace

import pytest

from testkit.typesetting import HEIGHT, Typesetter
from tests.support.checking import NOTE, RAIN, RIVER, changed, checked, rendered, texts
from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Block, Finding
from vllm_deepseek_ocr.core.words import Word, Words
from vllm_deepseek_ocr.reading.checking.check import check
from vllm_deepseek_ocr.reading.checking.repair import (
    NewBlock,
    Proposal,
    Splice,
    repair,
    with_second_reading,
)
from vllm_deepseek_ocr.reading.pdf.reference import ReferenceText

ITEMS = ["1. Keep the gauges clean and level.", "2. Report each flood to the council by noon."]
ITEMS += ["3. Mend the road before the autumn rains."]
ROWS = [
    ["Month", "Ridge", "Mill"],
    ["March", "84", "61"],
    ["April", "84", "97"],
    ["May", "40", "8"],
]


@pytest.fixture
def report(page):
    page.label("Journal of Upland Water, Volume 12, Spring Issue, Field Reports", 60, 40)
    page.paragraph("Rain in the Upper Valley", "heading", size=16)
    page.paragraph(RAIN)
    page.table([["Who", "Duties"], ["The warden", ITEMS]])
    page.paragraph(RIVER)
    page.table(ROWS)
    page.chart([30, 70, 50], "Totals by year in the whole of the upper valley")
    page.paragraph("Figure 1: The rain that fell on the ridge in three years.", "caption")
    page.y = HEIGHT - 90
    page.paragraph(NOTE, "footnote", size=8, mark="1")
    page.label("17", 290, HEIGHT - 35)
    return page


def test_headers_numbers_and_a_figures_text_are_no_omissions(report):
    assert checked(report, report.blocks) == (report.blocks, [])


@pytest.mark.parametrize("kept", [0, 1])
def test_a_line_goes_beside_its_neighbour_even_if_the_box_cuts_that_short(page, kept):
    lines = ["Two switches may be set to work many of the functions that are most used,"]
    lines += ["such as those which start and stop the tape or find a place along its length."]
    page.width = 310
    page.paragraph(" ".join(lines))
    [whole] = page.blocks
    left, top, right, bottom = whole.boxes[0]
    box = (left, top, right - 250, bottom) if kept == 0 else (left + 250, top, right, bottom)
    blocks, _ = checked(page, [replace(whole, text=lines[kept], boxes=(box,))])
    assert texts(blocks) == texts([whole])


@pytest.mark.parametrize("skew", [0, 0.035])
def test_a_line_never_goes_between_two_words_that_are_printed_side_by_side(page, skew):
    """Tesseract may break a line of a skewed scan in two, and list the next line in between."""
    kept = "Two switches may be set to work many of the functions that are most used,"
    lost = "such as those which start the tape."
    page.width = 310
    page.paragraph(f"{kept} {lost}")
    drawn, count = rendered(page), len(kept.split())
    known = drawn.reference.words
    boxes = known.boxes + skew * known.boxes[:, :1] * [0, 1, 0, 1]
    words = [Word(text, tuple(box)) for text, box in zip(known.texts, boxes, strict=True)]
    words = Words.of([*words[:9], *words[count:], *words[9:count]])
    drawn = replace(drawn, reference=ReferenceText(words=words, source="tesseract"))
    blocks = [replace(page.blocks[0], text=kept)]
    again = [Block("text", text=lost)]
    proposals = [with_second_reading(one, blocks, again) for one in check(blocks, drawn).proposals]
    repaired, findings = repair(blocks, proposals)
    assert repaired[0].text.startswith(kept)
    assert lost in [finding.reference_text for finding in findings]


@pytest.mark.parametrize("index", [0, 1, 3, 4, 6, 7])
def test_a_block_is_put_back_in_its_place_and_as_its_kind(report, index):
    blocks, [finding] = checked(report, report.blocks[:index] + report.blocks[index + 1 :])
    assert texts(blocks) == texts(report.blocks)
    assert (finding[0], finding[3], blocks[index].label) == ("omitted", True, "pdf_text")
    [(left, top, right, bottom)], [whole] = blocks[index].boxes, report.blocks[index].boxes
    assert (left, top, bottom) == pytest.approx((whole[0], whole[1], whole[3]), abs=12)
    assert left + 200 < right < whole[2] + 4


@pytest.mark.parametrize(
    "lost",
    [
        "The gauge on the north ridge was read each morning at nine. ",
        " It held more rain in April than in any month since the mill was built.",
        " Nobody in the valley had expected that.",
        ", and the school stayed shut until the road had been mended",
        " slowly",
        f"{ITEMS[0]}<br>",
        f"<br>{ITEMS[1]}",
        f"<br>{ITEMS[1]}<br>{ITEMS[2]}",
        "<br>".join(ITEMS),
        "<tr><td>March</td><td>84</td><td>61</td></tr>",
        "<tr><td>May</td><td>40</td><td>8</td></tr>",
        "<tr><td>Month</td><td>Ridge</td><td>Mill</td></tr>",
        "97",
    ],
)
def test_a_part_is_put_back_into_its_block_or_cell(report, lost):
    blocks, findings = checked(report, changed(report.blocks, lost, ""))
    assert texts(blocks) == texts(report.blocks)
    assert [(kind, repaired) for kind, *_, repaired in findings] == [("omitted", True)]


def test_a_reader_without_boxes_is_repaired_too(report):
    boxless = [replace(block, boxes=()) for block in report.blocks if block.type != "figure"]
    blocks, _ = checked(report, changed([*boxless[:1], *boxless[2:]], "river", "rover"))
    assert [text for text in texts(blocks) if "Totals" not in text[1]] == texts(boxless)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("[47]", "[46]"),
        ("Müller", "Muller"),
        ("Yinmin", "Yinnin"),
        ("10.1145/3600006.3613165", "10.1145/3600006.3631165"),
        ("10.1145/3600006.3613165", "10.1145/3600006"),
        ("1,220", "1.220"),
        ("-3.5", "3.5"),
        ("co-design", "codesign"),
        ("sparse-only", "sparsely"),
        ("ISO-8859-15-b", "ISO-8859-b"),
        ("raw materials", "rawmaterials"),
        ("§4", "34"),
        ("these", "these these"),
    ],
)
def test_a_misreading_is_corrected_and_the_models_markup_stays(page, right, wrong):
    page.paragraph(f"{RAIN} See all {right} for more. {RIVER}")
    marked = changed(page.blocks, "See all ", "**See** <i>all</i> ")
    blocks, [finding] = checked(page, changed(marked, f" {right} ", f" {wrong} "))
    assert (blocks, finding[3]) == (marked, True)


def test_text_from_the_page_stays_text_in_a_cell(page):
    page.paragraph(RAIN)
    page.table(
        [["Who", "Duties"], ["The warden", [ITEMS[0], "2. Tell <img src=x> R&D of it all."]]]
    )
    lost = "<br>2. Tell &lt;img src=x&gt; R&amp;D of it all."
    assert texts(checked(page, changed(page.blocks, lost, ""))[0]) == texts(page.blocks)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            "expected that.",
            "expected that. Purple walruses seldom juggle frozen lanterns at night.",
        ),
        ("at nine. ", "at nine. Purple walruses seldom juggle frozen lanterns at night. "),
        (
            "Nobody in the valley had expected that.",
            "Purple walruses seldom juggle frozen lanterns.",
        ),
        ("<tr><td>May", "<tr><td>Wet week</td><td>11 22</td><td>33</td></tr><tr><td>May"),
    ],
)
def test_an_invented_passage_is_taken_out(report, old, new):
    blocks, findings = checked(report, changed(report.blocks, old, new))
    assert texts(blocks) == texts(report.blocks)
    assert "invented" in [kind for kind, *_ in findings]


def test_a_doubled_paragraph_is_kept_once(report):
    blocks, findings = checked(report, [*report.blocks[:4], *report.blocks[3:]])
    assert (blocks, findings) == (report.blocks, [("invented", RIVER, "", True)])


@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_a_dropped_column_on_a_turned_page_with_broken_words(tmp_path, turn):
    page = Typesetter(tmp_path / "a.pdf", turn=turn)
    page.hyphenates = True
    long_words = (
        "Meteorologists recorded unprecedented precipitation throughout neighbouring districts."
    )
    for column, text in enumerate([RAIN, f"{long_words} {long_words.lower()}", RIVER]):
        page.column(column, 3, 200)
        page.paragraph(text)
    blocks, _ = checked(page, page.blocks[::2])
    assert texts(blocks) == texts(page.blocks)
    assert blocks[1].boxes[0] == pytest.approx(page.blocks[1].boxes[0], abs=8)


def test_formulas_are_neither_missed_nor_corrected(page):
    page.paragraph(f"{RAIN} So h = V / A holds. {RIVER}")
    page.paragraph("R = h1 + h2 + h3 + h4 = 4 h / n")
    page.paragraph("y = a x + b = c / d + e ^ 2")
    prose, formula, _ = changed(page.blocks, "h = V / A", r"\(h = \frac{W}{A}\)")
    blocks = [prose, Block("formula", formula.boxes, r"R = \sum_d h_d")]
    assert checked(page, blocks) == (blocks, [])


def test_a_dropped_footnote_mark_or_line_number_is_not_glued_into_the_text(page):
    page.paragraph(RAIN)
    page.label("It fell in 2020", 60, 200, 10)
    page.label("5", 118.6, 196, 7)
    page.label("and ran off within a week.", 126, 200, 10)
    page.label("12", 30, 212, 10)
    page.label("The rest sank into the ground by the mill.", 60, 212, 10)
    text = "It fell in 2020 and ran off within a week. The rest sank into the ground by the mill."
    blocks = [*page.blocks, Block("text", ((120, 380, 520, 430),), text)]
    assert checked(page, blocks) == (blocks, [])


def test_the_last_column_goes_after_the_others_and_not_under_the_title(page):
    page.paragraph(
        "Rain in the Upper Valley and in Each of Its Many Neighbours", "heading", size=17
    )
    for column, text in enumerate([RAIN, RIVER, NOTE]):
        page.column(column, 3, 100)
        page.paragraph(text)
    assert texts(checked(page, page.blocks[:-1])[0]) == texts(page.blocks)


def test_a_sentence_that_runs_on_from_the_page_before_is_no_header(page):
    page.paragraph("and was therefore never paid to the tenant of the mill or to his heirs")
    page.y = 130
    page.paragraph(RAIN)
    assert texts(checked(page, page.blocks[1:])[0]) == texts(page.blocks)


@pytest.mark.parametrize(
    ("text", "kind"),
    [("Table 2 Results for the ridge", "caption"), ("Table 2.1 shows the rain that fell.", "text")],
)
def test_a_caption_comes_back_as_one_and_a_sentence_about_a_table_does_not(page, text, kind):
    for paragraph in (RAIN, text, RIVER):
        page.paragraph(paragraph)
    assert texts(checked(page, page.blocks[::2])[0])[1] == (kind, text)


def test_a_block_that_is_read_again_is_replaced_once_and_leaves_nothing_behind():
    old, new, box = Block("text", text="The gouge"), Block("text", text=RAIN), Box(0, 0, 9, 9)
    again = Proposal(Finding("omitted", box), (Splice(0, 0, len(old.text)), NewBlock(0, new)))
    corrected = Proposal(Finding("misread", box), (Splice(0, 4, 9, "gauge"),))
    assert repair([old], [again, again])[0] == (new,)
    assert repair([old], [again, corrected])[0] == (new,)


@pytest.mark.parametrize(
    ("finding", "is_mended"),
    [
        (Finding("misread", Box(0, 0, 9, 9), "gouge", "gauge"), True),
        (Finding("misread", Box(0, 0, 9, 9), "nine", "ten"), False),
        (Finding("omitted", Box(0, 0, 9, 9), reference_text="It held more rain in April"), True),
        (Finding("omitted", Box(0, 0, 9, 9), reference_text=NOTE), False),
        (Finding("invented", Box(0, 0, 9, 9), NOTE), True),
        (Finding("invented", Box(0, 0, 9, 9), "Nobody in the valley"), False),
    ],
)
def test_an_edit_of_a_replaced_block_counts_only_if_the_new_reading_has_it(finding, is_mended):
    old, new = Block("text", text="The gouge"), Block("text", text=RAIN)
    again = Proposal(Finding("omitted", finding.box), (Splice(0, 0, 9), NewBlock(0, new)))
    _, findings = repair([old], [Proposal(finding, (Splice(0, 4, 9, "other"),)), again])
    assert [one.repaired for one in findings] == [is_mended, True]
