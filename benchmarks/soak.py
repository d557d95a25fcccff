"""Mixed good and bad requests against a tiny checkpoint, on loopback.

Fails unless the server stays healthy, its memory stays flat, every bad request gets a 400, and
every good one gets the answer that it got when sent alone.
"""

import base64
import io
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import psutil

from benchmarks.report import argument_parser, report
from testkit.checkpoints import make_config, write_checkpoint
from testkit.data import blotches, saved
from testkit.pictures import bad_files, lossless_files, lossy_files
from testkit.servers import serve, user

CLIENTS, PAGES, SAMPLES = 16, 120, 20
BAD_SHARE, ABANDONED_SHARE = 0.3, 0.05
MAX_GROWTH, MAX_SECONDS = 0.05, 1800
# The cache of views is small, so that entries are evicted all the time.
FLAGS = [
    *("--dtype=float32", "--trust-request-mm-kwargs", "--enable-mm-embeds"),
    "--mm-processor-cache-gb=0.1",
]


def embeddings(rows, width, seed):
    file = io.BytesIO()
    np.save(file, np.random.default_rng(seed).standard_normal((rows, width), np.float32))
    return {"type": "image_embeds", "image_embeds": base64.b64encode(file.getvalue()).decode()}


def make_requests(rng):
    sizes = [(rng.randint(40, 1300), rng.randint(40, 1700)) for _ in range(PAGES)]
    pages = [saved(blotches(*size, seed), "JPEG") for seed, size in enumerate(sizes)]
    images = pages + [file for file, _ in (lossless_files() | lossy_files()).values()]
    images += [embeddings(rows, 64, rows) for rows in (73, 273, 903)]
    options = [{"mode": m} for m in ("tiny", "small", "base", "large", "gundam")]
    options += [{"max_tiles": 9}, {"max_image_tokens": 500}]
    sampling = [{}, {}, {"temperature": 1, "top_p": 0.9, "seed": 1}, {"logprobs": True}]
    sampling += [{"vllm_xargs": {"ngram_size": 2}}, {"repetition_penalty": 1.3}]
    good = []
    for image in images:
        follow_up = [user(image), {"role": "assistant", "content": "Text."}, user("Free OCR.")]
        messages = rng.choice([[user(image)], [user("Free OCR.", image)], follow_up])
        extra = {"mm_processor_kwargs": rng.choice(options), **rng.choice(sampling)}
        good.append({"messages": messages, "extra": extra})
    good += [{"messages": [user(*rng.sample(pages, 2))]} for _ in range(5)]

    bad = [{"messages": [user(file)]} for file, _ in bad_files().values()]
    bad += [{"messages": [user(embeddings(*shape, 0))]} for shape in ((272, 64), (273, 65))]
    # Some of these are refused only after their image has gone into the cache.
    faults = [{"mm_processor_kwargs": {"base_size": 0}}, {"vllm_xargs": {"ngram_size": -1}}]
    faults += [{"truncate_prompt_tokens": 9}, {"logit_bias": {10**6: 1}}]
    bad += [
        request | {"extra": request["extra"] | rng.choice(faults)}
        for request in rng.sample(good[:PAGES], 30)
    ]
    bad += [{"messages": [user("<image>")]}, {"messages": [user(pages[0], "<image><image>")]}]
    return good, bad


def outcome(server, request, expected):
    try:
        if expected == "abandoned":
            server.chat(stream=True, max_tokens=500, **request).close()
            return "abandoned"
        answer = server.chat(timeout=300, **request).choices[0].token_ids
    except openai.BadRequestError:
        return "refused" if expected == "refused" else "failed"
    except openai.OpenAIError:
        return "failed"
    return "right" if answer == expected else "wrong"


def megabytes(server):
    parent = psutil.Process(server.process.pid)
    return sum(p.memory_info().rss for p in (parent, *parent.children(recursive=True))) / 2**20


def by_quarter(memory):
    # The first quarter is left out, as the caches fill.
    _, early, _, late = (round(np.median(part)) for part in np.array_split(memory, 4))
    return {"second_quarter_mb": early, "last_quarter_mb": late}


def has_grown(figures):
    return figures["last_quarter_mb"] > (1 + MAX_GROWTH) * figures["second_quarter_mb"]


def soak(server, count):
    rng = random.Random(0)
    good, bad = make_requests(rng)
    answered = [(request, server.chat(**request).choices[0].token_ids) for request in good]
    kinds = [answered, [(r, "refused") for r in bad], [(r, "abandoned") for r in good]]
    shares = [1 - BAD_SHARE - ABANDONED_SHARE, BAD_SHARE, ABANDONED_SHARE]
    plan = [rng.choice(kind) for kind in rng.choices(kinds, shares, k=count)]

    outcomes, memory, healthy = Counter(), [], True
    start = time.monotonic()
    pool = ThreadPoolExecutor(CLIENTS)
    try:
        results = pool.map(lambda step: outcome(server, *step), plan, timeout=MAX_SECONDS)
        for done, result in enumerate(results, 1):
            outcomes[result] += 1
            if done % max(1, count // SAMPLES) == 0:
                memory.append(megabytes(server))
                healthy &= server.is_healthy()
    finally:
        pool.shutdown(cancel_futures=True)
    return {
        "requests": count,
        **{name: outcomes[name] for name in ("right", "refused", "abandoned", "wrong", "failed")},
        "healthy": healthy,
        **by_quarter(memory),
        "seconds": round(time.monotonic() - start),
    }


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--requests", type=int, default=2000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = write_checkpoint(f"{folder}/model", make_config(1))
        with serve(model, folder, *FLAGS) as server:
            figures = soak(server, args.requests)
    report(figures, weights="random", as_json=args.json)
    grew = has_grown(figures)
    sys.exit(int(bool(grew or figures["wrong"] or figures["failed"] or not figures["healthy"])))


if __name__ == "__main__":
    main()
