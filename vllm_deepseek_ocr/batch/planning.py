"""Which pages of each input a run is to read."""

from dataclasses import dataclass

from vllm_deepseek_ocr.batch.report import DocumentReport
from vllm_deepseek_ocr.batch.settings import Settings, digest
from vllm_deepseek_ocr.batch.tracker import Tracker
from vllm_deepseek_ocr.formats.document import MARKDOWN
from vllm_deepseek_ocr.pages.ranges import chosen_pages
from vllm_deepseek_ocr.pages.sources import Input, Source, inspect
from vllm_deepseek_ocr.pages.workers import WorkerError
from vllm_deepseek_ocr.pipeline.config import PipelineConfig
from vllm_deepseek_ocr.storage.directory import Directory


@dataclass(frozen=True)
class RunContext:
    """What the parts of one run share."""

    inputs: list[tuple[Input, DocumentReport]]
    ranges: list[tuple[int, float]]
    output: Directory
    settings: Settings
    settings_key: str
    config: PipelineConfig
    tracker: Tracker


@dataclass(frozen=True, slots=True)
class DocumentPlan:
    source: Source
    numbers: list[int]
    entry: DocumentReport
    key: str  # Of its content and the settings.


async def plan_document(run: RunContext, one: Input, entry: DocumentReport) -> DocumentPlan | None:
    """None for a file that cannot be read, which is reported."""
    config, fail = run.config, run.tracker.document_failed
    try:
        source = await config.workers.run(inspect, one.path, run.settings.password)
    except WorkerError as error:
        is_stale = (run.output / one.name).exists(MARKDOWN)
        fail(entry, f"{error}{' Its folder holds older results.' * is_stale}")
        return None
    names = config.engine.model, config.engine.checkpoint
    if source.origin and (mismatch := source.origin.mismatch(names, config.processor_options)):
        fail(entry, mismatch)
        return None
    if not (numbers := chosen_pages(run.ranges, source.page_count)):
        fail(entry, f"It has {source.page_count} page(s), and none that was asked for.")
        return None
    run.tracker.progress.expect(len(numbers))
    entry.numbers = numbers if len(numbers) < source.page_count else range(1, len(numbers) + 1)
    return DocumentPlan(source, numbers, entry, digest(run.settings_key, source.sha256))
