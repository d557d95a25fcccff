"""`convert --dry-run`: what a run would read, without an engine and without writing anything."""

from itertools import groupby

from vllm_deepseek_ocr.apps.batch.conversion import Conversion, RunContext, plan_conversion
from vllm_deepseek_ocr.apps.batch.report import DocumentReport, Report
from vllm_deepseek_ocr.core.logs import printable
from vllm_deepseek_ocr.core.tasks import for_each
from vllm_deepseek_ocr.documents.folder import open_folder
from vllm_deepseek_ocr.documents.storage.rehearsal import Rehearsal
from vllm_deepseek_ocr.reading.rendering.sources import Input, count_scans
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

_PAGES_A_JOB = 200  # Few enough that a job stays far within --render-timeout.


async def rehearse(run: RunContext) -> None:
    """Fill in the report's `planned`, by opening each result folder as a run would."""

    async def count(item: tuple[Input, DocumentReport]) -> None:
        if not (conversion := await plan_conversion(run, *item)):
            return
        plan, entry = conversion.plan, conversion.entry
        is_read_elsewhere = conversion.is_copy() and not plan.is_redo
        files = Rehearsal.of(run.output / entry.source)  # Its changes are freed with the document.
        async with conversion.reporting_faults(), open_folder(files, plan, entry) as folder:
            await run.readings.lend_to(folder, run.output, entry)
            unread = [] if is_read_elsewhere else await folder.unread()
            async with plan.with_input():
                scans = await _count_scans(conversion)
            counts = {"files": len(plan.source.parts) or 1, "pages": len(plan.numbers)}
            run.report.planned.update(counts, scans=scans, unread=len(unread))

    await for_each(run.inputs, count, run.config.workers.count)


async def _count_scans(conversion: Conversion) -> int:
    plan, count = conversion.plan, 0
    for file, own in groupby(plan.numbers, plan.source.file_of):
        numbers = list(own)
        if file.error:
            conversion.entry.add_problem(file.error)
        for start in range(0, len(numbers), _PAGES_A_JOB):
            try:
                some = numbers[start : start + _PAGES_A_JOB]
                count += await plan.config.workers.run(count_scans, file, some)
            except WorkerError as error:
                conversion.entry.add_problem(f"Its scans could not be counted. {error}")
    return count


def summary(report: Report) -> str:
    counts = report.planned
    lines = {
        "Files": counts["files"],
        "Pages": counts["pages"],
        "Scans among them": counts["scans"],
        "Pages already done": counts["pages"] - counts["unread"],
        "Pages to read": counts["unread"],
        "Files that cannot be converted": sum(bool(one.error) for one in report.documents),
        "Files skipped as neither PDF nor image": len(report.skipped),
    }
    listed = [f"{name}: {count}." for name, count in lines.items()]
    skipped = [f"  {printable(name)}" for name in report.skipped]
    return "\n".join([*listed, *skipped, *report.gone_lines()])
