"""What text-layer drafts save, and what they cost when they miss."""

import codecs
import json
import os
import random
import re
import statistics
import time
from functools import partial
from pathlib import Path

import torch
from transformers import PreTrainedTokenizerFast

from benchmarks.replay import (
    add_recording_arguments,
    count_steps,
    full_size_checkpoint,
    recorded_pages,
)
from benchmarks.report import argument_parser, report
from testkit.data import ROOT
from testkit.pdfs import sentences
from vllm_deepseek_ocr.drafts.drafter import Drafter
from vllm_deepseek_ocr.drafts.options import METHOD, SCHEDULER
from vllm_deepseek_ocr.engines.engine import EngineStats, Request
from vllm_deepseek_ocr.pages import rendering
from vllm_deepseek_ocr.pages.sources import inspect
from vllm_deepseek_ocr.readers.choice import choose_reader
from vllm_deepseek_ocr.readers.deepseek import TASKS

A4_IMAGE_TOKENS = 903
WRONG_TEXT = "\n".join(sentences(1, 50))
MISSES = {
    "no text": lambda text: "",
    "wrong text": lambda text: WRONG_TEXT,
    "garbled text": lambda text: codecs.encode(text, "rot13"),  # As from a wrong font encoding.
}


def read_arguments():
    parser = argument_parser(__doc__)
    add = parser.add_argument
    add_recording_arguments(parser)
    add("--full-size", action="store_true", help="time those outputs through DeepSeek-OCR")
    add("--model", help="time a real model on the first page of each --pdf")
    add("--pdf", type=Path, nargs="+", default=[])
    add("--widths", type=int, nargs="+", default=[8], help="the most draft tokens a step")
    add("--tokens", type=int, default=256, help="timed of each page, for misses and --full-size")
    add("--runs", type=int, default=3, help="of each timed case, with and without drafts in turn")
    add("--only", default="", metavar="REGEX", help="time only the cases that it finds")
    args = parser.parse_args()
    needed = args.pdf if args.model else [args.replay, args.checkpoint]
    if not needed or not all(path.exists() for path in needed):
        parser.error("give --replay and --checkpoint, or --model and --pdf, that exist")
    return args


def replayed(args):
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(args.checkpoint / "tokenizer.json"))
    texts, raws = zip(*recorded_pages(args.replay), strict=True)
    outputs = [tokenizer.encode(raw, add_special_tokens=False) for raw in raws]
    drafter = Drafter(tokenizer, len(tokenizer), len(texts), torch.device("cpu"))

    def rate(texts, width):
        steps = count_steps(drafter, texts, outputs, tokenizer.encode(TASKS["markdown"]), width)
        return round(sum(map(len, outputs)) / sum(steps), 2)

    width = args.widths[0]
    return {
        "pages": len(texts),
        "width": width,
        "tokens_per_step": rate(texts, width),
        "by_width": {other: rate(texts, other) for other in (2, 4, 8, 16)},
        "without_text": rate([""] * len(texts), width),
        "with_another_pages_text": rate(texts[1:] + texts[:1], width),
    }


def decode(generate, extras, tokens):
    """Seconds after the first token, and the outputs. The prompts come from the prefix cache."""
    from vllm import SamplingParams

    def timed(count):
        sampling = [SamplingParams(temperature=0, max_tokens=count, extra_args=e) for e in extras]
        started = time.perf_counter()
        outputs = generate(sampling)
        return time.perf_counter() - started, [output.outputs[0] for output in outputs]

    timed(4)  # Compiles a decoding step's loops, too.
    to_first_token, _ = timed(1)
    seconds, outputs = timed(tokens)
    return seconds - to_first_token, outputs


def count_engine_steps(output):
    histogram, stats = output.spec_decode_metrics.histogram, EngineStats()
    accepted = sum(length * steps for length, steps in enumerate(histogram))
    stats.add_drafted(len(output.token_ids), accepted, sum(histogram))
    return stats.drafted_steps


def in_turns(plain, drafting, case, runs):
    """The machine's speed drifts by more than a draft that misses costs."""
    texts, extras, tokens, generate = case
    extras = [e | {"draft_text": t} for e, t in zip(extras, texts, strict=True)]
    rates, speedups, is_identical = [], [], True
    for _ in range(runs):
        (before, expected), (seconds, outputs) = (
            decode(partial(generate, llm), extras, tokens) for llm in (plain, drafting)
        )
        is_identical &= [o.token_ids for o in outputs] == [o.token_ids for o in expected]
        written = sum(len(output.token_ids) for output in outputs)
        rates.append(written / before)
        speedups.append(before / seconds)
    return is_identical, {
        "plain_tokens_per_second": round(statistics.median(rates), 1),
        "tokens_per_step": round(written / sum(map(count_engine_steps, outputs)), 2),
        "speedup": round(statistics.median(speedups), 2),
        "speedup_range": [round(min(speedups), 2), round(max(speedups), 2)],
    }


def compare(model, args, cases, **settings):
    """Each case gives its pages' text, their other arguments, a length and a way to generate."""
    from testkit.engines import offline_engine

    figures = {}
    cases = {name: case for name, case in cases.items() if re.search(args.only, name)}
    drafts = {
        "spec_method": METHOD,
        "scheduler_cls": SCHEDULER,
        "per_request_spec_decode_metrics": "summary",
    }
    with offline_engine(model, **settings) as plain:
        for width in args.widths:
            with offline_engine(model, **settings, **drafts, spec_tokens=width) as drafting:
                for name, case in cases.items():
                    is_identical, row = in_turns(plain, drafting, case, args.runs)
                    if args.model:  # A replayed output is the same whatever happens.
                        row["is_identical"] = is_identical
                    figures[f"{name}, width {width}"] = row
                    print(name, width, json.dumps(row), flush=True)
    return figures


def real_model(args):
    prompt = choose_reader(None, args.model).task(None, None, None).prompt
    cases = {}
    for pdf in args.pdf:
        sheet = rendering.render(inspect(pdf, None), 1, may_turn=True)
        chat = Request(sheet.pixels, prompt).messages()

        def generate(llm, sampling, chat=chat):
            return llm.chat([chat], sampling, use_tqdm=False)

        cases[pdf.name] = [sheet.text], [{}], 4000, generate
    for name, spoil in MISSES.items():
        cases[f"{pdf.name}, {name}"] = [spoil(sheet.text)], [{}], args.tokens, generate
    return compare(args.model, args, cases)


def full_size(args):
    """Random tokens stand for the image, since only the length of the prompt matters here."""
    from testkit import replay

    pages, cases = recorded_pages(args.replay), {}
    pages = pages[:: max(1, len(pages) // 8)][:8]
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(args.checkpoint / "tokenizer.json"))
    task = tokenizer.encode(TASKS["markdown"], add_special_tokens=False)
    images = [random.Random(i).choices(range(1000, 99_000), k=A4_IMAGE_TOKENS) for i in range(8)]

    def generate(llm, sampling):
        prompts = [{"prompt_token_ids": image + task} for image in images[: len(sampling)]]
        return llm.generate(prompts, sampling, use_tqdm=False)

    for batch in (8, 1):
        texts, extras = zip(*[(text, {"replay": raw}) for text, raw in pages[:batch]], strict=True)
        cases[f"batch {batch}"] = texts, extras, args.tokens, generate
        for name, spoil in MISSES.items():
            spoilt = list(map(spoil, texts))
            cases[f"batch {batch}, {name}"] = spoilt, extras, args.tokens // 2, generate
    os.environ["PYTHONPATH"] = str(ROOT)
    with full_size_checkpoint(args.checkpoint) as folder:
        return compare(folder, args, cases, logits_processors=[replay.PROCESSOR])


def main():
    args = read_arguments()
    if args.model:
        figures, weights = real_model(args), f"real: {args.model}, float32"
    elif args.full_size:
        figures, weights = full_size(args), "random, float32, made to write recorded outputs"
    else:
        figures, weights = replayed(args), "none: recorded outputs are replayed"
    report(figures, weights=weights, as_json=args.json)


if __name__ == "__main__":
    main()
