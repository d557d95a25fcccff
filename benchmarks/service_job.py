"""For `benchmarks.service --job`: a job with interactive requests beside it and a kill halfway."""

import time
from collections import Counter

import numpy as np

from benchmarks.soak import megabytes
from testkit.pdfs import sentences, write_pdf
from testkit.service import job_line, ocr_service

MAX_SECONDS, PAUSE_SECONDS, IDLE_SAMPLES = 7200, 2, 10


def run_jobs(model, folder, count):
    """One of a tenth of the size comes first and runs alone, to compare pace and memory with."""
    page = write_pdf(folder / "page.pdf", [0], lines=1)
    waits, memory = [], []

    def interact(service):
        waits.append(latency(service, page))
        time.sleep(PAUSE_SECONDS)

    with ocr_service(model, folder) as service:
        # The first page compiles kernels. An interactive one would slow the next job down.
        service.ended(service.start_job(lines(folder, 1)))
        small = service.start_job(lines(folder, count // 10))
        alone = watch(service, small, count // 10, small_memory := [])
        job = service.start_job(lines(folder, count))
        seconds = watch(service, job, count // 20, memory)  # It fills the engine.
        seconds += watch(service, job, count // 2, memory, lambda: interact(service))
    # Leaving the block has sent SIGKILL to all the server's processes.
    with ocr_service(model, folder) as service:
        first = latency(service, page)  # It waits for what a new engine compiles.
        seconds += first / 1000 + watch(service, job, count, memory, lambda: interact(service))
        job = service.ended(job)
        idle = [latency(service, page) for _ in range(IDLE_SAMPLES)]
        answers = service.lines_of(job.output_file)
    times = Counter(int(answer["custom_id"]) for answer in answers)
    return {
        "documents": count,
        "lost": sum(not times[mark] for mark in range(1, count + 1)),
        "answered_twice": sum(number > 1 for number in times.values()),
        "wrong": sum(not is_right(answer) for answer in answers),
        "documents_a_second": round(count / seconds, 2),
        "documents_a_second_alone": round(count // 10 / alone, 2),
        "interactive_requests": len(waits),
        "interactive_idle_p50_ms": round(np.median(idle)),
        **{f"interactive_p{p}_ms": round(np.percentile(waits, p)) for p in (50, 95, 100)},
        "interactive_first_ms": round(waits[0]),
        "first_after_the_restart_ms": round(first),
        "small_job_mb": round(max(small_memory)),
        "job_mb": round(max(memory)),
    }


def lines(folder, count):
    for mark in range(1, count + 1):
        yield job_line(str(mark), write_pdf(folder / "document.pdf", [mark], lines=1))


def is_right(answer):
    found = [page["markdown"] for page in answer["response"]["body"]["pages"]]
    return found == sentences(int(answer["custom_id"]), 1)


def latency(service, page):
    start = time.monotonic()
    assert service.pages(page)[0]["status"] == "ok"
    return 1000 * (time.monotonic() - start)


def watch(service, job, until, memory, meanwhile=lambda: time.sleep(0.2)):
    """Returns the seconds that the job took to have so many answers."""
    start = time.monotonic()
    while True:
        meanwhile()
        memory.append(megabytes(service.server))
        if service.mistral.batch.jobs.get(job_id=job.id).completed_requests >= until:
            return time.monotonic() - start
        assert time.monotonic() - start < MAX_SECONDS
