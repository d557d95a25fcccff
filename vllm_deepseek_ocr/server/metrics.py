"""Our lines in vLLM's `/metrics`."""

from itertools import product

from prometheus_client import Counter, Gauge

from vllm_deepseek_ocr.pipeline.page import PageOutput
from vllm_deepseek_ocr.schema.findings import KINDS
from vllm_deepseek_ocr.schema.results import STATUSES

# Not "vllm:", since vLLM removes such metrics whenever it sets up its own.
_PAGES = Counter("vllm_ocr_pages", "Pages that /v1/ocr has read, by status.", ["status"])
_RETRIES = Counter("vllm_ocr_retries", "Further requests to the engine for bad readings.")
_LOOPS = Counter("vllm_ocr_loops", "Readings that were stopped because the model looped.")
_CHECKS = Counter("vllm_ocr_checked_pages", "Pages by what they were held against.", ["against"])
_FINDINGS = Counter("vllm_ocr_findings", "Differences from the page.", ["kind", "repaired"])
DOCUMENTS = Gauge(
    "vllm_ocr_documents_in_flight", "Requests to /v1/ocr under way.", multiprocess_mode="livesum"
)

for _status in STATUSES:  # So that a rate is right from the first such page.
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
