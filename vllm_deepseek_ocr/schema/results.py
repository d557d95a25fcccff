"""What a conversion gives: pages and documents."""

from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Literal

from vllm_deepseek_ocr.schema.blocks import Block, Box
from vllm_deepseek_ocr.schema.findings import Evidence, Finding
from vllm_deepseek_ocr.schema.links import Link

FIGURES = "figures"
Status = Literal["ok", "blank", "recovered", "partial", "failed"]
STATUSES: tuple[Status, ...] = ("ok", "blank", "recovered", "partial", "failed")


@dataclass(frozen=True)
class Attempt:
    """One request for a page that needed several, or whose text is not the model's whole answer."""

    box: Box  # The part of the page that was sent.
    raw: str
    problem: str | None = None
    stronger_guard: bool = False


@dataclass(frozen=True)
class PageResult:
    number: int
    width: int
    height: int
    status: Status
    markdown: str = ""
    raw: str = ""
    blocks: tuple[Block, ...] = ()
    reason: str | None = None
    rotation: int = 0  # Degrees clockwise by which it was turned to be upright.
    attempts: tuple[Attempt, ...] = ()
    checked_against: Evidence | None = None
    findings: tuple[Finding, ...] = ()
    links: tuple[Link, ...] = ()
    file: str | None = None  # In a folder that is one document.
    model: str | None = None  # If `--redo` read it with other settings than the rest.

    @property
    def is_whole(self) -> bool:
        return self.status not in ("partial", "failed")

    @property
    def is_doubtful(self) -> bool:
        return bool(self.reason) or not all(finding.repaired for finding in self.findings)


@dataclass(frozen=True)
class DocumentInfo:
    """What `document.json` says before its pages."""

    source: str
    model: str
    reader: str
    task: str
    sha256: str
    page_count: int


@dataclass(frozen=True)
class Document:
    source: str
    model: str
    folder: Path | str  # In a bucket, its URL.
    pages: tuple[PageResult, ...] = ()
    error: str | None = None  # Why the file was not read at all.
    problems: tuple[str, ...] = ()  # What else was asked for and not done, such as a format.

    @property
    def markdown(self) -> str:
        return "\n\n".join(page.markdown for page in self.pages if page.markdown)


def with_ids(page: PageResult) -> PageResult:
    """Blocks are numbered as the model wrote them, and any that are added later follow on."""
    taken = (int(block.id.rpartition("b")[2]) for block in page.blocks if block.id)
    numbers = count(max(taken, default=0) + 1)
    blocks = (b if b.id else replace(b, id=f"p{page.number}-b{next(numbers)}") for b in page.blocks)
    return replace(page, blocks=tuple(blocks))


def was_left_unanswered(page: PageResult) -> bool:
    """An engine that is unwell may answer with nothing, so that is never the last word."""
    return not page.is_whole and any(not attempt.raw.strip() for attempt in page.attempts)


def figure_path(page: int, figure: int) -> str:
    return f"{FIGURES}/page-{page}-{figure}.png"
