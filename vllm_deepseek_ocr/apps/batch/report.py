"""What happened in a run, as `report.json` and as a closing summary."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from vllm_deepseek_ocr.core.logs import printable
from vllm_deepseek_ocr.core.schema import (
    FORMAT_VERSION,
    KINDS,
    STATUSES,
    Evidence,
    Kind,
    PageResult,
    Status,
)
from vllm_deepseek_ocr.documents.plan import FolderOutcome
from vllm_deepseek_ocr.reading.engines.engine import EngineStats

logger = logging.getLogger(__name__)

_MOST_NAMES = 10  # In the summary. The report has them all.
_EVIDENCE: dict[Evidence | None, str] = {
    "pdf_text": "the PDF's text",
    "tesseract": "Tesseract",
    "ink": "their ink",
    None: "nothing",
}


@dataclass(slots=True)
class DocumentReport(FolderOutcome):
    """The report on one input."""

    numbers: Sequence[int] = ()  # The pages that were asked for.
    statuses: Counter[Status] = field(default_factory=Counter)
    doubtful: list[tuple[int, Status, str]] = field(default_factory=list)
    checks: Counter[Evidence | None] = field(default_factory=Counter)
    findings: Counter[tuple[Kind, bool]] = field(default_factory=Counter)  # By kind and repair.
    flagged: list[int] = field(default_factory=list)  # Other pages with unrepaired findings.
    checked: list[int] = field(default_factory=list)  # The pages that a person has checked.
    reused_from: list[str] = field(default_factory=list)  # The results that supplied pages.
    error: str | None = None
    is_finished: bool = False

    def add(self, page: PageResult) -> None:
        self.statuses[page.status] += 1
        self.checks[page.checked_against] += bool(page.blocks)
        self.findings.update((finding.kind, finding.repaired) for finding in page.findings)
        if page.checked:
            self.checked.append(page.number)
        elif page.reason or not page.is_whole:
            self.doubtful.append((page.number, page.status, page.reason or ""))
        elif page.is_doubtful:
            self.flagged.append(page.number)
        if not page.is_whole:
            logger.warning(
                "%s, page %d: %s. %s", self.source, page.number, page.status, page.reason
            )

    def fail(self, cause: str) -> None:
        self.error, self.is_finished = cause, True
        logger.warning("%s: %s", self.source, cause)

    def as_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "finished": self.is_finished,
            "error": self.error,
            "pages": {status: self.statuses[status] for status in STATUSES},
            "findings": _by_kind(self.findings),
            "doubtful": [
                {"number": number, "status": status, "reason": reason}
                for number, status, reason in sorted(self.doubtful)
            ],
            "checked": sorted(self.checked),
            "corrections": {
                "applied": self.corrections,
                "unfit": [one.as_json() for one in self.unfit],
                "conflicts": [one.as_json() for one in self.conflicts],
            },
            "reused_from": self.reused_from,
            "problems": self.problems,
            "notes": self.notes,
        }


@dataclass
class Report:
    """The report on a whole run."""

    documents: list[DocumentReport] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)  # The results whose input no longer exists.
    model: str = ""
    resumed: int = 0
    reused: int = 0
    retries: int = 0
    stats: EngineStats = field(default_factory=EngineStats)
    seconds: float = 0
    planned: Counter[str] = field(default_factory=Counter)  # What a dry run has counted.

    @property
    def rechecked(self) -> int:
        return sum(entry.rechecked for entry in self.documents)

    @property
    def statuses(self) -> Counter[Status]:
        return sum((entry.statuses for entry in self.documents), Counter())

    @property
    def checks(self) -> Counter[Evidence | None]:
        return sum((entry.checks for entry in self.documents), Counter())

    @property
    def findings(self) -> dict[str, dict[str, int]]:
        return _by_kind(sum((entry.findings for entry in self.documents), Counter()))

    @property
    def tokens_per_step(self) -> float | None:
        steps = self.stats.drafted_steps
        return round(self.stats.drafted_tokens / steps, 2) if steps else None

    @property
    def is_all_read(self) -> bool:
        is_whole = all(d.is_finished and not (d.error or d.problems) for d in self.documents)
        statuses = {status for entry in self.documents for _, status, _ in entry.doubtful}
        return is_whole and not statuses & {"partial", "failed"}

    def as_json(self) -> dict[str, Any]:
        statuses, checks = self.statuses, self.checks
        return {
            "format_version": FORMAT_VERSION,
            "model": self.model,
            "finished": all(entry.is_finished for entry in self.documents),
            "seconds": round(self.seconds, 1),
            "pages": {status: statuses[status] for status in STATUSES},
            "checked_against": {name or "nothing": checks[name] for name in _EVIDENCE},
            "findings": self.findings,
            "resumed": self.resumed,
            "reused": self.reused,
            "rechecked": self.rechecked,
            "retries": self.retries,
            "connection_failures": self.stats.connection_failures,
            "tokens_per_step": self.tokens_per_step,
            "documents": [entry.as_json() for entry in self.documents],
            "skipped": self.skipped,
            "gone": self.gone,
        }

    def gone_lines(self) -> list[str]:
        names = [f"  {printable(name)}" for name in self.gone[:_MOST_NAMES]]
        names += [f"  and {len(self.gone) - len(names)} more"] * (len(self.gone) > len(names))
        return [f"Results whose input is gone: {len(self.gone)}.", *names] if names else []

    def summary(self) -> str:
        statuses = self.statuses
        written = sum(entry.is_finished and not entry.error for entry in self.documents)
        pages = ", ".join(f"{statuses[status]} {status}" for status in STATUSES if statuses[status])
        checks, findings = self.checks, self.findings
        against = (f"{words} ({checks[name]})" for name, words in _EVIDENCE.items() if checks[name])
        found = (
            f"{counts['found']} {kind} ({counts['repaired']} repaired)"
            for kind, counts in findings.items()
            if counts["found"]
        )
        others = {
            "Pages checked against": ", ".join(against) if set(checks) - {None} else "",
            "Findings": ", ".join(found),
            "Files that could not be read": sum(bool(d.error) for d in self.documents),
            "Other problems": sum(len(d.problems) for d in self.documents),
            "Pages marked as checked": sum(len(d.checked) for d in self.documents),
            "Corrections applied": sum(d.corrections for d in self.documents),
            "Corrections that no longer fit": sum(len(d.unfit) for d in self.documents),
            "Corrections in conflict": sum(len(d.conflicts) for d in self.documents),
            "Files skipped as neither PDF nor image": len(self.skipped),
            "Pages kept from an earlier run": self.resumed,
            "Pages reused from a file with the same content": self.reused,
            "Stored pages checked again": self.rechecked,
            "Retries of bad readings": self.retries,
            "Connection failures": self.stats.connection_failures,
            "Tokens a decoding step, with drafts": self.tokens_per_step,
        }
        head = f"Converted {written} of {len(self.documents)} files in {self.seconds:.1f} s."
        lines = [f"{name}: {count}." for name, count in others.items() if count]
        lines += [f"{entry.source}: {note}" for entry in self.documents for note in entry.notes]
        return "\n".join([f"{head} Pages: {pages or 'none'}.", *lines, *self.gone_lines()])


def _by_kind(counts: Counter[tuple[Kind, bool]]) -> dict[str, dict[str, int]]:
    return {
        kind: {"found": counts[kind, True] + counts[kind, False], "repaired": counts[kind, True]}
        for kind in KINDS
    }
