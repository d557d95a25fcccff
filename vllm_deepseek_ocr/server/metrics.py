"""Our lines in vLLM's `/metrics`."""

from prometheus_client import Counter, Gauge

from vllm_deepseek_ocr.pipeline.page import PageOutput
from vllm_deepseek_ocr.schema.results import STATUSES

# Not "vllm:", since vLLM removes such metrics whenever it sets up its own.
_PAGES = Counter("vllm_ocr_pages", "Pages that /v1/ocr has read, by status.", ["status"])
_RETRIES = Counter("vllm_ocr_retries", "Further requests to the engine for bad readings.")
_LOOPS = Counter("vllm_ocr_loops", "Readings that were stopped because the model looped.")
DOCUMENTS = Gauge(
    "vllm_ocr_documents_in_flight", "Requests to /v1/ocr under way.", multiprocess_mode="livesum"
)

for _status in STATUSES:  # So that a rate is right from the first such page.
    _PAGES.labels(_status)


def count(output: PageOutput) -> None:
    _PAGES.labels(output.result.status).inc()
    _RETRIES.inc(output.retries)
    _LOOPS.inc(output.loops)
