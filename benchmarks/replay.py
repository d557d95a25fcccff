"""Recorded outputs, and how many steps the serving drafter needs for them."""

import re
import shutil
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import torch

from benchmarks.pages import page_draft
from benchmarks.sides import seeded_checkpoint
from testkit.data import REAL_DATA
from vllm_deepseek_ocr.inference.drafts.drafter import MAX_HISTORY
from vllm_deepseek_ocr.reading.pdf.pages import Pdf


def add_recording_arguments(parser):
    for flag, default, text in (
        ("--replay", "drafts", "source.pdf, and outputs as page_NNNN.txt"),
        ("--checkpoint", "checkpoints/DeepSeek-OCR", "a folder with DeepSeek-OCR's tokenizer"),
    ):
        parser.add_argument(flag, type=Path, default=REAL_DATA / default, metavar="DIR", help=text)


@contextmanager
def full_size_checkpoint(tokenizer_folder):
    """DeepSeek-OCR with seeded weights and the published tokenizer."""
    with seeded_checkpoint(1, full_encoder=True, full_decoder=True) as folder:
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(tokenizer_folder / name, Path(folder, name))
        yield folder


def recorded_pages(folder):
    """The draft and the output of each page, from source.pdf and page_NNNN.txt."""
    with closing(Pdf(folder / "source.pdf", None)) as pdf:
        return [
            (page_draft(pdf.render(int(re.sub(r"\D", "", file.stem)))), file.read_text("utf-8"))
            for file in sorted(folder.glob("page_*.txt"))
        ]


def count_steps(drafter, drafts, outputs, prompt, width):
    """For each page, as one batch. As in vLLM, the prompt's step gives the first token."""
    for slot, draft in enumerate(drafts):
        drafter.begin(slot, draft, prompt)
    written, new, steps = (np.ones(len(drafts), np.int64) for _ in range(3))
    while len(slots := np.flatnonzero(written < list(map(len, outputs)))):
        tails = [torch.tensor(outputs[s][: written[s]][: -MAX_HISTORY - 1 : -1]) for s in slots]
        recent = torch.nn.utils.rnn.pad_sequence(tails, batch_first=True, padding_value=-1)
        proposal = drafter.propose(
            torch.tensor(slots), slots, recent, torch.tensor(new[slots]), width
        )
        for slot, draft in zip(slots, proposal.tokens.tolist(), strict=True):
            truth = outputs[slot][written[slot] : written[slot] + width]
            new[slot] = 1 + np.cumprod(np.equal(truth, draft[: len(truth)])).sum()
        written[slots] += new[slots]
        steps[slots] += 1
    return steps.tolist()
