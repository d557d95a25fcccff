"""What Tesseract's reading of a scan costs, and how many tokens a step it drafts.

A page with a text layer is made a skewed, noisy JPEG, and its own text is the draft to compare
with. A page without one is a real picture, and is read as it is. Time is the CPU's, Tesseract's
process and our own work together.
"""

import random
from pathlib import Path

import cv2
import psutil
import torch
from transformers import PreTrainedTokenizerFast

from benchmarks.findings import corpus
from benchmarks.pages import page_draft
from benchmarks.replay import count_steps
from benchmarks.report import argument_parser, report
from testkit.data import REAL_DATA
from vllm_deepseek_ocr.core.drafts import NO_DRAFT
from vllm_deepseek_ocr.core.prompts import TASKS
from vllm_deepseek_ocr.inference.drafts.drafter import Drafter
from vllm_deepseek_ocr.reading.rendering import tesseract

_RECORDED = [
    REAL_DATA / "drafts",
    REAL_DATA / "gazette",
    *sorted(REAL_DATA.glob("corpus/*-picture")),
]


def cpu_seconds():
    """Ours, with those of the Tesseracts that have ended and of the one that is running."""
    processes = [psutil.Process(), *psutil.Process().children()]
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def measure(folder, languages, tokenizer, args):
    """Return the figures of a folder's pages, or None if Tesseract lacks their language."""
    drafts, outputs, seconds = {"tesseract": [], "own_text": []}, [], 0
    for sample in corpus.recorded(folder, args.pages):
        scan = sample if sample.page.is_scan else corpus.scanned(sample, random.Random(sample.name))
        started = cpu_seconds()
        if (read := corpus.with_tesseract(scan, languages)) is not scan:
            seconds += cpu_seconds() - started
            drafts["tesseract"].append(page_draft(read.page))
            drafts["own_text"].append(page_draft(sample.page))
            raw = (folder / f"page_{sample.number:04}.txt").read_text("utf-8")
            outputs.append(tokenizer.encode(raw, add_special_tokens=False))
    if not outputs:
        return None
    drafter = Drafter(tokenizer, len(tokenizer), len(outputs), torch.device("cpu"))
    prompt, tokens = tokenizer.encode(TASKS["markdown"]), sum(map(len, outputs))
    return {
        "pages": len(outputs),
        "scans_a_second_a_core": round(len(outputs) / seconds, 2),
        "tokens_a_step": {
            name: round(tokens / sum(count_steps(drafter, own, outputs, prompt, args.width)), 2)
            for name, own in (drafts | {"no_text": [NO_DRAFT] * len(outputs)}).items()
        },
    }


def main():
    parser = argument_parser(__doc__)
    add, checkpoint = parser.add_argument, REAL_DATA / "checkpoints/DeepSeek-OCR"
    meaning = "folders with source.pdf, and outputs as page_NNNN.txt"
    add("--replay", type=Path, nargs="+", default=_RECORDED, metavar="DIR", help=meaning)
    add("--checkpoint", type=Path, default=checkpoint, metavar="DIR", help="with the tokenizer")
    add("--pages", type=int, default=20, help="the most from each folder")
    add("--width", type=int, default=8, help="the most draft tokens a step")
    args = parser.parse_args()
    if not all(path.exists() for path in (*args.replay, args.checkpoint)):
        parser.error("give --replay and --checkpoint that exist")
    if not (languages := tesseract.installed_languages()):
        parser.error("Tesseract is not installed")
    cv2.setNumThreads(1)  # As in a worker.
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(args.checkpoint / "tokenizer.json"))
    figures = {
        folder.name: measure(folder, languages, tokenizer, args) or "its language is not installed"
        for folder in args.replay
    }
    report(figures, weights="none: recorded outputs are replayed", as_json=args.json)


if __name__ == "__main__":
    main()
