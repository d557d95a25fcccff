"""Where a page's lines and words are. The model gives only a box for each block."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vllm_deepseek_ocr.schema.blocks import Box
from vllm_deepseek_ocr.schema.links import Link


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
