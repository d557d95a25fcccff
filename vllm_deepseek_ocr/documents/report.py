"""What happened in a run, as `report.json` and as a closing summary."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from vllm_deepseek_ocr.documents.results import FORMAT_VERSION, STATUSES, PageResult, Status
from vllm_deepseek_ocr.engines.engine import Tally


@dataclass(slots=True)
class Outcome:
    """Of one input."""

    source: str
    statuses: Counter[Status] = field(default_factory=Counter)
    doubtful: list[tuple[int, Status, str]] = field(default_factory=list)
    error: str | None = None
    is_finished: bool = False

    def add(self, page: PageResult) -> None:
        self.statuses[page.status] += 1
        if page.reason:
            self.doubtful.append((page.number, page.status, page.reason))

    def as_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "finished": self.is_finished,
            "error": self.error,
            "pages": {status: self.statuses[status] for status in STATUSES},
            "doubtful": [
                {"number": number, "status": status, "reason": reason}
                for number, status, reason in sorted(self.doubtful)
            ],
        }


@dataclass
class Report:
    outcomes: list[Outcome] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    model: str = ""
    resumed: int = 0
    retries: int = 0
    tally: Tally = field(default_factory=Tally)
    seconds: float = 0

    @property
    def statuses(self) -> Counter[Status]:
        return sum((outcome.statuses for outcome in self.outcomes), Counter())

    @property
    def tokens_per_step(self) -> float | None:
        steps = self.tally.drafted_steps
        return round(self.tally.drafted_tokens / steps, 2) if steps else None

    @property
    def is_all_read(self) -> bool:
        is_whole = all(outcome.is_finished and not outcome.error for outcome in self.outcomes)
        return is_whole and not self.statuses["partial"] + self.statuses["failed"]

    def as_json(self) -> dict[str, Any]:
        statuses = self.statuses
        return {
            "format_version": FORMAT_VERSION,
            "model": self.model,
            "finished": all(outcome.is_finished for outcome in self.outcomes),
            "seconds": round(self.seconds, 1),
            "pages": {status: statuses[status] for status in STATUSES},
            "resumed": self.resumed,
            "retries": self.retries,
            "connection_failures": self.tally.connection_failures,
            "tokens_per_step": self.tokens_per_step,
            "documents": [outcome.as_json() for outcome in self.outcomes],
            "skipped": self.skipped,
        }

    def summary(self) -> str:
        statuses = self.statuses
        written = sum(outcome.is_finished and not outcome.error for outcome in self.outcomes)
        pages = ", ".join(f"{statuses[status]} {status}" for status in STATUSES if statuses[status])
        others = {
            "Files that could not be read": sum(bool(o.error) for o in self.outcomes),
            "Files skipped as neither PDF nor image": len(self.skipped),
            "Pages kept from an earlier run": self.resumed,
            "Retries of bad readings": self.retries,
            "Connection failures": self.tally.connection_failures,
            "Tokens a decoding step, with drafts": self.tokens_per_step,
        }
        head = f"Converted {written} of {len(self.outcomes)} files in {self.seconds:.1f} s."
        lines = [f"{name}: {count}." for name, count in others.items() if count]
        return "\n".join([f"{head} Pages: {pages or 'none'}.", *lines])
