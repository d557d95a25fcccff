"""Which finished pages `--redo` reads again."""

from collections.abc import Callable, Iterable

from vllm_deepseek_ocr.pages.ranges import page_ranges
from vllm_deepseek_ocr.schema.results import PageResult


def redone_pages(redo: str | int | Iterable[int] | None) -> Callable[[PageResult], bool]:
    if isinstance(redo, str) and redo.strip().lower() == "doubtful":
        return lambda page: page.is_doubtful
    ranges = [] if redo is None else page_ranges(redo)
    return lambda page: any(first <= page.number <= last for first, last in ranges)
