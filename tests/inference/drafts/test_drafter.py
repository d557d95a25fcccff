"""The drafter by itself, on outputs that are known in advance."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from benchmarks.replay import count_steps
from testkit.data import ROOT
from testkit.outputs import block, table
from testkit.pdfs import page_text, sentences
from tests.support.real_data import real_data
from vllm_deepseek_ocr.core.drafts import MAX_DRAFT_CHARACTERS, Draft, DraftBlock
from vllm_deepseek_ocr.inference.drafts.config import FIXED_WIDTH
from vllm_deepseek_ocr.inference.drafts.drafter import Drafter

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
        drafts = [text if isinstance(text, Draft) else Draft(text) for text, _ in pages]
        return count_steps(drafter, drafts, outputs, prompt, FIXED_WIDTH)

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
    fewest = len(tokenizer.encode(output, add_special_tokens=False)) / (FIXED_WIDTH + 1) + 1
    assert steps((text, output))[0] <= fewest + misses


def test_a_layout_gives_the_cells_that_plain_lines_cannot(steps, tokenizer):
    rows = [
        ["Mill & ridge", "", "dry\nwindy"],
        ["School", "shut for days", ""],
        ["", "wet", "cold"],
    ]
    text = "\n".join(map(" ".join, rows))
    written = table(rows).replace("&", "&amp;").replace("\n", "<br/>")
    output = block("table", written, box := (60, 80, 940, 400))
    fewest = len(tokenizer.encode(output, add_special_tokens=False)) / (FIXED_WIDTH + 1) + 1
    assert steps((Draft.of(text, [DraftBlock("table", box, rows)]), output))[0] <= fewest + 1
    assert steps((text, output))[0] > fewest + 10


@pytest.fixture(scope="module")
def real_drafter():
    """The published tokenizer, in which a coordinate is one token."""
    file = real_data("checkpoints") / "DeepSeek-OCR/tokenizer.json"
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(file))
    return tokenizer, Drafter(tokenizer, len(tokenizer), 1, CPU)


@pytest.mark.full
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (block("title", "Logo") + block("text", "", (61, 502, 938, 531))[:-2], LINES[2]),
        (
            block("text", LINES[0], (57, 99, 941, 130)) + "<|ref|>text<|/ref|><|det|>[[",
            "57, 300, 941",
        ),
    ],
    ids=["a box finds its block where the letters cannot", "a flush edge repeats the model's own"],
)
def test_what_boxes_tell(real_drafter, written, expected):
    tokenizer, drafter = real_drafter
    tops = zip((100, 300, 500), LINES, strict=False)
    blocks = [DraftBlock("text", (60, top, 940, top + 30), [[line]]) for top, line in tops]
    drafter.begin(0, Draft.of("\n".join(LINES[:3]), blocks), tokenizer.encode("<|grounding|>"))
    recent = torch.tensor([tokenizer.encode(written, add_special_tokens=False)[::-1]])
    draft = drafter.propose(torch.tensor([0]), np.array([0]), recent, torch.tensor([1]), 24)
    assert tokenizer.decode(draft.tokens[0]).startswith(expected)


def test_a_wrong_text_gives_nothing_away(steps):
    assert steps(("Something else entirely.", PROSE))[0] > 2.5 * steps((TEXT, PROSE))[0]


@pytest.mark.full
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
    drafter.begin(
        2, Draft.of(text, [DraftBlock("table", (1, 2, 3, 4), [[text[:99]]])] * (written % 2)), []
    )
    recent = torch.tensor([[*range(40, 40 + written), -1]])
    draft = drafter.propose(torch.tensor([2]), np.array([2]), recent, torch.tensor([1]), 5).tokens
    assert draft.shape == (1, 5)
    assert 0 <= draft.min() <= draft.max() < len(tokenizer)


def test_nothing_is_read_back_from_the_device(tokenizer):
    """Tensors on the meta device have no values, so any such read would raise."""
    drafter = Drafter(tokenizer, len(tokenizer), 2, torch.device("meta"))
    drafter.begin(0, Draft(TEXT), [])
    slots, recent = (torch.zeros(shape, dtype=torch.int64, device="meta") for shape in (2, (2, 30)))
    assert drafter.propose(slots, np.array([0, 1]), recent, slots, 8).tokens.shape == (2, 8)


@pytest.mark.full
@pytest.mark.parametrize(("folder", "without_layout"), [("drafts", 5.4), ("gazette", 3.5)])
def test_real_prose_and_tables_take_a_fraction_of_the_steps(folder, without_layout):
    command = [sys.executable, "-m", "benchmarks.drafts", "--json", "--replay", real_data(folder)]
    figures = json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1])
    assert figures["by_width"][str(FIXED_WIDTH)] >= 3.75
    assert figures["without_layout"] >= without_layout
    assert figures["tokens_per_step"] >= max(4.5, figures["without_layout"])
