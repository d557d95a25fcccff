"""A family that asks for the layout first, and then reads each region with a prompt of its own."""

import re
from dataclasses import replace

import pytest

from testkit.data import A4
from testkit.stand_in import Answer
from testkit.typesetting import Typesetter
from tests.support.checking import NOTE, RAIN, RIVER
from tests.support.in_memory import InlineWorkers, MemoryEngine
from tests.support.virtual_time import run_in_virtual_time
from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.reading.families.family import Family, Task
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig, ReadingOptions
from vllm_deepseek_ocr.reading.pipeline.recheck import as_it_was_read, recheck
from vllm_deepseek_ocr.reading.pipeline.scheduler import Job, Scheduler
from vllm_deepseek_ocr.reading.rendering import regions
from vllm_deepseek_ocr.reading.rendering.sources import inspect
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError

# The whole family, down to FAMILY.
LAYOUT, NOISE = Task("layout", "Layout:"), "<end>"
TASKS = {"heading": Task("title", "Title:"), "text": Task("text", "Text:")}


def parse(raw, size, task):
    if task != "layout":
        return [Block("text", text=raw)] if raw not in ("", NOISE) else []
    found = re.findall(r"(heading|text|figure) (\d+) (\d+) (\d+) (\d+)\n", raw)
    return [Block(kind, (Box(*map(int, edges)),)) for kind, *edges in found]


async def read(page, ask):
    layout, blocks = await ask(task=LAYOUT), []
    crops = await ask.workers.run(regions.cut, page, [block.boxes[0] for block in layout])
    for block, crop in zip(layout, crops, strict=True):
        answer = await ask(crop, TASKS[block.type]) if block.type in TASKS else ()
        blocks.append(replace(block, text=" ".join(one.text for one in answer)))
    return blocks


FAMILY = Family(
    name="layout-first",
    prompts={"markdown": "Text:", "describe": "Describe:"},
    parse=parse,
    read=read,
    stronger_guard={"ngram_size": 9},
)
FIGURE = Box(100, 100, 300, 200)


class Page:
    """A typeset page, and a model that knows each of its regions by the size of the picture."""

    def __init__(self, path):
        page = Typesetter(path, size=12)
        page.y = 200
        for text in (RAIN, RIVER, NOTE):
            page.paragraph(text)
        page.save()
        self.source, self.engine = inspect(path, None), MemoryEngine()
        self.engine.answer = self.answer
        # Each is grown by another amount, so that no two have the same size.
        rain, river, note = (block.boxes[0].grown(4 + n) for n, block in enumerate(page.blocks))
        self.layout = [("heading", rain, RAIN), ("text", river, RIVER), ("text", note, NOTE)]

    def answer(self, seen):
        if seen.request.prompt == LAYOUT.prompt:
            return "".join(f"{kind} {' '.join(map(str, box))}\n" for kind, box, _ in self.layout)
        return next((text for _, box, text in self.layout if box.size == seen.picture.size), "")

    def config(self, task=None, **options):
        options, task = ReadingOptions(**options), FAMILY.task(task)
        return PipelineConfig(self.engine, InlineWorkers(), options, FAMILY, task, logprobs=True)

    def read(self, **options):
        async def deliver(output):
            outputs.append(output)

        outputs, job = [], Job(self.config(**options), self.source, [1])
        run_in_virtual_time(Scheduler(1, workers=1).read(job, deliver))
        return outputs[0]


@pytest.fixture
def page(tmp_path):
    return Page(tmp_path / "a.pdf")


def contents(result):
    return [(block.type, *block.boxes, block.text) for block in result.blocks]


def test_text_order_and_boxes_are_the_layouts(page):
    page.layout = [("figure", FIGURE, ""), *reversed(page.layout)]
    output = page.read()
    result, requests = output.result, [seen.request for seen in page.engine.seen]
    assert contents(result) == page.layout
    assert (result.status, result.checked_against, result.findings) == ("ok", "pdf_text", ())
    assert (output.is_final, output.retries, [*output.figures]) == (
        True,
        0,
        ["figures/page-1-1.png"],
    )
    assert [request.prompt for request in requests] == ["Layout:", "Text:", "Text:", "Title:"]
    assert all(RAIN[:20] in request.draft.text for request in requests)
    boxes = [Box.whole(A4), *(box for _, box, _ in page.layout[1:])]
    assert [attempt.box for attempt in result.attempts] == boxes
    assert result.raw == output.scores.text == "\n\n".join(one.raw for one in result.attempts)
    start = result.raw.index(RIVER)
    assert {output.scores.logprobs[i] for i in output.scores.over(start, start + 9)} == {-3}


def looping_once(page):
    def answer(seen):
        text = page.answer(seen)
        return (
            Answer("", "loop", "e" * 50)
            if text == RIVER and not seen.extra_args.get("ngram_size")
            else text
        )

    return answer


def test_only_a_region_that_loops_is_read_again(page):
    page.engine.answer = looping_once(page)
    output = page.read()
    assert (contents(output.result), output.result.status) == (page.layout, "recovered")
    assert (output.retries, output.loops, len(page.engine.seen)) == (1, 1, 5)
    assert output.result.reason.endswith("With a stronger guard, it read the page.")


def test_a_refused_region_leaves_the_page_partial_and_to_be_read_again(page):
    page.engine.answer = lambda s: Answer(status=500) if page.answer(s) == RIVER else page.answer(s)
    output = page.read(repair=False)
    assert [block.text for block in output.result.blocks] == [RAIN, "", NOTE]
    assert "The engine gave no answer" in output.result.reason
    assert (output.result.status, output.is_final) == ("partial", False)


def test_a_region_that_the_layout_misses_is_put_back(page):
    del page.layout[1]
    result = page.read().result
    assert (result.status, [b.text for b in result.blocks]) == ("recovered", [RAIN, RIVER, NOTE])


def test_a_task_that_is_no_transcription_is_one_request(page):
    page.engine.answer = lambda seen: "Three paragraphs."
    assert page.read(task="describe").result.blocks[0].text == "Three paragraphs."
    assert [seen.request.prompt for seen in page.engine.seen] == ["Describe:"]


def test_a_stored_page_is_checked_again_by_replaying_its_answers(page):
    page.layout[0] = (*page.layout[0][:2], RAIN.replace("nine", "mine"))
    page.engine.answer = looping_once(page)
    stored, asked = page.read(repair=False).result, len(page.engine.seen)
    assert "mine" in stored.blocks[0].text

    def rechecked(stored, config):
        return run_in_virtual_time(recheck(config, page.source, stored)).output.result

    result = rechecked(stored, page.config())
    assert len(page.engine.seen) == asked
    assert (result, result.blocks[0].text) == (page.read().result, RAIN)
    with pytest.raises(WorkerError, match="--redo 1"):
        rechecked(replace(stored, attempts=stored.attempts[:-1]), page.config())
    with pytest.raises(WorkerError, match="--redo 1"):  # Its family is not known.
        rechecked(stored, as_it_was_read(page.config(), stored))


def test_a_layout_that_makes_no_sense_is_given_as_the_reason(page):
    page.engine.answer = lambda seen: "I cannot help with that."
    result = page.read(check=False).result
    assert result.status == "partial"
    assert result.reason == "The model wrote nothing. This is the PDF's own text."


def test_a_layout_that_misses_nearly_all_is_no_whole_page_even_unchecked(page):
    page.layout = [(*page.layout[0][:2], "Rain")]
    result = page.read(check=False).result
    assert result.status == "partial"
    assert result.reason.startswith("The model wrote far less than the page holds.")


def test_a_region_whose_answer_has_no_blocks_is_not_lost_in_silence(page):
    page.layout[0] = (*page.layout[0][:2], NOISE)
    result = page.read(check=False).result
    assert result.status == "partial"
    assert result.reason.startswith("The model wrote nothing.")


def test_a_short_word_in_a_wide_region_needs_an_answer_too(page):
    _, box, _ = page.layout[-1]
    page.layout.append(("text", Box(0, box.top, box.left + 35, A4[1]), ""))
    assert page.read(check=False).result.status == "partial"
