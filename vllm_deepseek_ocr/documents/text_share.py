"""Whether enough of the input has a text layer for drafts to pay.

An engine drafts for every request or for none, and a draft that misses costs time.
"""

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from vllm_deepseek_ocr.documents.inputs import Input
from vllm_deepseek_ocr.documents.pdf import Pdf
from vllm_deepseek_ocr.documents.settings import chosen_pages
from vllm_deepseek_ocr.documents.sheets import count_letters
from vllm_deepseek_ocr.documents.sources import open_file
from vllm_deepseek_ocr.documents.workers import WorkError, Workers

T = TypeVar("T")

_LEAST_SHARE = 0.9  # docs/performance.md has the figures behind this.
_SAMPLED_FILES, _SAMPLED_PAGES = 24, 8
_LEAST_LETTERS = 100  # More than a stamp on a scan has.


async def drafts_would_pay(
    inputs: Sequence[Input], password: str | None, ranges: list[tuple[int, float]], workers: Workers
) -> bool:
    pages = with_text = 0.0
    for one in _spread(inputs, _SAMPLED_FILES):
        with suppress(WorkError):  # It is reported when its turn comes.
            count, share = await workers.run(_text_share, one.path, password, ranges)
            pages, with_text = pages + count, with_text + count * share
    return with_text >= _LEAST_SHARE * pages > 0


def _text_share(
    path: Path, password: str | None, ranges: list[tuple[int, float]]
) -> tuple[int, float]:
    with closing(open_file(path, password)) as file:
        numbers = chosen_pages(ranges, file.page_count)
        if not (numbers and isinstance(file, Pdf)):
            return len(numbers), 0
        letters = [count_letters(file.text(number)) for number in _spread(numbers, _SAMPLED_PAGES)]
    return len(numbers), sum(count >= _LEAST_LETTERS for count in letters) / len(letters)


def _spread(items: Sequence[T], most: int) -> list[T]:
    count = min(most, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]
