"""The Prometheus metrics that we add to vLLM's `/metrics`."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import product

from prometheus_client import Counter, Gauge, Histogram

from vllm_deepseek_ocr.core.schema import KINDS, STATUSES
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput

# The prefix is not "vllm:", since vLLM removes all such metrics whenever it sets up its own.
_PAGES = Counter("vllm_ocr_pages", "Pages that /v1/ocr has read, by status.", ["status"])
_RETRIES = Counter("vllm_ocr_retries", "Further requests to the engine for bad readings.")
_LOOPS = Counter("vllm_ocr_loops", "Readings that were stopped because the model looped.")
_CHECKS = Counter("vllm_ocr_checked_pages", "Pages by what they were held against.", ["against"])
_FINDINGS = Counter("vllm_ocr_findings", "Differences from the page.", ["kind", "repaired"])
DOCUMENTS = Gauge(
    "vllm_ocr_documents_in_flight", "Requests to /v1/ocr under way.", multiprocess_mode="livesum"
)
JOB_REQUESTS = Gauge(
    "vllm_ocr_job_requests_waiting", "Jobs' requests with no answer.", multiprocess_mode="livesum"
)
_QUEUED = Gauge(
    "vllm_ocr_pages_waiting", "Pages not yet begun.", ["kind"], multiprocess_mode="livesum"
)
_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
_WAITING = Histogram(
    "vllm_ocr_page_wait_seconds", "Until a page is begun.", ["kind"], buckets=_SECONDS
)
_READING = Histogram(
    "vllm_ocr_page_read_seconds", "From then until it is read.", ["kind"], buckets=_SECONDS
)

# Every series starts at 0, so that its rate includes the first event.
for _metric, _kind in product((_QUEUED, _WAITING, _READING), ("interactive", "job")):
    _metric.labels(_kind)
for _status in STATUSES:
    _PAGES.labels(_status)
for _labels in product(KINDS, ("true", "false")):
    _FINDINGS.labels(*_labels)


def count(output: PageOutput) -> None:
    _PAGES.labels(output.result.status).inc()
    _RETRIES.inc(output.retries)
    _LOOPS.inc(output.loops)
    if output.result.checked_against:
        _CHECKS.labels(output.result.checked_against).inc()
    for finding in output.result.findings:
        _FINDINGS.labels(finding.kind, str(finding.repaired).lower()).inc()


@contextmanager
def queued(pages: int, is_job: bool) -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """Count a document's pages as waiting, and yield a context manager that times one page."""
    kind, accepted = "job" if is_job else "interactive", time.monotonic()

    @contextmanager
    def page() -> Iterator[None]:
        nonlocal pages
        pages -= 1
        _QUEUED.labels(kind).dec()
        _WAITING.labels(kind).observe((began := time.monotonic()) - accepted)
        yield
        _READING.labels(kind).observe(time.monotonic() - began)

    _QUEUED.labels(kind).inc(pages)
    try:
        yield page
    finally:
        _QUEUED.labels(kind).dec(pages)
