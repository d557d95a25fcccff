"""Which pages of a file are wanted."""

import math
import re
from collections.abc import Iterable

from vllm_deepseek_ocr.errors import UsageError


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
