"""The results of a conversion (documents, pages and blocks), and their form in JSON.

Every page worker imports this module, so it must stay quick to import.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, cast, get_args
from urllib.parse import quote

from vllm_deepseek_ocr.core.geometry import Box

T = TypeVar("T")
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
Status = Literal["ok", "blank", "recovered", "partial", "failed"]
Kind = Literal["omitted", "invented", "misread", "unreadable"]  # The kinds of finding.
Evidence = Literal["pdf_text", "tesseract", "ink"]  # What a page can be checked against.
STATUSES: tuple[Status, ...] = get_args(Status)
KINDS: tuple[Kind, ...] = get_args(Kind)

FORMAT_VERSION = 1
FIGURES = "figures"
PDF_TEXT = "pdf_text"  # The label of a block that comes from the PDF's text, not from the model.
_OPTIONAL = {"reason", "attempts", "links", "file", "model", "margins", "checked"}  # Of a page.
_OPTIONAL |= {"label", "level", "images", "problem"}  # Of a block or an attempt.
_SAFE_URL = re.compile(r"(?:https?|ftp)://[^/]|(?:mailto|tel):.", re.IGNORECASE)
_LONGEST_URL = 4000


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
        """Accept any four numbers as a box."""
        object.__setattr__(self, "boxes", tuple(map(Box._make, self.boxes)))

    def moved(self, right: int, down: int) -> "Block":
        return replace(self, boxes=tuple(box.moved(right, down) for box in self.boxes))


@dataclass(frozen=True)
class Finding:
    """A place where the model's text differs from the page."""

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
    follows: str = ""  # The text just before it, which tells one "here" from another.

    def __post_init__(self) -> None:
        object.__setattr__(self, "box", Box._make(self.box))


@dataclass(frozen=True)
class Attempt:
    """One request for a page that needed several, or whose text is not the model's whole answer."""

    box: Box  # The part of the page that was sent.
    raw: str
    problem: str | None = None
    stronger_guard: bool = False


@dataclass(frozen=True)
class PageResult:
    """One page as it was read. docs/reference/results.md describes the fields."""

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
    file: str | None = None  # The file that it is from, in a folder that is one document.
    model: str | None = None  # Set if `--redo` read it with other settings than the rest.
    margins: tuple[Block, ...] = ()  # Headers and footers that only the PDF's text has.
    checked: bool = False  # Whether a person has marked this reading as checked.

    @property
    def is_whole(self) -> bool:
        return self.checked or self.status not in ("partial", "failed")

    @property
    def is_doubtful(self) -> bool:
        has_doubts = self.reason or not all(finding.repaired for finding in self.findings)
        return bool(has_doubts) and not self.checked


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
    """What `convert` returns for one input."""

    source: str
    model: str
    folder: Path | str  # In a bucket, its URL.
    pages: tuple[PageResult, ...] = ()
    error: str | None = None  # Why the file was not read at all.
    problems: tuple[str, ...] = ()  # What else was asked for and not done, such as a format.

    @property
    def markdown(self) -> str:
        return "\n\n".join(page.markdown for page in self.pages if page.markdown)


@dataclass(frozen=True)
class Bookmark:
    title: str
    depth: int  # From 0.
    page: int


@dataclass(frozen=True)
class Outline:
    """What a PDF states about itself."""

    title: str = ""
    bookmarks: tuple[Bookmark, ...] = ()
    author: str = ""  # Often only who saved the file, so it is believed only if it is printed.
    labels: Mapping[int, str] = field(default_factory=dict)  # Of its pages, by number.


class WordBox(NamedTuple):
    text: str  # In a script without spaces, one character.
    box: Box
    block: str | None = None  # Its id.
    space_after: bool = True


@dataclass(frozen=True)
class PageLayout:
    """Where a page's lines and words are printed, as measured from its ink."""

    lines: Mapping[str, tuple[Box, ...]] = field(default_factory=dict)  # By the block's id.
    words: tuple[WordBox, ...] = ()  # Measured only on request.
    columns: Mapping[str, tuple[Box, ...]] = field(default_factory=dict)  # As in `printed_columns`.


def with_ids(page: PageResult) -> PageResult:
    """Give an id to each block that has none, numbering on from the page's highest."""
    taken = (int(block.id.rpartition("b")[2]) for block in page.blocks if block.id)
    numbers = count(max(taken, default=0) + 1)
    blocks = (b if b.id else replace(b, id=f"p{page.number}-b{next(numbers)}") for b in page.blocks)
    return replace(page, blocks=tuple(blocks))


def was_left_unanswered(page: PageResult) -> bool:
    """Whether a page is incomplete and got an empty answer, which may be the engine's fault."""
    return not page.is_whole and any(not attempt.raw.strip() for attempt in page.attempts)


def figure_path(page: int, figure: int) -> str:
    return f"{FIGURES}/page-{page}-{figure}.png"


def safe_url(address: str) -> str | None:
    """Escape an address for a link or an attribute. Return None for a script's or a file's."""
    address = re.sub(r"\A(?=www\.)", "http://", address.strip())
    if not _SAFE_URL.match(address) or len(address) > _LONGEST_URL:
        return None
    return quote(address, safe="%/:?#[]@!$&'()*+,;=", errors="replace")


def page_to_json(page: PageResult) -> dict[str, Any]:
    """Return a page as JSON values, without the optional fields that are empty."""
    return asdict(page, dict_factory=_without_empty)


def _without_empty(items: list[tuple[str, Any]]) -> dict[str, Any]:
    given = (item for item in items if item != ("corrected_from", None))  # It may be "".
    return {name: value for name, value in given if value or name not in _OPTIONAL}


def layout_from_json(layout: dict[str, Any]) -> PageLayout:
    """Build a layout by hand, which for its hundreds of words is quicker than `from_json`."""
    lines, columns = (
        {block: tuple(map(Box._make, boxes)) for block, boxes in layout[name].items()}
        for name in ("lines", "columns")
    )
    words = tuple(WordBox(text, Box(*box), *rest) for text, box, *rest in layout["words"])
    return PageLayout(lines, words, columns)


def from_json(kind: type[T], value: Any) -> T:
    """Build a dataclass from parsed JSON, ignoring unknown fields. Raises ValueError."""
    return cast(T, _adapter(cast(type, kind)).validate_python(value))


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def encoded(value: Any, indent: int | None = None) -> bytes:
    """Return JSON in UTF-8. Lone surrogates, as in a name that is not UTF-8, become escapes."""
    return json.dumps(value, ensure_ascii=False, indent=indent).encode(errors="backslashreplace")


def digest(*values: Any) -> str:
    """Return a key for these values. Stored results hold such keys, so this must never change."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
