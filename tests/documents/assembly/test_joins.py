"""Paragraphs that a page, a column or a float has cut."""

from collections import Counter

import pytest

from benchmarks.assembly import corpus
from benchmarks.assembly.scores import score_structure
from tests.support.assembling import at, page_of, texts, whole
from tests.support.real_data import real_data

OPEN = "The gauge on the ridge was read each morning. Its totals were sent to"


@pytest.mark.parametrize(
    ("end", "start", "joined"),
    [
        (OPEN, "the mill.", f"{OPEN} the mill."),
        (OPEN, "Oslo.", f"{OPEN} Oslo."),
        ("It was inter-", "national.", "It was international."),
        ("A long-term plan and a long-", "term view.", "A long-term plan and a long-term view."),
        ("It is for the long-", "term view.", "It is for the long-term view."),
        ("We paid the vend-", "or in May.", "We paid the vendor in May."),
        (f"{OPEN[:-3]} Jane Doe, Head of Water", "Mr John Smith", None),
        ("1.2 Pay within thirty", "(30) days.", "1.2 Pay within thirty (30) days."),
        ("It is state-of-", "the-art.", "It is state-of-the-art."),
        ("Both pre-", "and post-war.", "Both pre- and post-war."),
        ("As shown by Okafor et al.", "in May.", "As shown by Okafor et al. in May."),
        ("As first shown in", "[7] and since.", "As first shown in [7] and since."),
        ("今天上午山上的雨量计" * 4, "已经读过了。", "今天上午山上的雨量计" * 4 + "已经读过了。"),
        ("It rained.", "Then it stopped.", None),
        ("It rained.<sup>3</sup>", "Then it stopped.", None),
        ("It rained.", "iPhones got wet.", None),
        ("There are two steps:", "Read the gauge.", None),
        ("a) read the gauge on the ridge every morning, and", "b) send the total.", None),
        ("- Read the gauge on the north ridge each morning before nine", "- Send it", None),
        ("[4] A. Tanaka. Rain. Weather 12, pages 3-9", "[5] B. Okafor. Snow.", None),
        (
            "Tanaka, A. (2001). Rain on the ridge and in the valley. Oslo Press",
            "Ueda, B. (1999).",
            None,
        ),
        ("Yours sincerely", "Invoice 12", None),
    ],
)
def test_what_is_joined_over_a_page(end, start, joined):
    assert texts(whole([at(800, end)], [at(100, start)])) == ([joined] if joined else [end, start])


def test_what_stood_in_a_paragraph_follows_it_and_each_part_keeps_its_place():
    first = [
        at(700, OPEN, right=480),
        at(100, "the mill and", left=520),
        at(850, "1 See below.", left=520),
    ]
    second = [at(100, "", "figure"), at(200, "Figure 2. The mill."), at(300, "the school.")]
    paragraph, *others = whole(first, second).elements
    assert paragraph.text == f"{OPEN} the mill and the school."
    assert [(one.page, paragraph.text[one.start :][:8]) for one in paragraph.places] == [
        (1, "The gaug"),
        (1, "the mill"),
        (2, "the scho"),
    ]
    assert [one.type for one in others] == ["footnote", "figure", "caption"]


def test_nothing_is_joined_over_a_heading_or_a_page_that_was_not_read():
    first, last = page_of(1, [at(800, OPEN)]), page_of(3, [at(100, "the mill.")])
    assert len(whole(first, last).elements) == 2
    assert len(whole(first, [at(500, "Rain", "heading")], last).elements) == 3
    failed = page_of(2, [], "failed", reason="It hung.")
    assert texts(whole(first, failed, last)) == [OPEN, "Page 2: failed. It hung.", "the mill."]
    assert len(whole(first, page_of(2, [], "blank"), last).elements) == 1


def test_references_are_parted_and_one_that_is_cut_is_mended():
    first = at(700, "[1] A. Tanaka. Rain, as in [2] and [3]. 2001.[2] B. Okafor. Snow.")
    second = at(100, "Oslo Press, 1999. [3] C. Ueda. Hail. [4] D. Holm. Fog. [5] E. Berg. Dew.")
    assert texts(whole([first], [second]))[:3] == [
        "[1] A. Tanaka. Rain, as in [2] and [3]. 2001.",
        "[2] B. Okafor. Snow. Oslo Press, 1999.",
        "[3] C. Ueda. Hail.",
    ]


@pytest.mark.full
def test_generated_documents_meet_the_targets(tmp_path):
    samples = [corpus.generated(tmp_path, seed, pages=5) for seed in range(104, 112)]
    counts = sum((score_structure(one, one.assembled()) for one in samples), Counter())
    assert counts["right"] >= 0.95 * counts["true_joins"] > 30
    assert (counts["wrong"], counts["wrongly_running"]) == (0, 0)
    assert counts["running_found"] == counts["running"]
    assert counts["right_levels"] >= 0.95 * counts["headings"]


@pytest.mark.full
def test_the_real_paper_is_joined_and_has_its_structure():
    sample = corpus.recorded(real_data("drafts"))
    document = sample.assembled()
    counts = score_structure(sample, document)
    assert (counts["right"], counts["wrong"]) == (21, 0)
    assert [one.text[:3] for one in document.elements if one.level == 2] == [
        "II.",
        "III",
        "IV.",
        "V. ",
        "REF",
    ]
    assert [text.split()[0] for text in texts(document)[-78:]] == [f"[{n}]" for n in range(1, 79)]
