"""The benchmark of findings must itself judge fairly, whatever the checker does."""

import random
import shutil
from dataclasses import replace

import pytest

from benchmarks.findings import corpus, debian, poppler, repairs, scores
from benchmarks.findings.edits import find_edits, text_of
from testkit import planting
from testkit.typesetting import Typesetter
from vllm_deepseek_ocr.core.schema import Block, Finding
from vllm_deepseek_ocr.reading.rendering.rendering import render
from vllm_deepseek_ocr.reading.rendering.sources import inspect

BOX = (100, 100, 900, 200)
TEXT = "The gauge was read on 2024-11-19 by Mr Smyth. It held 18 litres of rain from the hill."
needs_poppler = pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs poppler-utils")


def sample_of(text, is_real=False, labels=()):
    blocks = [Block("text", (BOX,), text)]
    as_read = blocks if is_real else None
    return corpus.Sample("rain 1", None, 1, None, blocks, as_read=as_read, labels=labels)


def checker_that(changes, findings=()):
    def checked(blocks, page):
        for old, new in changes.items():
            blocks = [replace(block, text=block.text.replace(old, new)) for block in blocks]
        return blocks, findings

    return checked


@pytest.fixture
def judged(monkeypatch):
    def judged(sample, changes, findings=(), verdicts=None):
        monkeypatch.setattr(repairs, "checked", checker_that(changes, findings))
        judge = repairs.Judge(verdicts or {})
        return judge.add(sample), judge.figures()

    return judged


@pytest.mark.parametrize(
    ("old", "new", "is_cosmetic"),
    [
        ("a \ufb01ne day", "a fine day", True),
        ("it is , then", "it is, then", True),
        ("pages 3-4", "pages 3\u20134", True),
        ("from 07 2 on", "from 072 on", False),
        ("on 2024-11-19", "on 2024--11--19", False),
        ("at -18 degrees", "at 18 degrees", False),
        ("<td>one</td>", "<td>One</td>", False),
        ("one\ntwo\nthree", "one\nthree", False),
        ("", "new", False),
    ],
)
def test_an_edit_is_cosmetic_only_if_letters_digits_and_signs_stay(old, new, is_cosmetic):
    [edit] = find_edits(old, new)
    assert edit.is_cosmetic == is_cosmetic
    assert (edit.made_in(old), edit.undone_in(new)) == (new, old)


def test_an_edit_to_a_faithful_reading_is_harmful_until_a_verdict_says_otherwise(judged):
    changes = {"18": "13", "hill.": "hill ."}
    [case], figures = judged(sample_of(TEXT), changes)
    assert (figures["harmful"], figures["harmless"]) == ("50.0% (1 of 2)", 1)
    assert figures["right_numbers_changed"] == 1
    assert case.key.startswith("rain/1/")
    cases, figures = judged(sample_of(TEXT), changes, verdicts={case.key: "right"})
    assert (cases, figures["right"], figures["right_numbers_changed"]) == ([], 1, 0)


def test_edits_to_a_real_reading_are_judged_by_its_labels(judged):
    labels = corpus.Label("must_survive", "2024-11-19"), corpus.Label("must_be_repaired", "Smith")
    changes = {"-": "--", "Smyth": "Smith", "hill": "mill"}
    cases, figures = judged(sample_of(TEXT, True, labels), changes)
    assert [one.verdict for one in cases] == ["harmful", "unjudged"]
    assert (figures["right"], figures["must_survive"]) == (1, "0.0% (0 of 1)")


def test_a_partial_page_is_a_false_alarm_only_if_its_reading_is_faithful(judged):
    alarms = [Finding("omitted", BOX), Finding("invented", BOX)]
    assert judged(sample_of(TEXT), {}, alarms)[1]["false_alarms"] == "100.0% (1 of 1)"
    figures = judged(sample_of(TEXT, True), {}, alarms)[1]
    assert (figures["false_alarms"], figures["unjudged_alarms"]) == ("0.0% (0 of 1)", 1)


def test_what_is_found_without_a_planted_error_does_not_count_as_finding_it(monkeypatch):
    monkeypatch.setattr(scores, "checked", checker_that({}, [Finding("omitted", BOX)]))
    tally = scores.Tally()
    tally.plant(sample_of(TEXT), [planting.drop_sentence], "sentences", random.Random(0), True)
    figures = tally.figures()
    assert figures["passages_found"] == figures["passages_repaired"] == "0.0% (0 of 1)"
    assert figures["right_text_harmed"] == "0.0% (0 of 1)"


def test_passages_are_planted_inside_a_cell():
    blocks = [Block("table", (BOX,), f"<table><tr><td>1</td><td>{TEXT}</td></tr></table>")]
    for error in (planting.drop_from_cell, planting.invent_in_cell):
        planted = error(blocks, random.Random(0))
        assert abs(len(text_of(planted.blocks).split()) - len(TEXT.split())) >= 8
        assert planted.blocks[0].text.count("</td>") == 2


def test_every_third_document_is_held_out_and_each_kind_is_in_both_sets():
    documents = debian.documents()
    assert [one.set for one in documents] == ["tuning", "tuning", "held-out"] * 13
    assert {one.kind for one in documents[2::3]} == {one.kind for one in documents[::3]}
    assert set(repairs.read_verdicts().values()) <= {
        "right",
        "harmless",
        "harmful",
        "true",
        "false",
    }


@needs_poppler
@pytest.mark.parametrize("turn", [0, 90])
def test_poppler_gives_whole_paragraphs_in_their_places(tmp_path, turn):
    typeset = Typesetter(tmp_path / "a.pdf", turn=turn)
    typeset.paragraph(" ".join([TEXT] * 4))
    page = render(inspect(path := typeset.save(), None), 1, may_turn=True, to_check=True)
    [block] = poppler.Reader(path, [1]).blocks(1, page)
    assert block.text == typeset.blocks[0].text
    assert block.boxes[0][:2] == pytest.approx(typeset.blocks[0].boxes[0][:2], abs=12)
