"""The threads that prepare pictures, alone and as the renderer uses them. No engine runs."""

import asyncio
import json
import threading
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image
from vllm import EngineArgs
from vllm.renderers import renderer_from_config

from testkit.data import A4, blotches, pattern, saved
from testkit.engines import request
from tests.core.imaging.test_views import digest
from tests.support.real_data import real_data
from vllm_deepseek_ocr.core.imaging.modes import OCR, OCR2
from vllm_deepseek_ocr.inference.model import processor
from vllm_deepseek_ocr.inference.model.inputs import MOST_PIXELS, PicturePool, count_pixels

PATIENCE = 30


@pytest.fixture
def pool():
    yield (pool := PicturePool())
    pool.close()


class Job:
    """Work that holds its pixels until it is told to end."""

    def __init__(self, pool, pixels):
        self.has_started, self.may_end = threading.Event(), threading.Event()
        self.task = asyncio.create_task(pool.run(lambda: pixels, self._work))

    def _work(self):
        self.has_started.set()
        self.may_end.wait(PATIENCE)

    async def starts(self):
        return await asyncio.to_thread(self.has_started.wait, PATIENCE)

    async def waits(self):
        return not await asyncio.to_thread(self.has_started.wait, 0.3)


def test_pictures_share_the_pool_up_to_its_pixels(pool):
    async def run():
        halves = [Job(pool, MOST_PIXELS // 2) for _ in range(2)]
        assert [await job.starts() for job in halves] == [True, True]
        third = Job(pool, 1)
        assert await third.waits()
        halves[0].may_end.set()
        assert await third.starts()
        for job in (halves[1], third):
            job.may_end.set()
            await job.task

    asyncio.run(run())


def test_a_huge_picture_is_worked_on_alone_and_not_overtaken(pool):
    async def run():
        first = Job(pool, 1)
        assert await first.starts()
        huge = Job(pool, 10 * MOST_PIXELS)
        assert await huge.waits()
        last = Job(pool, 1)
        for ending, following in ((first, huge), (huge, last)):
            assert await last.waits()
            ending.may_end.set()
            assert await following.starts()
        last.may_end.set()
        await last.task

    asyncio.run(run())


def test_cancelled_work_holds_its_pixels_until_it_ends(pool):
    async def run():
        cancelled = Job(pool, MOST_PIXELS)
        assert await cancelled.starts()
        cancelled.task.cancel()
        following = Job(pool, MOST_PIXELS)
        assert await following.waits()
        assert cancelled.task.cancelled()
        cancelled.may_end.set()
        assert await following.starts()
        following.may_end.set()
        await following.task

    asyncio.run(run())


def test_work_that_is_cancelled_in_the_queue_is_never_done(pool):
    async def run():
        jobs = [Job(pool, 1) for _ in range(100)]  # More than there are threads.
        assert await jobs[50].waits()
        jobs[50].task.cancel()
        await asyncio.wait([jobs[50].task])
        for job in jobs:
            job.may_end.set()
        await asyncio.wait([job.task for job in jobs])
        return [index for index, job in enumerate(jobs) if not job.has_started.is_set()]

    assert asyncio.run(run()) == [50]


def test_an_error_reaches_its_caller_and_frees_its_pixels(pool):
    async def run():
        with pytest.raises(ZeroDivisionError):
            await pool.run(lambda: MOST_PIXELS, lambda: 1 / 0)
        return await asyncio.wait_for(pool.run(lambda: MOST_PIXELS, lambda: "done"), PATIENCE)

    assert asyncio.run(run()) == "done"


def test_work_is_shared_evenly_even_one_job_at_a_time(pool):
    async def run():
        return [await pool.run(lambda: 1, threading.get_ident) for _ in range(120)]

    assert set(Counter(asyncio.run(run())).values()) == {10}


def test_pixels_are_counted_in_every_form_of_a_picture():
    picture = Image.new("1", (3000, 2000))
    forms = [picture, saved(picture), np.zeros((2000, 3000, 3)), np.zeros((3, 2000, 3000))]
    assert list(map(count_pixels, forms)) == [6_000_000] * 4
    assert count_pixels(saved(picture, "TIFF", dpi=(200, 100))) == 12_000_000
    assert count_pixels(Image.new("1", (1, 1))) > 1024**2  # Its global view is that large.


@contextmanager
def open_renderer(checkpoint):
    renderer = renderer_from_config(EngineArgs(checkpoint, dtype="float32").create_engine_config())
    try:
        yield renderer
    finally:
        renderer.shutdown()


@pytest.fixture(scope="module")
def renderer(checkpoints):
    with open_renderer(checkpoints[1]) as renderer:
        yield renderer


def views_of(renderer, picture, **options):
    """The hashes of the views that a server would send to its engine."""
    [prompt] = asyncio.run(renderer.render_cmpl_async([request(picture, **options)]))
    [item] = prompt["mm_kwargs"]["image"]
    return [digest(item.get_data()[name].numpy()) for name in ("overviews", "tiles")]


@pytest.fixture
def cuts(monkeypatch):
    """For each time that views are cut, whether a thread of the pool did it."""
    seen, cut_views = [], processor.cut_views

    def noting(*args):
        seen.append(threading.current_thread().name.startswith("pictures"))
        return cut_views(*args)

    monkeypatch.setattr(processor, "cut_views", noting)
    return seen


def test_prepared_views_equal_the_reference(checkpoints, version):
    rows = map(json.loads, real_data("reference-views.jsonl").read_text().splitlines())
    wanted = (OCR, OCR2)[version - 1].name, *A4
    rows = [row for row in rows if (row["model"], row["width"], row["height"]) == wanted]
    assert rows
    with open_renderer(checkpoints[version]) as renderer:
        for row in rows:
            views = views_of(renderer, pattern(*A4), mode=row["mode"], max_tiles=row["max_tiles"])
            assert views == [row["global_sha256"], row["tiles_sha256"]]


def test_a_picture_is_cut_once_and_in_the_pool(renderer, cuts):
    picture = blotches(900, 700, 1)
    assert views_of(renderer, picture) == views_of(renderer, saved(picture))
    assert cuts == [True]


def test_a_picture_that_leaves_the_cache_while_it_waits_is_cut_again(renderer, cuts, monkeypatch):
    file, prepare = saved(blotches(900, 700, 2)), renderer.mm_processor.prepare
    expected = views_of(renderer, file)

    def prepare_and_evict(*args):
        prepared = prepare(*args)
        renderer._mm_processor_only_cache.clear_cache()
        return prepared

    monkeypatch.setattr(renderer.mm_processor, "prepare", prepare_and_evict)
    assert views_of(renderer, file) == expected
    assert cuts == [True, False]


def test_a_bad_picture_fails_only_its_own_request(renderer):
    file = saved(blotches(900, 700, 3))

    async def run():
        asked = [renderer.render_cmpl_async([request(one)]) for one in (file[:-5000], file)]
        return await asyncio.gather(*asked, return_exceptions=True)

    error, [prompt] = asyncio.run(run())
    assert isinstance(error, ValueError)
    assert "cut short" in str(error)
    assert len(prompt["mm_kwargs"]["image"]) == 1
