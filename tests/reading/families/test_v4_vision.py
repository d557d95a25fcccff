"""V4 Vision's strips, where a page is already read in parts."""

from dataclasses import replace

from testkit.pdfs import write_pdf
from tests.support.in_memory import InlineWorkers, MemoryEngine
from tests.support.virtual_time import run_in_virtual_time
from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.reading.families.v4_vision import FAMILY
from vllm_deepseek_ocr.reading.pipeline.attempts import Sender, read_with_retries
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig, ReadingOptions
from vllm_deepseek_ocr.reading.rendering.rendering import render
from vllm_deepseek_ocr.reading.rendering.sources import inspect


def test_a_dense_part_of_an_oversized_page_is_cut_into_strips_too(tmp_path):
    part = render(inspect(write_pdf(tmp_path / "a.pdf", lines=50), None), 1, may_turn=False)
    box = Box.whole(part.size).moved(3000, 2000)
    poster, engine = replace(part, size=(9000, 9000), parts=((box, part),)), MemoryEngine()
    engine.answer = lambda seen: "Words " * 40
    config = PipelineConfig(engine, InlineWorkers(), ReadingOptions(), FAMILY, FAMILY.task())
    reading = run_in_virtual_time(read_with_retries(Sender(config), poster))
    assert (reading.planned, reading.blocks_of_parts, reading.best.problem) == (4, (4,), None)
    assert Box.around(attempt.box for attempt in reading.attempts) == box
