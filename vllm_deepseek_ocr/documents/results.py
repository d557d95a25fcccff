"""What a conversion gives, as objects and as JSON."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from vllm_deepseek_ocr.readers.blocks import Block, Box
from vllm_deepseek_ocr.readers.markdown import escaped

FORMAT_VERSION = 1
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


@dataclass(frozen=True)
class Document:
    source: str
    model: str
    folder: Path
    pages: tuple[PageResult, ...] = ()
    error: str | None = None  # Why the file was not read at all.

    @property
    def markdown(self) -> str:
        return "\n\n".join(page.markdown for page in self.pages if page.markdown)


def warning(page: PageResult) -> str:
    """Markdown for the top of a page that was not read whole."""
    if page.status not in ("partial", "failed"):
        return ""
    reason = escaped(" ".join((page.reason or "").split()))
    return f"> **Page {page.number}: {page.status}.** {reason}"


def figure_path(page: int, figure: int) -> str:
    return f"figures/page-{page}-{figure}.png"


def page_to_json(page: PageResult) -> dict[str, Any]:
    """Optional fields are left out when they are empty."""
    optional = ("reason", "attempts", "label", "level", "images", "problem")
    return asdict(
        page, dict_factory=lambda items: {k: v for k, v in items if v or k not in optional}
    )


def page_from_json(page: dict[str, Any]) -> PageResult:
    blocks = [
        Block(**b | {"boxes": tuple(map(tuple, b["boxes"])), "images": tuple(b.get("images", ()))})
        for b in page["blocks"]
    ]
    attempts = [Attempt(**a | {"box": tuple(a["box"])}) for a in page.get("attempts", ())]
    return replace(PageResult(**page), blocks=tuple(blocks), attempts=tuple(attempts))


def encoded(value: Any, indent: int | None = None) -> bytes:
    # A name that is not UTF-8 holds lone surrogates, and their escapes are valid JSON.
    return json.dumps(value, ensure_ascii=False, indent=indent).encode(errors="backslashreplace")
