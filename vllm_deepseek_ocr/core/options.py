"""Declaring an option once: as a dataclass's field, which also describes its flag."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Self, TypeVar

from vllm_deepseek_ocr.core.errors import UsageError

T = TypeVar("T")


def option(
    default: T, help: str, *, group: str | None = None, is_secret: bool = False, **flag: Any
) -> T:
    """`group` is a heading of --help, and `flag` holds further arguments for argparse."""
    metadata = {"group": group, "flag": {"help": help, **flag}}
    return field(default=default, repr=not is_secret, metadata=metadata)


def limit(default: T, help: str, kind: type, metavar: str) -> T:
    """An option that is a positive number."""
    help += "" if default is None else " (default: %(default)s)"
    return option(default, help, group="limits", type=kind, metavar=metavar)


@dataclass(frozen=True, kw_only=True)
class OptionSet:
    def __post_init__(self) -> None:
        for name in (f.name for f in fields(self) if f.metadata.get("group") == "limits"):
            if (value := getattr(self, name)) is not None and not 0 < value <= 10**6:
                raise UsageError(
                    f"{flag_of(name)} must be above 0 and at most a million, not {value}."
                )

    @classmethod
    def taken_from(cls, arguments: object) -> Self:
        """From anything that has these attributes, such as a parsed command line."""
        return cls(**{f.name: getattr(arguments, f.name) for f in fields(cls)})


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def page_ranges(
    pages: str | int | Iterable[int] | None, first_page: int = 1
) -> list[tuple[int, float]]:
    """First and last pages, counted from 1, from text such as "1-3,7,10-" or from numbers."""
    if pages is None:
        return [(1, math.inf)]
    text = str(pages) if isinstance(pages, str | int) else ",".join(map(str, pages))
    ranges: list[tuple[int, float]] = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*+(\d{1,9})\s*+(?:([-\u2013])\s*+(\d{1,9})?\s*+)?", part)
        first = int(found[1]) if found else -1
        last = first if not found or not found[2] else float(found[3] or math.inf)
        if not first_page <= first <= last:
            raise UsageError(
                f"{part[:50]!r} is not a page or a range. "
                f"Count from {first_page}, as in {first_page}-3,7,10-."
            )
        ranges.append((first + 1 - first_page, last + 1 - first_page))
    return ranges


def chosen_pages(ranges: Iterable[tuple[int, float]], page_count: int) -> list[int]:
    numbers = [0]
    for first, last in sorted(ranges):
        numbers += range(max(first, numbers[-1] + 1), int(min(last, page_count)) + 1)
    return numbers[1:]
