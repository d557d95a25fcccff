"""The one scheduler, with an engine in memory and on a clock that only it moves."""

import asyncio
from dataclasses import replace

import pytest

from testkit.outputs import block
from testkit.pdfs import page_text, write_pdf
from testkit.stand_in import Answer, honest
from tests.support.in_memory import InlineWorkers, MemoryEngine
from tests.support.virtual_time import now, run_in_virtual_time
from vllm_deepseek_ocr.core.errors import EngineError
from vllm_deepseek_ocr.reading.families.deepseek import FAMILY
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig, ReadingOptions
from vllm_deepseek_ocr.reading.pipeline.scheduler import Job, PageLimiter, Scheduler
from vllm_deepseek_ocr.reading.rendering.rendering import render
from vllm_deepseek_ocr.reading.rendering.sources import inspect
from vllm_deepseek_ocr.reading.rendering.workers import OWNER, Turns


@pytest.fixture
def engine():
    return MemoryEngine()


@pytest.fixture
def job(engine, tmp_path):
    def job(marks, workers=None, **changes):
        source = inspect(write_pdf(tmp_path / f"{marks[0]}.pdf", marks, size=(520, 300)), None)
        options = ReadingOptions(check=False)
        config = PipelineConfig(engine, workers or InlineWorkers(), options, FAMILY, FAMILY.task())
        return Job(replace(config, **changes), source, range(1, len(marks) + 1))

    return job


def taking(seconds, answer=honest):
    """`seconds` is a function of the page's mark."""

    async def slow(seen):
        await asyncio.sleep(seconds(seen.mark))
        return answer(seen)

    return slow


class Client:
    def __init__(self, seconds=0):
        self.seconds, self.outputs, self.times = seconds, [], []

    async def __call__(self, output):
        self.outputs.append(output)
        self.times.append(now())
        await asyncio.sleep(self.seconds)

    @property
    def numbers(self):
        return [output.result.number for output in self.outputs]


def test_pages_are_delivered_as_they_finish_and_a_free_slot_is_filled_at_once(engine, job):
    engine.answer, client = taking(lambda mark: 10 if mark == 1 else 3), Client()
    run_in_virtual_time(Scheduler(2, workers=2).read(job([1, 2, 3, 4]), client))
    assert (client.numbers, client.times) == ([2, 3, 4, 1], [3, 6, 9, 10])


def test_background_jobs_together_take_turns_as_one(engine, job):
    engine.answer, client = taking(lambda _: 1), Client()

    async def compete():
        scheduler = Scheduler(1, workers=2)
        many = (replace(job([n, n + 1]), is_background=True) for n in range(10, 40, 2))
        background = asyncio.gather(*(scheduler.read_in_order(one, Client()) for one in many))
        await asyncio.sleep(0.5)
        await scheduler.read_in_order(job([1, 2, 3]), client)
        await background

    run_in_virtual_time(compete())
    assert client.times == [3, 5, 7]


def test_background_pages_leave_room_until_no_other_has_come_for_a_while(engine, job):
    engine.answer, client, background = taking(lambda m: 45 if m == 1 else 10), Client(), Client()

    async def compete():
        scheduler = Scheduler(4, workers=2)
        long = replace(job(range(10, 40)), is_background=True)
        reading = asyncio.create_task(scheduler.read_in_order(long, background))
        await asyncio.sleep(5)
        await scheduler.read_in_order(job([1]), client)
        await asyncio.sleep(7)
        await scheduler.read_in_order(job([2]), client)
        await reading

    run_in_virtual_time(compete())
    assert client.times == [55, 72]  # Only the first waits for a place.
    assert [background.times.count(time) for time in range(10, 130, 10)] == [4, *[2] * 10, 4]


def test_a_page_keeps_its_slot_until_it_is_saved(job):
    client = Client(seconds=5)
    run_in_virtual_time(Scheduler(2, workers=2).read(job([1, 2, 3]), client))
    assert client.times == [0, 0, 5]


def test_in_order_a_slow_page_lets_only_so_many_pass_it(engine, job):
    engine.answer, client = taking(lambda mark: 100 if mark == 1 else 1), Client()
    run_in_virtual_time(Scheduler(2, workers=2).read_in_order(job(range(1, 7)), client))
    assert client.numbers == [1, 2, 3, 4, 5, 6]
    assert client.times == [100] * 4 + [101] * 2
    assert [o.result.blocks[0].text for o in client.outputs] == list(map(page_text, range(1, 7)))


@pytest.mark.parametrize(("keeps_figures", "read"), [(True, 2), (False, 4)])
def test_a_stalled_client_holds_back_its_pages_and_sooner_if_their_figures_are_large(
    engine, job, monkeypatch, keeps_figures, read
):
    async def stall():
        scheduler = Scheduler(2, workers=2, on_read=counted.append)
        reading = scheduler.read_in_order(job(range(9), keeps_figures=keeps_figures), Client(1e6))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(reading, 100)

    monkeypatch.setattr(f"{Scheduler.__module__}._MOST_FIGURE_BYTES", 10)
    counted = []
    engine.answer = taking(lambda mark: 1, lambda seen: honest(seen) + block("image"))
    run_in_virtual_time(stall())
    assert read <= len(counted) <= read + keeps_figures  # One may have been waiting for a slot.


def test_a_short_document_passes_a_long_one(engine, job):
    async def both():
        scheduler = Scheduler(2, workers=2)
        first = asyncio.create_task(scheduler.read_in_order(job(range(12)), long))
        await asyncio.sleep(0.5)
        await asyncio.gather(first, scheduler.read_in_order(job([50]), short))

    engine.answer, long, short = taking(lambda mark: 1), Client(), Client()
    run_in_virtual_time(both())
    assert (short.times, long.times[-1]) == ([2], 7)


def test_pages_that_never_render_leave_a_slot_for_other_documents(job):
    class Stuck(InlineWorkers):
        async def run(self, function, *args):
            await asyncio.sleep(1000 * (function is render))
            return function(*args)

    async def both():
        scheduler = Scheduler(2, workers=2)
        stuck = asyncio.create_task(scheduler.read_in_order(job(range(9), Stuck()), Client()))
        await asyncio.sleep(1)
        await scheduler.read_in_order(job([50]), client)
        stuck.cancel()

    client = Client()
    run_in_virtual_time(both())
    assert client.times == [1]


@pytest.mark.parametrize("how", [Scheduler.read, Scheduler.read_in_order])
@pytest.mark.parametrize("cause", ["cancelled", "engine"])
def test_a_job_that_ends_early_aborts_its_pages_and_frees_their_slots(engine, job, how, cause):
    def die(seen):
        raise EngineError("It died.")

    async def twice():
        scheduler = Scheduler(3, workers=4)
        engine.answer = taking(lambda mark: 1 if (cause, mark) == ("engine", 0) else 1e6, die)
        with pytest.raises(TimeoutError if cause == "cancelled" else ExceptionGroup):
            await asyncio.wait_for(how(scheduler, job(range(9)), Client()), 10)
        assert [seen.was_aborted for seen in engine.seen[1:3]] == [True, True]
        engine.answer, started = taking(lambda mark: 1), now()
        await how(scheduler, job([50, 51, 52]), client)
        return started

    client = Client()
    started = run_in_virtual_time(twice())
    assert client.times == [started + 1] * 3


def test_scores_are_those_of_the_readings_that_were_kept(engine, job):
    """The whole page is cut off, and its halves are the second and third requests."""
    text = block("text", page_text(1))
    engine.answer = lambda seen: Answer(text, "length" if len(engine.seen) == 1 else "stop")
    client = Client()
    run_in_virtual_time(Scheduler(1, workers=1).read(job([1], logprobs=True), client))
    [output] = client.outputs
    assert output.scores.text == output.result.raw == f"{text}\n\n{text}"
    assert output.scores.logprobs == [-2] * len(text) + [-3] * len(text)
    assert output.scores.starts[len(text)] == len(text) + 2


@pytest.mark.parametrize(
    ("pages", "megabytes", "fitting"), [(256, 6, 256), (64, 48, 11), (4, 48, 3), (1000, 8, 256)]
)
def test_a_full_batch_of_a4_fits_and_larger_pages_are_fewer(pages, megabytes, fitting):
    async def fill():
        limiter, count = PageLimiter(pages, rendered_at_once=1), 0
        while True:
            acquiring = asyncio.create_task(limiter.acquire())
            await asyncio.sleep(0)
            if not acquiring.done():
                return count
            acquiring.result().rendered(megabytes * 2**20)
            count += 1

    assert asyncio.run(fill()) == fitting


def test_scores_leave_out_a_loop_that_was_thrown_away(engine, job):
    good = block("text", page_text(1))
    engine.answer = lambda seen: Answer(good if len(engine.seen) == 1 else "", "loop", "e" * 50)
    client = Client()
    run_in_virtual_time(Scheduler(1, workers=1).read(job([1], logprobs=True), client))
    [output] = client.outputs
    assert (output.scores.text, len(output.scores.logprobs)) == (good, len(good))
    assert len(output.result.raw) > len(good) + 2000


class SlowWorkers(InlineWorkers):
    """Only the file 1.pdf is quick to render."""

    def __init__(self):
        super().__init__(count=3)
        self._turns = Turns(self.count)

    async def run(self, function, *args):
        async with self._turns.take():
            await asyncio.sleep(0 if function is not render or args[0].path.stem == "1" else 120)
            return await super().run(function, *args)


def test_documents_that_are_slow_to_render_hold_up_no_other(job):
    async def read(marks, client):
        OWNER.set(client)
        await scheduler.read_in_order(job(marks, workers), client)

    async def compete():
        slow = asyncio.gather(*(read([mark] * 3, Client()) for mark in range(10, 15)))
        await asyncio.sleep(20)
        await read([1, 2, 3, 4], quick)
        await slow

    scheduler, workers, quick = Scheduler(2, workers=3), SlowWorkers(), Client()
    run_in_virtual_time(compete())
    assert quick.times == [20] * 4
