"""The rules for captions, footnotes and page numbers that checking and assembly share."""

import pytest

from vllm_deepseek_ocr.core.text import roles

CAPTIONS = [
    "Table 2 Results", "Table 2: results", "Figure 2. the mill", "Fig. 3a. The ridge", "TABLE IV",
    "Table S1 Rainfall", "Table A.1: Snow", "Table 1 (continued)", "Abbildung 4 \u2013 Regen",
    "**Figure 1.** Rain", "Tabla 3. Lluvia", "表1 降水量", "Table 2 (a) Rain",
]  # fmt: skip
SENTENCES = [
    "Table 2 shows that it rained.", "Table 2.1 shows the same.", "Figure 3a shows the ridge.",
    "Figure 3 (left) shows the ridge.", "Tableau 2 établit cela.", "Table 2, however, does not.",
    "Tablets 3. They were found.", "Table is set.", "See Table 2.", "表1所示的降水量",
]  # fmt: skip


@pytest.mark.parametrize("text", CAPTIONS + SENTENCES)
def test_a_caption_is_told_from_a_sentence_about_a_table(text):
    assert roles.is_caption(text) == (text in CAPTIONS)


@pytest.mark.parametrize(
    ("text", "is_mark", "is_raised"),
    [
        ("<sup>1</sup> Rounded.", True, True),
        ("\\(^{2}\\) Rounded.", True, True),
        ("\u2020Rounded.", True, True),
        ("1 Rounded.", True, False),
        ("12Rounded.", True, False),
        ("3 17 U.S.C. 101.", True, False),
        ("\\* Rounded.", True, False),
        ("1987 was wet.", False, False),
        ("3.5 metres fell.", False, False),
        ("12", False, False),
    ],
)
def test_a_footnote_starts_with_a_mark(text, is_mark, is_raised):
    assert roles.starts_with_note_mark(text) == is_mark
    assert roles.starts_with_raised_mark(text) == is_raised


def test_page_numbers():
    texts = ["12", "- 12 -", "[3]", "xiv", "XL", "12345", "ill", "3 mills", ""]
    assert [text for text in texts if roles.PAGE_NUMBER.fullmatch(text)] == texts[:5]


def test_a_sentence_ends_at_a_stop_that_is_no_abbreviation():
    texts = ["It fell.", 'It "fell."', "It fell.<sup>2</sup>", "下雨。", "See Fig.", "It fell,"]
    assert [text for text in texts if roles.ends_sentence(text)] == texts[:4]
