"""A person's corrections, carried over to text that a later check has changed."""

import pytest

from testkit.outputs import table
from tests.support.assembling import at, page_of
from vllm_deepseek_ocr.documents.corrections.ledger import Correction
from vllm_deepseek_ocr.documents.corrections.merging import carried_over, merged, replacements


@pytest.mark.parametrize(
    ("old", "new", "corrected", "expected"),
    [
        (
            "Due 2024--11--19 in fll",
            "Due 2024-11-19 in fll",
            "Due 2024--11--19 in full",
            "Due 2024-11-19 in full",
        ),
        (
            "Due 2024--11--19 now",
            "Due 2024-11-19 now",
            "Due 2024-11-19 now!",
            "Due 2024-11-19 now!",
        ),
        ("Due 2024--11--19", "Due 2024-11-19", "Due 2024-11-20", "Due 2024-11-20"),
        ("Card 98763456 ends", "Card 3456 ends", "Card 98763457 ends", "Card 3457 ends"),
        (
            "Paid to Ann Roe on Mondy",
            "Paid to on Mondy",
            "Paid to Ann Roe on Monday",
            "Paid to on Monday",
        ),
        ("Ann Roe earns 90", "", "Ann Roe earns 95", "95"),
        ("Name of Ann", "", "Struck out of order", "Struck out of order"),
        ("Rain fell", "Rain fell all day", "Snow fell", "Snow fell all day"),
        ("Rain aeer noon", "Rain after noon", "Rain after, noon", "Rain after, noon"),
        ("One two", "One", "", ""),
        ("利润为--174万元", "利润为-174万元", "利润为--174亿元", "利润为-174亿元"),
        (
            table([["a", 1], ["Roe", 90]]),
            table([["a", 1]]),
            table([["a", 1], ["Roe", 95]]),
            table([["a", 1], ["", 95]]),
        ),
    ],
)
def test_both_changes_are_made(old, new, corrected, expected):
    assert merged(old, new, corrected) == expected


def test_a_correction_follows_its_block_to_another_id():
    old = page_of(1, [at(100, "Secret line"), at(300, "The gauge read 12--3")])
    new = page_of(1, [at(300, "The gauge read 12-3")])
    changed = replacements(old, new, shown="The gauge read 12-3")
    moved = carried_over(
        Correction(1, "p1-b2", old.blocks[1].text, "A gauge read 12--3"), new, changed
    )
    assert moved == Correction(1, "p1-b1", "The gauge read 12-3", "A gauge read 12-3")
    assert carried_over(moved, new, changed) == moved
    assert "Secret" not in str(changed)


@pytest.mark.parametrize(
    ("shown", "text"), [("Draft: do not cpy", "Draft: do not copy"), ("", "copy")]
)
def test_of_a_block_that_is_gone_only_shown_text_stays(shown, text):
    old, new = page_of(1, [at(100, "Draft: do not cpy")]), page_of(1, [])
    one = Correction(1, "p1-b1", "Draft: do not cpy", "Draft: do not copy")
    now = carried_over(one, new, replacements(old, new, shown))
    assert (now.was, now.text) == (shown, text)
