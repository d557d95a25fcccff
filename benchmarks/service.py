"""Documents through `/v1/ocr` from many clients at once, with a tiny checkpoint on loopback.

The engine is made to write each page's own text, so that a lost or swapped page shows. Fails
unless every document gets its own pages or a 4xx, memory stays flat and `/health` stays quick.
With --job, the documents are one batch job instead, and each must be answered rightly and once.
"""

import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np

from benchmarks.report import argument_parser, report
from benchmarks.service_job import run_jobs
from benchmarks.soak import by_quarter, has_grown, megabytes
from testkit.checkpoints import make_config, write_checkpoint
from testkit.pdfs import sentences, write_pdf
from testkit.service import events, ocr_service

CLIENTS, SAMPLES, MAX_SECONDS = 16, 40, 3600
MAX_HEALTH_MS = 200
MOST_MB = 20
WEIGHTS = "random, with replayed outputs"


def make_documents(folder, count):
    """Each with its fields and its pages' texts. Every tenth is bad, and has None for those."""
    rng, documents = random.Random(0), []
    for index in range(count):
        marks = [100 * index + page for page in range(rng.choice([1, 1, 1, 2, 3]))]
        pdf = write_pdf(folder / f"{index}.pdf", marks, lines=1)
        documents.append((pdf, {}, [sentences(mark, 1)[0] for mark in marks]))
    good = documents[0][0].read_bytes()
    bad = [
        *((content, {}) for content in (b"", good[:600], rng.randbytes(10**6))),
        (write_pdf(folder / "locked.pdf", encrypt="x"), {}),
        (write_pdf(folder / "long.pdf", [None] * 2001), {}),
        (good.ljust(MOST_MB * 2**20 + 1), {}),
        *((good, fields) for fields in ({"mode": "huge"}, {"pages": "9"}, {"colour": "red"})),
    ]
    for index in range(9, count, 10):
        documents[index] = (*bad[index // 10 % len(bad)], None)
    return documents


def ask(service, way, document, fields):
    """The status, and the pages."""
    if way == "stream":
        with service.stream(document, **fields) as answer:
            return answer.status_code, [page for name, page in events(answer) if name == "page"]
    if way == "form":
        content = document.read_bytes() if isinstance(document, Path) else document
        answer = service.http.post("/v1/ocr", files={"file": content}, data=fields)
    else:
        answer = service.post(document, **fields)
    return answer.status_code, answer.json().get("pages")


def outcome(service, way, document, fields, texts):
    try:
        status, pages = ask(service, way, document, fields)
    except httpx.HTTPError:
        return "failed"
    if status != 200:
        return "refused" if texts is None and status in (400, 413) else "failed"
    found = [(page["index"], page["status"], page["markdown"]) for page in pages]
    expected = texts and [(index, "ok", text) for index, text in enumerate(texts)]
    return "right" if found == expected else "wrong"


def watch_health(url, is_done, milliseconds):
    with httpx.Client(timeout=60) as client:
        while not is_done.wait(0.05):
            start = time.monotonic()
            client.get(f"{url}/health").raise_for_status()
            milliseconds.append(1000 * (time.monotonic() - start))


def load(service, documents):
    service.pages(documents[0][0])  # The first page compiles kernels.
    rng = random.Random(0)
    plan = [(rng.choice(["json", "form", "stream"]), *document) for document in documents]
    outcomes, memory, health, is_done = Counter(), [], [], threading.Event()
    start, pool = time.monotonic(), ThreadPoolExecutor(CLIENTS + 1)
    try:
        watching = pool.submit(watch_health, service.server.url, is_done, health)
        results = pool.map(lambda step: outcome(service, *step), plan, timeout=MAX_SECONDS)
        for done, result in enumerate(results, 1):
            outcomes[result] += 1
            if done % max(1, len(plan) // SAMPLES) == 0:
                memory.append(megabytes(service.server))
    finally:
        is_done.set()
        pool.shutdown(cancel_futures=True)
    watching.result()
    return {
        "documents": len(plan),
        "pages": sum(len(texts or ()) for *_, texts in plan),
        **{name: outcomes[name] for name in ("right", "refused", "wrong", "failed")},
        "files_left": len(service.temporary_files()),
        **by_quarter(memory),
        **{f"health_p{p}_ms": round(np.percentile(health, p)) for p in (50, 99, 100)},
        "seconds": round(time.monotonic() - start),
    }


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--documents", type=int, help="default: 500, or 2000 with --job")
    parser.add_argument("--job", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = write_checkpoint(folder / "model", make_config(1))
        if args.job:
            figures = run_jobs(model, folder, args.documents or 2000)
            report(figures, weights=WEIGHTS, as_json=args.json)
            sys.exit(int(any(figures[name] for name in ("lost", "answered_twice", "wrong"))))
        documents = make_documents(folder / "in", args.documents or 500)
        with ocr_service(model, folder, f"--max-document-mb={MOST_MB}") as service:
            figures = load(service, documents)
    report(figures, weights=WEIGHTS, as_json=args.json)
    grew = has_grown(figures)
    is_slow = figures["health_p99_ms"] > MAX_HEALTH_MS
    sys.exit(int(grew or is_slow or any(figures[n] for n in ("wrong", "failed", "files_left"))))


if __name__ == "__main__":
    main()
