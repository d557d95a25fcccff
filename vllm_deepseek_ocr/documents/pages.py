"""One page from its file to its result. `convert`, its Ray workers and `/v1/ocr` all use this."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from vllm_deepseek_ocr.documents import sheets
from vllm_deepseek_ocr.documents.reading import Method, PageReading
from vllm_deepseek_ocr.documents.results import PageResult
from vllm_deepseek_ocr.documents.room import Place
from vllm_deepseek_ocr.documents.sources import Source
from vllm_deepseek_ocr.documents.workers import WorkError


@dataclass(frozen=True)
class ReadPage:
    page: PageResult
    figures: Mapping[str, bytes] = field(default_factory=dict)  # Their files, by path.
    is_final: bool = False  # Otherwise the fault was not the page's, and another run may do better.
    dpi: int = 0
    retries: int = 0
    loops: int = 0


async def read_page(method: Method, source: Source, number: int, place: Place) -> ReadPage:
    try:
        sheet = await method.workers.run(sheets.draw, source, number, method.may_turn)
    except WorkError as error:
        return ReadPage(PageResult(number, 0, 0, "failed", reason=str(error)))
    place.drawn(sheet.byte_count)
    reading = PageReading(method)
    page, figures = await reading.read(number, sheet)
    retries = len(reading.attempts[reading.planned :])
    return ReadPage(page, figures, reading.fault is None, sheet.dpi, retries, reading.loops)
