"""The text that a searchable PDF carries over from its original pages without showing it."""

from collections.abc import Sequence
from itertools import groupby

from vllm_deepseek_ocr.documents.formats.catalog import PDF
from vllm_deepseek_ocr.reading.rendering.sources import OPEN_SOURCE, Source


def hidden_letters(source: Source, number: int) -> int:
    """Count the letters and digits that a page does not show. This runs in a worker process."""
    return OPEN_SOURCE.render(source, number).reference.hidden_letters


def hidden_text_note(numbers: Sequence[int]) -> str:
    """Say in words which pages hold such text."""
    runs = ([*run] for _, run in groupby(enumerate(numbers), key=lambda one: one[1] - one[0]))
    ranges = (f"{run[0][1]}-{run[-1][1]}" if run[1:] else str(run[0][1]) for run in runs)
    return (
        f"{PDF.file} keeps the original pages, with covered or hidden text on "
        f"page{'s' * (len(numbers) > 1)} {', '.join(ranges)}. Its readers can copy that text."
    )
