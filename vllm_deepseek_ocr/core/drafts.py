"""What a request may say about its page, for an engine that drafts: the text, and its layout."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import FailFast, Field, TypeAdapter, ValidationError

MAX_DRAFT_CHARACTERS = 65_536
MAX_LAYOUT_CHARACTERS = 2 * MAX_DRAFT_CHARACTERS
MOST_COORDINATE = 999  # A box is in thousandths of the page, as DeepSeek-OCR writes it.
BlockKind = Literal["text", "heading", "caption", "table"]
_Coordinate = Annotated[int, Field(ge=0, le=MOST_COORDINATE)]
_Rows = Annotated[list[Annotated[list[str], FailFast()]], FailFast()]


class DraftBlock(NamedTuple):
    kind: BlockKind
    box: tuple[_Coordinate, _Coordinate, _Coordinate, _Coordinate]  # Left, top, right and bottom.
    rows: _Rows  # A table's cells, with a line for each paragraph. Or else [[text]].


_LAYOUT = TypeAdapter[list[DraftBlock]](Annotated[list[DraftBlock], FailFast()])


@dataclass(frozen=True)
class Draft:
    """A page's text, and its blocks as JSON. The layout is of use only together with the text."""

    text: str = ""
    layout: str = ""

    @classmethod
    def of(cls, text: str, blocks: Sequence[DraftBlock] = ()) -> "Draft":
        """Return as much of a page as a request may hold."""
        layout = _LAYOUT.dump_json(list(blocks)).decode() if blocks else ""
        return cls(text[:MAX_DRAFT_CHARACTERS], layout * (len(layout) <= MAX_LAYOUT_CHARACTERS))

    @classmethod
    def read(cls, extra_args: Mapping[str, Any] | None) -> "Draft":
        """Read a request's arguments, and refuse any that are not strings within the limits."""
        text = _string("draft_text", extra_args or {}, MAX_DRAFT_CHARACTERS)
        return cls(text, _string("draft_layout", extra_args or {}, MAX_LAYOUT_CHARACTERS))

    def __bool__(self) -> bool:
        return bool(self.text)

    def as_extra_args(self) -> dict[str, str]:
        return {"draft_text": self.text} | ({"draft_layout": self.layout} if self.layout else {})

    def blocks(self) -> list[DraftBlock]:
        try:
            return _LAYOUT.validate_json(self.layout or "[]")
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(
                "draft_layout must be a JSON list of [kind, [left, top, right, bottom], rows]. "
                f"At {list(first['loc'])}: {first['msg']}."
            ) from None


NO_DRAFT = Draft()


def _string(name: str, extra_args: Mapping[str, Any], most: int) -> str:
    if (text := extra_args.get(name)) is None:
        return ""
    if not isinstance(text, str):
        raise ValueError(f"{name} must be a string, not a {type(text).__name__}.")
    if len(text) > most:
        raise ValueError(
            f"{name} has {len(text):,} characters, over the limit of {most:,}. "
            "Send the text of this one page."
        )
    if re.search("[\ud800-\udfff]", text):
        raise ValueError(f"{name} is not valid Unicode: it has half of a surrogate pair.")
    return text
