"""What text-layer drafts save, and what they cost when they miss."""

import codecs
import json
import os
import random
import re
import statistics
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from transformers import AutoProcessor, PreTrainedTokenizerFast

from benchmarks.pages import rendered
from benchmarks.replay import (
    add_recording_arguments,
    count_steps,
    full_size_checkpoint,
    recorded_pages,
)
from benchmarks.report import argument_parser, report
from benchmarks.sides import apart, spread
from testkit.data import ROOT
from testkit.engines import IN_PROCESS, offline_engine
from testkit.pdfs import sentences
from vllm_deepseek_ocr.core.drafts import NO_DRAFT, Draft
from vllm_deepseek_ocr.core.names import DRAFT_METHOD, DRAFT_SCHEDULER
from vllm_deepseek_ocr.core.prompts import TASKS
from vllm_deepseek_ocr.inference.drafts.config import LONGEST
from vllm_deepseek_ocr.inference.drafts.drafter import Drafter
from vllm_deepseek_ocr.reading.families.catalog import architectures_of, family_for

A4_IMAGE_TOKENS = 903
# A shared machine's speed drifts within seconds, by more than a draft that misses costs.
TOKENS_A_TURN = 8
WRONG_TEXT = "\n".join(sentences(1, 50))
MISSES = {
    "no text": lambda draft: NO_DRAFT,
    "wrong text": lambda draft: Draft(WRONG_TEXT),
    # As from a wrong font encoding.
    "garbled text": lambda draft: Draft(codecs.encode(draft.text, "rot13")),
}


def read_arguments():
    parser = argument_parser(__doc__)
    add = parser.add_argument
    add_recording_arguments(parser)
    add("--full-size", action="store_true", help="time those outputs through DeepSeek-OCR")
    add("--model", help="time a real model on the first page of each --pdf")
    add("--pdf", type=Path, nargs="+", default=[])
    add("--widths", type=int, nargs="+", help="the most draft tokens a step: 8, or 48 if timed")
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
    drafts, raws = zip(*recorded_pages(args.replay), strict=True)
    outputs = [tokenizer.encode(raw, add_special_tokens=False) for raw in raws]
    drafter = Drafter(tokenizer, len(tokenizer), len(drafts), torch.device("cpu"))

    def rate(drafts, width):
        steps = count_steps(drafter, drafts, outputs, tokenizer.encode(TASKS["markdown"]), width)
        return round(sum(map(len, outputs)) / sum(steps), 2)

    width = args.widths[0] if args.widths else 8
    return {
        "pages": len(drafts),
        "width": width,
        "tokens_per_step": rate(drafts, width),
        "by_width": {other: rate(drafts, other) for other in (2, 4, 8, 16)},
        "without_layout": rate([Draft(draft.text) for draft in drafts], width),
        "without_text": rate([NO_DRAFT] * len(drafts), width),
        "with_another_pages_text": rate(drafts[1:] + drafts[:1], width),
    }


@contextmanager
def stepped_engine(model, settings):
    """An engine that works only when called, so that two can take short turns."""
    from vllm import SamplingParams

    with offline_engine(model, **settings) as llm:
        engine, outputs = llm.llm_engine, {}

        def step():
            outputs.update({output.request_id: output.outputs[0] for output in engine.step()})

        def begin(prompts, extras, tokens):
            """Up to every page's first token. Gives how many tokens there are by then."""
            engine.abort_request([name for name in outputs if not outputs[name].finished()])
            outputs.clear()
            for prompt, extra in zip(prompts, extras, strict=True):
                sampling = SamplingParams(temperature=0, max_tokens=tokens, extra_args=extra)
                engine.add_request(uuid.uuid4().hex, prompt, sampling)
            while len(outputs) < len(prompts):
                step()
            return count_tokens(outputs.values())

        def decode(tokens):
            """Until the pages have so many between them. Gives seconds, steps and outputs."""
            started, steps = time.perf_counter(), 0
            while engine.has_unfinished_requests() and count_tokens(outputs.values()) < tokens:
                step()
                steps += 1
            return time.perf_counter() - started, steps, list(outputs.values())

        yield lambda name, *args: {"begin": begin, "decode": decode}[name](*args)


def count_tokens(outputs):
    return sum(len(output.token_ids) for output in outputs)


def race(engines, prompts, extras, tokens):
    """Each engine's tokens a second, tokens a page and step, and outputs.

    `tokens` is the pages' mean length. None is stopped before the others, so the batch stays full,
    as it does in a real run.
    """
    batch = len(prompts)
    first = [engine("begin", prompts, extras, tokens * batch) for engine in engines]
    (seconds, steps), outputs = np.zeros((2, len(engines))), [None] * len(engines)
    for goal in range(TOKENS_A_TURN, tokens + TOKENS_A_TURN, TOKENS_A_TURN):
        for index, engine in enumerate(engines):
            spent, taken, outputs[index] = engine("decode", goal * batch)
            seconds[index] += spent
            steps[index] += taken
    written = np.array(list(map(count_tokens, outputs))) - first
    return written / seconds, written / steps / batch, outputs


def time_case(engines, case, runs):
    drafts, extras, tokens, prompts = case
    extras = [e | d.as_extra_args() for e, d in zip(extras, drafts, strict=True)]
    race(engines, prompts, extras, TOKENS_A_TURN)  # Compiles loops, and caches the prompts.
    rates, speedups, is_identical = [], [], True
    for _ in range(runs):
        (plain, drafting), (_, a_step), (expected, outputs) = race(engines, prompts, extras, tokens)
        is_identical &= [o.token_ids for o in outputs] == [o.token_ids for o in expected]
        rates.append(plain)
        speedups.append(drafting / plain)
    return is_identical, {
        "plain_tokens_per_second": round(statistics.median(rates), 1),
        "tokens_per_step": round(a_step, 2),
        "speedup": spread(speedups),
    }


def compare(model, args, cases, **settings):
    """Each case gives its pages' drafts, their other arguments, a length and the prompts."""
    figures = {}
    cases = {name: case for name, case in cases.items() if re.search(args.only, name)}
    drafts = settings | {"spec_method": DRAFT_METHOD, "scheduler_cls": DRAFT_SCHEDULER}
    with apart(stepped_engine, model, settings, env=IN_PROCESS) as plain:
        for width in args.widths or [LONGEST]:
            own = drafts | {"spec_tokens": width}
            with apart(stepped_engine, model, own, env=IN_PROCESS) as drafting:
                for name, case in cases.items():
                    is_identical, row = time_case([plain, drafting], case, args.runs)
                    if args.model:  # A replayed output is the same whatever happens.
                        row["is_identical"] = is_identical
                    figures[f"{name}, width {width}"] = row
                    print(name, width, json.dumps(row), flush=True)
    return figures


def real_model(args):
    task = family_for([args.model], architectures_of(args.model)).task(None, None, None)
    processor, cases = AutoProcessor.from_pretrained(args.model), {}
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": task.prompt}]}]
    text = processor.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    for pdf in args.pdf:
        picture, draft = next(rendered(pdf))
        prompts = [{"prompt": text, "multi_modal_data": {"image": picture}}]
        cases[pdf.name] = [draft], [{}], 4000, prompts
    for name, spoil in MISSES.items():
        cases[f"{pdf.name}, {name}"] = [spoil(draft)], [{}], args.tokens, prompts
    return compare(args.model, args, cases)


def full_size(args):
    """Random tokens stand for the image, since only the length of the prompt matters here."""
    from testkit import replay

    pages, cases = recorded_pages(args.replay), {}
    pages = pages[:: max(1, len(pages) // 8)][:8]
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(args.checkpoint / "tokenizer.json"))
    task = tokenizer.encode(TASKS["markdown"], add_special_tokens=False)
    images = [random.Random(i).choices(range(1000, 99_000), k=A4_IMAGE_TOKENS) for i in range(8)]

    for batch in (8, 1):
        drafts, extras = zip(*[(one, {"replay": raw}) for one, raw in pages[:batch]], strict=True)
        prompts = [{"prompt_token_ids": image + task} for image in images[:batch]]
        cases[f"batch {batch}"] = drafts, extras, args.tokens, prompts
        for name, spoil in MISSES.items():
            spoilt = list(map(spoil, drafts))
            cases[f"batch {batch}, {name}"] = spoilt, extras, args.tokens // 2, prompts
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
