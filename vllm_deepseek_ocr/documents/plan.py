"""What a caller asks of a result folder, and what it is told in return."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field

from vllm_deepseek_ocr.core.schema import PageResult
from vllm_deepseek_ocr.documents.corrections.ledger import Correction, Corrections
from vllm_deepseek_ocr.documents.extraction.request import Extraction
from vllm_deepseek_ocr.documents.formats.writing import Format
from vllm_deepseek_ocr.documents.storage.pages import Claim
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan(Claim):
    """Which pages of an input to read, how to read them, and which formats to write."""

    config: PipelineConfig
    formats: Sequence[Format] = ()
    chunk_size: int | None = None
    extraction: Extraction | None = None
    is_dry: bool = False  # Whether pages are only counted, so that none may be rendered.
    is_redone: Callable[[PageResult], bool] = lambda page: False  # Chooses pages to read again.
    announce: Callable[[str], None] = lambda line: None  # Tells the user of a slow step.
    # Returns a context within which the input's files are on this machine.
    with_input: Callable[[], AbstractAsyncContextManager[None]] = nullcontext


@dataclass(slots=True)
class FolderOutcome:
    """What became of a document, apart from the readings of its pages."""

    source: str  # The document's name.
    problems: list[str] = field(default_factory=list)  # What was asked for and not done.
    notes: list[str] = field(default_factory=list)  # What to know before handing a file on.
    rechecked: int = 0  # How many stored pages were checked again.
    corrections: int = 0  # How many were applied.
    unfit: Sequence[Correction] = ()
    conflicts: Sequence[Correction] = ()  # Texts for blocks that somebody else corrected first.
    has_review: bool = False

    def add_problem(self, problem: str) -> None:
        self.problems.append(problem)
        logger.warning("%s: %s", self.source, problem)

    def note_corrections(self, corrections: Corrections, unfit: Sequence[Correction]) -> None:
        self.corrections = sum(map(len, corrections.by_page.values())) - len(unfit)
        self.unfit, self.conflicts = unfit, corrections.conflicts
        for one in unfit:
            cause = f"no block reads {one.was[:60]!r}"
            cause = f"that page of {one.file} is gone" if one.version and one.file else cause
            message = "%s, page %d: a correction no longer fits, since %s."
            logger.warning(message, self.source, one.page, cause)
        for one in corrections.conflicts:
            message = "%s, page %d: two corrections conflict. The first stands, and %r is kept too."
            logger.warning(message, self.source, one.page, one.text[:60])
