"""The drafter by itself, on outputs that are known in advance."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from benchmarks.replay import count_steps
from testkit.data import ROOT
from testkit.outputs import block, table
from testkit.pdfs import page_text, sentences
from tests.support.real_data import real_data
from vllm_deepseek_ocr.core.prompts import MAX_DRAFT_CHARACTERS
from vllm_deepseek_ocr.inference.drafts.drafter import Drafter
from vllm_deepseek_ocr.inference.drafts.widths import DEFAULT_WIDTH

CPU = torch.device("cpu")
LINES = sentences(1, 10)
TEXT, PROSE = "\n".join(LINES), " ".join(LINES)
ROWS = [[name, 11 * i, 7 * i + 100] for i, name in enumerate(["Ridge", "Mill", "Bridge", "School"])]


@pytest.fixture(scope="module")
def tokenizer(checkpoints):
    """A token is a byte here."""
    return AutoTokenizer.from_pretrained(checkpoints[1])


@pytest.fixture(scope="module")
def drafter(tokenizer):
    return Drafter(tokenizer, len(tokenizer), 4, CPU)


@pytest.fixture
def steps(drafter, tokenizer):
    def steps(*pages):
        outputs = [tokenizer.encode(output, add_special_tokens=False) for _, output in pages]
        prompt = tokenizer.encode("<|grounding|>")
        return count_steps(drafter, [text for text, _ in pages], outputs, prompt, DEFAULT_WIDTH)

    return steps


@pytest.mark.parametrize(
    ("text", "output", "misses"),
    [
        (TEXT, PROSE, 1),
        (TEXT, " ".join([*LINES[6:], *LINES[:6]]), 6),
        (TEXT, PROSE[:300] + r" \(x^2\) " + PROSE[330:], 10),
        (TEXT, block("text", " ".join(LINES[:4])) + block("text", " ".join(LINES[4:])), 16),
        (
            "a well-kept, two-part, low-lying gauge " * 9,
            "a well- kept, two- part, low- lying gauge " * 9,
            1,
        ),
        ("\n".join(" ".join(map(str, row)) for row in ROWS), table(ROWS)[7:-8], 1),
        ("", "Round and round. " * 30, 9),
    ],
    ids=["prose", "reordered", "a formula", "blocks", "hyphens", "a table", "history alone"],
)
def test_few_steps_are_lost(steps, tokenizer, text, output, misses):
    fewest = len(tokenizer.encode(output, add_special_tokens=False)) / (DEFAULT_WIDTH + 1) + 1
    assert steps((text, output))[0] <= fewest + misses


def test_a_wrong_text_gives_nothing_away(steps):
    assert steps(("Something else entirely.", PROSE))[0] > 2.5 * steps((TEXT, PROSE))[0]


def test_requests_do_not_affect_each_other_or_the_next_in_their_slot(steps):
    pages = [
        (TEXT, PROSE),
        ("", PROSE),
        (page_text(2, 30), page_text(2, 5)),
        ("Rain", "Rain, rain"),
    ]
    assert steps(*pages) == [steps(page)[0] for page in pages]


@pytest.mark.full
@given(
    st.text() | st.sampled_from(["{}", "<image>", "\ufdfa" * MAX_DRAFT_CHARACTERS, "a\n" * 30_000]),
    st.integers(0, 9),
)
def test_any_text_gives_tokens_that_the_model_has(drafter, tokenizer, text, written):
    drafter.begin(2, text, [])
    recent = torch.tensor([[*range(40, 40 + written), -1]])
    draft = drafter.propose(torch.tensor([2]), np.array([2]), recent, torch.tensor([1]), 5)
    assert draft.shape == (1, 5)
    assert 0 <= draft.min() <= draft.max() < len(tokenizer)


def test_nothing_is_read_back_from_the_device(tokenizer):
    """Tensors on the meta device have no values, so any such read would raise."""
    drafter = Drafter(tokenizer, len(tokenizer), 2, torch.device("meta"))
    drafter.begin(0, TEXT, [])
    slots, recent = (torch.zeros(shape, dtype=torch.int64, device="meta") for shape in (2, (2, 30)))
    assert drafter.propose(slots, np.array([0, 1]), recent, slots, 8).shape == (2, 8)


@pytest.mark.full
def test_real_outputs_take_about_a_quarter_of_the_steps():
    command = [sys.executable, "-m", "benchmarks.drafts", "--json", "--replay", real_data("drafts")]
    figures = json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1])
    assert figures["by_width"][str(DEFAULT_WIDTH)] >= 3.75
    assert figures["by_width"]["8"] >= 4.3
