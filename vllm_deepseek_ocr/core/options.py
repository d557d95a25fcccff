"""Declaring an option once, as a dataclass field that also describes its flag."""

import math
import re
from collections.abc import Iterable
from dataclasses import Field, dataclass, field, fields
from typing import Any, Literal, Self, TypeVar

from vllm_deepseek_ocr.core.errors import UsageError

T = TypeVar("T")
# Stored pages are reused only under the same keys. An option that changes what the model writes
# belongs to the "resume" key, and one that changes how that is checked, to the "checking" key.
Key = Literal["resume", "checking"]
_LARGEST_LIMIT = 10**6


def option(
    default: T,
    help: str,
    *,
    group: str | None = None,
    key: Key | None = None,
    convert_only: bool = False,
    is_secret: bool = False,
    **flag: Any,
) -> T:
    """Declare an option. `group` is its heading in --help, and `flag` goes to argparse."""
    flag["help"] = help
    metadata = {"group": group, "key": key, "convert_only": convert_only, "flag": flag}
    return field(default=default, repr=not is_secret, metadata=metadata)


def limit(default: T, help: str, kind: type, metavar: str) -> T:
    """Declare an option that is a positive number."""
    help += "" if default is None else " (default: %(default)s)"
    return option(default, help, group="limits", type=kind, metavar=metavar)


@dataclass(frozen=True, kw_only=True)
class OptionSet:
    """The base class of a command's options."""

    def __post_init__(self) -> None:
        for name in (f.name for f in fields(self) if f.metadata.get("group") == "limits"):
            if (value := getattr(self, name)) is not None and not 0 < value <= _LARGEST_LIMIT:
                raise UsageError(
                    f"{flag_of(name)} must be above 0 and at most a million, not {value}."
                )

    @classmethod
    def command_fields(cls) -> Iterable[Field[Any]]:
        """Return the fields that the command line sets."""
        return fields(cls)

    @classmethod
    def taken_from(cls, arguments: object) -> Self:
        """Copy the options from an object's attributes, such as a parsed command line's."""
        return cls(**{f.name: getattr(arguments, f.name) for f in cls.command_fields()})


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def page_ranges(
    pages: str | int | Iterable[int] | None, first_page: int = 1
) -> list[tuple[int, float]]:
    """Parse text such as "1-3,7,10-", or numbers, into first and last pages counted from 1."""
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
