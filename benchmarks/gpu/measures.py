"""What can be measured on a started engine. Each measure returns its figures."""

import copy
import math
import statistics
import time
from collections import Counter
from functools import partial

import numpy as np

from benchmarks.gpu.routing import spread
from benchmarks.gpu.scans import with_tesseracts_drafts

_PARTS = ("encoder", "prefill", "decode", "sampling", "guard", "drafter")


async def warm_up(driver):
    count = max(1, driver.workload.concurrency // 4)
    await driver.read(count, count, text=True, max_tokens=driver.workload.short_tokens)


async def throughput(driver, *, share=1, **how):
    """A whole job, its filling up and its last pages included, at a share of the concurrency."""
    workload, recorded = driver.workload, len(driver.pages)
    concurrency = max(1, int(workload.concurrency * share))
    # A few more than the engine runs, so that preprocessing leaves no place in it empty.
    in_flight = concurrency + concurrency // 4 if share == 1 else concurrency
    # Every recorded page equally often, so that runs of any size have the same mix.
    count = math.ceil(concurrency * workload.rounds / recorded) * recorded
    run = await driver.read(count, in_flight, **how)
    counts = Counter(run.clocks["counts"])
    tokens = sum(len(answer.token_ids) for answer in run.answers)
    steps = counts["decode_steps"] + counts["prefill_steps"]
    device = _by_part(run.clocks["device_ms"], count)
    return {
        "pages_per_second": round(count / run.seconds, 3),
        "pages": count,
        "concurrency": concurrency,
        "tokens_a_page": round(tokens / count),
        "tokens_a_step": round(tokens / (tokens - sum(map(_accepted, run.answers))), 2),
        "mean_draft_width": _share(counts["draft_tokens"], counts["decoding_requests"]),
        "mean_batch": _share(counts["decoding_requests"], steps),
        "pages_encoded": counts["pages_encoded"],  # More than `pages` if some were preempted.
        "pages_an_encoder_call": _share(counts["pages_encoded"], counts["encoder_batches"]),
        "steps_with_prefill": _share(counts["prefill_steps"], steps),
        "steps_in_no_graph": _share(counts["decode_NONE"] + counts["prefill_NONE"], steps),
        "decode_steps_in_full_graphs": _share(counts["decode_FULL"], counts["decode_steps"]),
        # "prefill" is every step that reads a prompt, with the decoding that shares the step.
        # "rest" is mostly the device waiting for the scheduler or for pages.
        "device_ms": device | {"rest": round(1000 * run.seconds / count - sum(device.values()), 2)},
        "host_ms": _by_part(run.clocks["host_ms"], count),
    }


async def scans_with_tesseract(driver):
    """The engine's rate with Tesseract's drafts at hand, and the rate at which they are made."""
    drafted = copy.copy(driver)
    drafted.pages, pace = await with_tesseracts_drafts(driver.pages)
    return await throughput(drafted, text=True) | {"tesseract": pace}


async def encoder(driver):
    """A page's costs before its first token, with no decoding beside them."""
    count = driver.workload.rounds * len(driver.pages)
    run = await driver.read(count, count, ahead=True, max_tokens=1)
    counts, waits = Counter(run.clocks["counts"]), []
    device = _by_part(run.clocks["device_ms"], count)
    for page in driver.pages[:8]:
        start = time.perf_counter()
        await driver.preprocess(page.picture)
        waits.append(time.perf_counter() - start)
    hits, misses = counts["encoder_graph_hits"], counts["encoder_graph_misses"]
    return {
        "preprocessing_ms": round(1000 * statistics.median(waits), 1),  # One page, by itself.
        "encoder_ms": device["encoder"],
        "prefill_ms": device["prefill"],
        "pages_a_batch": _share(count, counts["encoder_batches"]),
        "in_encoder_graphs": _share(hits, hits + misses),
    }


async def tokens(driver):
    """What the model writes by itself, and what it would choose at each recorded token.

    In 16 bits, rounding turns a near tie between random logits, and the free texts part for good.
    The choices do not have that fault, since every one of them follows the same text. Those made
    with another page's picture show how far agreement falls when the picture is read wrongly.
    """
    count, most = len(driver.pages), driver.workload.short_tokens
    read = partial(driver.read, count, count, ahead=True, text=True, max_tokens=most)
    first_prompt = await driver.preprocess(driver.pages[0].picture)
    return {
        "prompt_tokens": len(first_prompt["prompt_token_ids"]),  # It tells the views that were cut.
        "free": [list(answer.token_ids) for answer in (await read(forced=False)).answers],
        "choices": _choices(await read(logprobs=1)),
        "choices_with_wrong_picture": _choices(await read(logprobs=1, shift=count // 2)),
    }


async def routing(driver):
    count, config = len(driver.pages), driver.llm.model_config.hf_text_config
    run = await driver.read(count, count, max_tokens=driver.workload.short_tokens)
    # An answer's last token is never fed back, and its prompt's rows come first.
    decoded = [answer.routed_experts[1 - len(answer.token_ids) :] for answer in run.answers]
    picks = np.concatenate(decoded)[:, config.first_k_dense_replace :]
    return spread(picks, config.n_routed_experts)


def _choices(run):
    return [
        [max(step, key=lambda token: step[token].logprob) for step in answer.logprobs]
        for answer in run.answers
    ]


def _accepted(answer):
    drafts = answer.spec_decode_metrics
    return drafts.to_dict()["num_accepted_draft_tokens"] if drafts else 0


def _share(part, whole):
    return round(part / whole, 3) if whole else 0


def _by_part(milliseconds, pages):
    return {part: round(milliseconds.get(part, 0) / pages, 2) for part in _PARTS}


MEASURES = {
    "born_digital": partial(throughput, text=True),
    "born_digital_at_half": partial(throughput, text=True, share=1 / 2),
    "born_digital_at_eighth": partial(throughput, text=True, share=1 / 8),
    "born_digital_without_layout": partial(throughput, text=True, layout=False),
    "scans": throughput,
    "scans_with_tesseract": scans_with_tesseract,
    "scans_at_eighth": partial(throughput, share=1 / 8),
    # As if there were so many front ends (--api-server-count) that preprocessing cost nothing.
    "preprocessed": partial(throughput, ahead=True),
    "encoder": encoder,
    "tokens": tokens,
    "routing": routing,
}
