"""What a conversion gives: pages and documents."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from vllm_deepseek_ocr.core.geometry import Box

BlockType = Literal[
    "heading",
    "text",
    "list_item",
    "table",
    "figure",
    "caption",
    "formula",
    "code",
    "footnote",
    "page_header",
    "page_footer",
    "line",
]
PDF_TEXT = "pdf_text"  # The label of a block that the PDF gave, and not the model.
Kind = Literal["omitted", "invented", "misread", "unreadable"]
KINDS: tuple[Kind, ...] = ("omitted", "invented", "misread", "unreadable")
Evidence = Literal["pdf_text", "tesseract", "ink"]
_HARMLESS = re.compile(r"(?:https?|ftp)://[^/]|(?:mailto|tel):.", re.IGNORECASE)
_LONGEST = 4000
FIGURES = "figures"
Status = Literal["ok", "blank", "recovered", "partial", "failed"]
STATUSES: tuple[Status, ...] = ("ok", "blank", "recovered", "partial", "failed")
FORMAT_VERSION = 1
_OPTIONAL = ("reason", "attempts", "links", "file", "model", "label", "level", "images", "problem")


@dataclass(frozen=True)
class Block:
    """One part of a page. Its text is untrusted, except that a table's is clean HTML."""

    type: BlockType
    boxes: tuple[Box, ...] = ()
    text: str = ""
    label: str | None = None  # The model's own name for the block.
    level: int | None = None  # Of a heading, from 1 to 6.
    images: tuple[str, ...] = ()  # A figure's crops, as paths from the document's folder.
    id: str | None = field(default=None, compare=False)  # Unique in its document.
    corrected_from: str | None = None  # Its text before a person corrected it.

    def __post_init__(self) -> None:
        """Any four numbers will do for a box, such as a list from JSON."""
        object.__setattr__(self, "boxes", tuple(map(Box._make, self.boxes)))

    def moved(self, right: int, down: int) -> "Block":
        return replace(self, boxes=tuple(box.moved(right, down) for box in self.boxes))


@dataclass(frozen=True)
class Finding:
    kind: Kind
    box: Box
    model_text: str = ""
    reference_text: str = ""  # Empty if only the ink shows it.
    repaired: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "box", Box._make(self.box))


@dataclass(frozen=True)
class Link:
    url: str
    box: Box
    text: str = ""  # What the PDF prints there.
    follows: str = ""  # And just before, which tells one "here" from another.

    def __post_init__(self) -> None:
        object.__setattr__(self, "box", Box._make(self.box))


def safe_url(address: str) -> str | None:
    """With nothing in it that could end a link or an attribute. None for a script or a file."""
    address = re.sub(r"\A(?=www\.)", "http://", address.strip())
    if not _HARMLESS.match(address) or len(address) > _LONGEST:
        return None
    return quote(address, safe="%/:?#[]@!$&'()*+,;=", errors="replace")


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


@dataclass(frozen=True)
class Bookmark:
    title: str
    depth: int  # From 0.
    page: int


@dataclass(frozen=True)
class Outline:
    title: str = ""
    bookmarks: tuple[Bookmark, ...] = ()


class WordBox(NamedTuple):
    text: str  # In a script without spaces, one character.
    box: Box
    block: str | None = None  # Its id.
    space_after: bool = True


@dataclass(frozen=True)
class PageLayout:
    lines: Mapping[str, tuple[Box, ...]] = field(default_factory=dict)  # By the block's id.
    links: tuple[Link, ...] = ()
    words: tuple[WordBox, ...] = ()  # Only if they were asked for, and so is this:
    has_good_text: bool = False  # The PDF can be searched as it is.


def layout_to_json(layout: PageLayout) -> dict[str, Any]:
    return vars(layout) | {"links": [*map(vars, layout.links)]}


def layout_from_json(layout: dict[str, Any]) -> PageLayout:
    return PageLayout(
        {block: tuple(map(Box._make, lines)) for block, lines in layout["lines"].items()},
        tuple(Link(**one) for one in layout["links"]),
        tuple(WordBox(text, Box(*box), *rest) for text, box, *rest in layout["words"]),
        layout["has_good_text"],
    )


def page_to_json(page: PageResult) -> dict[str, Any]:
    """Optional fields are left out when they are empty."""
    return asdict(page, dict_factory=_without_empty)


def _without_empty(items: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {name: value for name, value in items if value or name not in _OPTIONAL}
    if fields.get("corrected_from", "") is None:
        del fields["corrected_from"]
    return fields


def page_from_json(page: dict[str, Any]) -> PageResult:
    blocks = [Block(**b | {"images": tuple(b.get("images", ()))}) for b in page["blocks"]]
    attempts = [Attempt(**a | {"box": Box(*a["box"])}) for a in page.get("attempts", ())]
    findings = [Finding(**one) for one in page.get("findings", ())]
    links = [Link(**one) for one in page.get("links", ())]
    parts: dict[str, list[Any]] = {"blocks": blocks, "attempts": attempts, "findings": findings}
    parts["links"] = links
    fields: dict[str, Any] = page | {name: tuple(part) for name, part in parts.items()}
    return with_ids(PageResult(**fields))


def encoded(value: Any, indent: int | None = None) -> bytes:
    # A name that is not UTF-8 holds lone surrogates, and their escapes are valid JSON.
    return json.dumps(value, ensure_ascii=False, indent=indent).encode(errors="backslashreplace")


def digest(*values: Any) -> str:
    """Give a key for these values. Stored results hold such keys, so this must never change."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
