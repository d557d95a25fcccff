"""Seeded pages in many layouts and scripts, and the real model's outputs."""

import json
import random
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.findings import corpus
from benchmarks.findings.scores import INVENTIONS, Tally, reading_of
from testkit import planting
from testkit.articles import SCRIPTS
from testkit.data import ROOT
from tests.support.checking import NOTE, RAIN, rendered
from tests.support.real_data import real_data
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.reading.checking import alignment
from vllm_deepseek_ocr.reading.checking.repair import is_passage
from vllm_deepseek_ocr.reading.pdf.reference import ReferenceText


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return list(corpus.generated(tmp_path_factory.mktemp("pages"), range(500, 500 + len(SCRIPTS))))


def failures(tally):
    """Return the planted errors that were missed, and the alarms on sound pages."""
    return [
        (name, case)
        for name, outcomes in tally.outcomes.items()
        for is_met, case in outcomes
        if is_met == name.startswith(("sound", "right"))
    ]


def test_a_phrase_that_is_said_twice_is_not_added_a_third_time(tmp_path):
    [sample] = corpus.generated(tmp_path, [1015])
    assert "reproducing the and reproducing the" in sample.page.reference.text
    assert corpus.checked(sample.blocks, sample.page)[1] == ()


def test_planted_errors_are_undone_in_every_script(samples):
    tally, errors = Tally(), (planting.drop_block, planting.drop_sentence, planting.misread)
    for sample in samples:
        tally.sound(sample)
        tally.plant(sample, errors + INVENTIONS, "errors", random.Random(1), with_repairs=True)
    assert len(tally.outcomes["errors_repaired"]) >= 5 * len(samples)
    assert failures(tally) == []


@pytest.mark.full
def test_the_ink_of_a_scan_shows_missing_and_invented_blocks(samples):
    tally, chance = Tally(), random.Random(1)
    for scan in (corpus.scanned(one, chance) for one in samples if one.is_english):
        tally.sound(scan)
        tally.plant(scan, [planting.drop_block, planting.invent_block], "errors", chance)
        longest = max(scan.blocks, key=lambda block: len(block.text) * (block.type == "text"))
        for text, kind in ((longest.text[:15], "omitted"), (longest.text * 4, "invented")):
            blocks = [replace(b, text=text) if b is longest else b for b in scan.blocks]
            assert [one.kind for one in corpus.checked(blocks, scan.page)[1]] == [kind]
    assert failures(tally) == []


@settings(max_examples=40)
@given(data=st.data())
def test_any_reading_is_checked_and_its_tables_stay_clean(samples, data):
    sample = data.draw(st.sampled_from(samples))
    words = [*sample.page.reference.text.split()[:60], "\\(", "\\)", "$", "**", "<b>", "&", "\n"]
    text = st.lists(st.sampled_from(words) | st.text(max_size=3), max_size=12).map(" ".join)
    cells = st.lists(
        st.lists(text.map(str.strip).map(tables.Cell), min_size=1, max_size=3), max_size=3
    )
    boxes = st.sampled_from([(), ((0, 0, *sample.page.size),), *(b.boxes for b in sample.blocks)])
    kinds = st.sampled_from(["text", "heading", "formula", "code", "figure", "line"])
    strange = st.builds(Block, kinds, boxes, text)
    strange |= st.builds(Block, st.just("table"), boxes, cells.map(tables.to_html))
    blocks = data.draw(st.lists(st.sampled_from(sample.blocks) | strange, max_size=8))
    repaired, findings = corpus.checked(blocks, sample.page)
    width, height = sample.page.size
    assert all(
        0 <= a < c <= width and 0 <= b < d <= height for a, b, c, d in (f.box for f in findings)
    )
    for table in (block.text for block in repaired if block.type == "table"):
        assert table.count("<td>") == table.count("</td>") == sum(map(len, tables.from_html(table)))


def test_repetition_does_not_multiply_the_matches_to_try():
    assert len(list(alignment._equal_runs(["a", "b"] * 5000, ["a", "b"] * 5000))) == 0
    lines = [word for line in range(500) for word in (f"{line}", "is", "the", "same", "as", "all")]
    assert len(list(alignment._equal_runs(lines, lines))) == 1


@pytest.mark.full
def test_the_gazettes_lost_items_are_back_in_their_cells():
    samples = list(corpus.recorded(real_data("gazette")))
    findings = {one.number: corpus.checked(one.as_read, one.page)[1] for one in samples}
    assert [number for number, own in findings.items() if any(map(is_passage, own))] == [6, 11, 14]
    assert all(one.repaired for own in findings.values() for one in own)
    cell = tables.from_html(samples[10].blocks[-1].text)[2][0].text
    # The cell's first item began on the page before, so it starts with "Statutory" and no number.
    assert [item[:2] for item in cell.split("\n")] == ["St", *(f"{n}." for n in range(2, 10))]
    assert cell.endswith("medium scale rubber estate owners")


@pytest.mark.full
def test_the_papers_misreadings_are_corrected_and_nothing_else_changes():
    changes = set()
    for sample in corpus.recorded(real_data("drafts")):
        assert not any(map(is_passage, corpus.checked(sample.as_read, sample.page)[1]))
        changes |= set(Counter(reading_of(sample.blocks)) - Counter(reading_of(sample.as_read)))
    names = "Benjamini Ming Gan Yinmin Specinfer Jingyang Wiopen Zhenge DéjàVu"
    assert changes == {
        *names.split(),
        "co",
        "design",
        "34",
        "47",
        "53",
        "72",
        "ef",
        "sparse",
        "only",
        "Experimental",
    }


def test_a_small_footnote_far_below_the_text_is_a_line_of_its_own(page):
    page.paragraph(RAIN)
    page.y = 700
    page.paragraph(NOTE, "footnote", size=7)
    scan = replace(rendered(page), reference=ReferenceText())
    assert corpus.checked(page.blocks, scan)[1] == ()
    [finding] = corpus.checked(page.blocks[:1], scan)[1]
    assert finding.box == pytest.approx(page.blocks[1].boxes[0], abs=8)


@pytest.mark.full
def test_the_benchmark_runs_without_real_data():
    command = [sys.executable, "-m", "benchmarks.findings", "--pages=2", "--replay", "--json"]
    figures = json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1])
    assert figures["pdf_text"]["sound_pages_partial"] == "0.0% (0 of 2)"
    assert figures["ink"]["blocks_found"].endswith("of 6)")
