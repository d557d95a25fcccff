"""The drafter's Triton kernels: interpreted beside the plain version, counted, and compiled."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer
from vllm import EngineArgs
from vllm.platforms import current_platform

from testkit.engines import in_fresh_process
from testkit.outputs import block
from testkit.pdfs import sentences
from tests.inference.drafts.compiling import compiled
from tests.support.launches import counting_launches
from tests.support.marks import slow
from vllm_deepseek_ocr.core.drafts import Draft, DraftBlock
from vllm_deepseek_ocr.inference.drafts.config import FIXED_WIDTH
from vllm_deepseek_ocr.inference.drafts.drafter import MAX_HISTORY, Drafter, Outputs

DEVICE = torch.device(current_platform.device_type)  # Which also turns on Triton's interpreter.
LINES = sentences(1, 12)
TEXT, PROSE = "\n".join(LINES), " ".join(LINES)
PAGES = [
    (TEXT, block("text", " ".join(LINES[7:])) + block("text", " ".join(LINES[:7]))),
    ("", "Round and round. " * 40),
    ("Something else entirely.", PROSE),
    ("a well-kept gauge\nMill 11 107", r"A well- kept \(x^2\) gauge <td>Mill</td><td>11</td>" * 3),
    ("", PROSE + "." * MAX_HISTORY + PROSE),
    (TEXT, "".join(block("text", LINES[top], (2, top, 9, 9)) for top in (9, 1, 9, 4))),
]
# A token is a byte here, so only coordinates of one digit are whole numbers.
LAID_OUT, BLOCKS = 5, [DraftBlock("text", (1, top, 9, 9), [[LINES[top]]]) for top in (1, 9, 4)]


@pytest.fixture(scope="module")
def tokenizer(checkpoints):
    return AutoTokenizer.from_pretrained(checkpoints[1])


def on_device(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


@pytest.mark.parametrize("width", [FIXED_WIDTH, *slow(3, 8)])
@pytest.mark.full
def test_the_kernels_draft_what_the_plain_version_does(tokenizer, width):
    from vllm_deepseek_ocr.inference.drafts import drafter_kernels

    rng, prompt = random.Random(width), tokenizer.encode("<|grounding|>Round and")
    rows = [prompt + tokenizer.encode(output, add_special_tokens=False) for _, output in PAGES]
    history = torch.nn.utils.rnn.pad_sequence(list(map(on_device, rows)), batch_first=True)
    plain, fused = (Drafter(tokenizer, len(tokenizer), len(PAGES), DEVICE) for _ in "12")
    for drafter in (plain, fused):
        for slot, (text, _) in enumerate(PAGES):
            drafter.begin(slot, Draft.of(text or TEXT, BLOCKS * (slot == LAID_OUT)), prompt)
            if not text:
                drafter.clear(slot)

    right = 0
    for share in (0, 0.002, 0.03, 0.3, 0.55, 0.6, 0.97):
        totals = [len(prompt) + round(share * (len(row) - len(prompt))) for row in rows]
        outputs = Outputs(history, on_device([len(prompt)] * len(rows)), on_device(totals))
        order = rng.sample(range(len(rows)), len(rows))
        slots, new = on_device(order), on_device([rng.randint(0, width + 1) for _ in order])
        recent = outputs.recent(slots.long(), max(totals))
        expected = plain.propose(slots.long(), np.array(order), recent, new, width).tokens
        drafts = drafter_kernels.propose(fused, outputs, slots, new, width)
        assert drafts.tolist() == expected.tolist()
        with_text = [slot for slot, (text, _) in enumerate(PAGES) if text]
        torch.testing.assert_close(fused.cursors[with_text], plain.cursors[with_text])
        torch.testing.assert_close(fused.lags[with_text], plain.lags[with_text])
        right += drafts[order.index(0)].tolist() == rows[0][totals[0] : totals[0] + width]
    assert right >= 3


@pytest.mark.full
def test_the_kernels_agree_at_every_token_of_a_box(tokenizer):
    from vllm_deepseek_ocr.inference.drafts import drafter_kernels

    prompt, (text, output) = tokenizer.encode("<|grounding|>"), PAGES[LAID_OUT]
    row = prompt + tokenizer.encode(output, add_special_tokens=False)
    end = [at for at, token in enumerate(row) if token == tokenizer.vocab["<|/det|>"]][1]
    plain, fused = (Drafter(tokenizer, len(tokenizer), 1, DEVICE) for _ in "12")
    for drafter in (plain, fused):
        drafter.indexer.box_end = row[end]
        drafter.begin(0, Draft.of(text, BLOCKS), prompt)
    slots, new = on_device([0]), on_device([1])
    for total in range(end - 14, end + 3):
        outputs = Outputs(on_device([row]), on_device([len(prompt)]), on_device([total]))
        recent = outputs.recent(slots.long(), total)
        expected = plain.propose(slots.long(), np.array([0]), recent, new, 8).tokens
        assert drafter_kernels.propose(fused, outputs, slots, new, 8).tolist() == expected.tolist()


@pytest.mark.parametrize("requests", [1, 9])
def test_a_step_takes_two_launches(checkpoints, tokenizer, requests):
    from vllm_deepseek_ocr.inference.drafts import drafter_kernels
    from vllm_deepseek_ocr.inference.drafts.speculator import TextLayerSpeculator

    config = EngineArgs(
        checkpoints[1], spec_method="text_layer", spec_tokens=4
    ).create_engine_config()
    states = SimpleNamespace(
        max_num_reqs=requests,
        all_token_ids=SimpleNamespace(gpu=on_device([tokenizer.encode(PROSE)] * requests)),
        prompt_len=SimpleNamespace(gpu=on_device([1] * requests)),
        total_len=SimpleNamespace(gpu=on_device([30] * requests)),
    )
    speculator = TextLayerSpeculator(config, DEVICE, states)
    speculator.is_fused = True
    slots, new = on_device(range(requests)), on_device([1] * requests)
    batch = SimpleNamespace(idx_mapping=slots, idx_mapping_np=np.arange(requests))
    with counting_launches(drafter_kernels.find_places, drafter_kernels.choose_drafts) as launches:
        drafts = speculator.propose(batch, None, None, None, None, new)
    assert launches == ["find_places", "choose_drafts"]
    assert drafts.shape == (requests, 4)


@pytest.mark.full
def test_the_kernels_compile_for_gpus():
    binaries = in_fresh_process(compiled, [80, 90], env={"TRITON_INTERPRET": "0"})
    assert [cubin[:4] for _, cubin, _ in binaries] == [b"\x7fELF"] * 4
    assert max(shared for *_, shared in binaries) < 48 * 1024
