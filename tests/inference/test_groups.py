"""A backlog of pages starts in groups, and no request waits long for one."""

import pytest
from vllm import EngineArgs, SamplingParams
from vllm.v1.request import RequestStatus

from testkit.data import blotches
from testkit.engines import (
    IN_PROCESS,
    assert_same_answers,
    in_fresh_process,
    offline_engine,
    request,
)
from testkit.scheduling import Page, ScriptedEngine, start_scheduler, steady_figures, varied_pages
from vllm_deepseek_ocr.core.names import GROUP_SCHEDULER
from vllm_deepseek_ocr.inference.groups import MOST_STEPS_HELD
from vllm_deepseek_ocr.reading.engines.vllm_engine import with_backlog

pytestmark = pytest.mark.full

PLACES, STEP_TOKENS = 128, 8192  # A 40 GB card's.
ENDLESS = Page(answer=7000)


@pytest.fixture
def start(checkpoints):
    def start(places=PLACES, step_tokens=STEP_TOKENS, **settings):
        return ScriptedEngine(start_scheduler(checkpoints[1], places, step_tokens, **settings))

    return start


def under_load(engine):
    engine.read(varied_pages(4 * PLACES), with_backlog(PLACES))
    return steady_figures(engine, PLACES)


def fill(engine, count):
    for _ in range(count):
        engine.add(ENDLESS)
        assert engine.step().started
    return engine


def steps_waited(engine, number):
    return next(count for count in range(200) if number in engine.step().started)


@pytest.mark.parametrize("width", [0, 4])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_backlog_starts_in_groups_and_keeps_the_batch_nearly_full(start, width, is_async):
    figures = under_load(start(width=width, async_scheduling=is_async))
    assert figures["pages_an_encoder_call"] >= 4
    assert figures["steps_only_decoding"] >= 0.85
    assert figures["mean_batch"] >= 0.95 * PLACES


def test_a_group_of_one_is_vllms_own_admission(start):
    ours = start(width=4, group=1, scheduler_cls=GROUP_SCHEDULER)
    theirs = start(width=4, scheduler_cls="vllm.v1.core.sched.async_scheduler.AsyncScheduler")
    assert under_load(ours) == under_load(theirs)
    assert ours.steps == theirs.steps
    assert steady_figures(ours, PLACES)["pages_an_encoder_call"] < 2


def test_a_full_cache_gives_groups_too_and_no_more_preemptions(start):
    alone, grouped = (under_load(start(width=4, cache=150_000, group=one)) for one in (1, "auto"))
    assert grouped["pages_an_encoder_call"] > 2 * alone["pages_an_encoder_call"]
    assert 0 < grouped["restarts_a_page"] <= alone["restarts_a_page"]
    assert grouped["mean_batch"] >= 0.95 * alone["mean_batch"]


def test_requests_that_all_have_room_start_at_once(start):
    engine = fill(start(), PLACES - 3)
    assert steps_waited(engine, engine.add(ENDLESS)) == 0
    pair = [engine.add(ENDLESS), engine.add(ENDLESS)]
    assert engine.step().started == pair


def test_endless_pages_hold_a_group_back_only_so_long(start):
    engine = fill(start(), PLACES - 1)
    first, _ = engine.add(ENDLESS), engine.add(ENDLESS)
    assert steps_waited(engine, first) == MOST_STEPS_HELD


def test_the_rest_of_vllm_sees_its_own_limit_while_a_group_is_held(start):
    engine = fill(start(16, group=4), 15)
    engine.add(ENDLESS), engine.add(ENDLESS)
    assert not engine.step().started
    assert engine.scheduler.max_num_active_reqs == 16


def test_a_request_without_a_picture_waits_for_no_group(start):
    engine = fill(start(), PLACES - 2)
    text, *_ = map(engine.add, [Page(50, prompt=20, has_picture=False), ENDLESS, ENDLESS])
    assert engine.step().started == [text]


def test_an_urgent_page_waits_for_no_group(start):
    engine = fill(start(scheduling_policy="priority"), PLACES - 2)
    *_, urgent = map(engine.add, [ENDLESS, ENDLESS, Page(50, priority=-1)])
    assert engine.step().started == [urgent]


def test_a_preempted_page_resumes_as_soon_as_it_fits(start):
    engine = fill(start(16, group=8, cache=10_000), 10)
    while not engine.scheduler.waiting:
        engine.step()
    for _ in range(16):
        engine.add(ENDLESS)
    engine.scheduler.finish_requests("0", RequestStatus.FINISHED_ABORTED)
    assert steps_waited(engine, 9) == 0


def test_an_idle_engine_waits_for_no_group_that_its_cache_cannot_hold(start):
    engine = start(group=8, cache=3000)
    numbers = [engine.add(Page(10)) for _ in range(10)]
    assert engine.step().started == numbers[:3]


def test_a_group_ends_with_a_whole_page(start):
    engine = start(16, 3000, group=8)
    for _ in range(20):
        engine.add(ENDLESS)
    assert [len(engine.step().started) for _ in range(5)] == [3] * 5
    assert not any(one.is_prefill_chunk for one in engine.scheduler.running)


def test_pages_longer_than_a_step_are_read(start):
    engine = start(4, 512, group=4)
    engine.read([Page(20)] * 12, at_once=8)
    assert [number for step in engine.steps for number in step.started] == list(range(12))


def test_a_small_batch_waits_for_no_group(start):
    engine = fill(start(16, 2048), 15)
    first, _ = engine.add(ENDLESS), engine.add(ENDLESS)
    assert steps_waited(engine, first) == 0


@pytest.mark.parametrize("size", [0, True, 2.5, "many"])
def test_a_bad_size_is_refused_before_any_weights_are_loaded(checkpoints, size):
    arguments = EngineArgs(str(checkpoints[1]), additional_config={"page_group": size})
    with pytest.raises(ValueError, match="page_group must be"):
        arguments.create_engine_config()


def read_backlog(llm):
    pages = [request(blotches(300, 200, seed), mode="tiny") for seed in range(20)]
    lengths = [8 + 7 * seed % 23 for seed in range(20)]
    sampling = [
        SamplingParams(temperature=0, max_tokens=length, ignore_eos=True, logprobs=0)
        for length in lengths
    ]
    return llm.generate(pages, sampling, use_tqdm=False)


def read_in_groups(model, settings):
    """Return the answers, and the number of pages in each call of the encoder."""
    calls = []

    def count(model):
        embed = model.embed_multimodal

        def embed_multimodal(**inputs):
            calls.append(len(pages := embed(**inputs)))
            return pages

        model.embed_multimodal = embed_multimodal

    settings = settings | {"max_num_seqs": 8, "additional_config": {"page_group": 4}}
    with offline_engine(model, **settings) as llm:
        llm.apply_model(count)
        return read_backlog(llm), calls


@pytest.mark.parametrize(
    "settings",
    [{}, {"async_scheduling": True, "spec_method": "text_layer"}],
    ids=["plain", "async, drafts"],
)
def test_a_real_engine_encodes_groups_and_gives_the_same_tokens(checkpoints, llm1, settings):
    answers, calls = in_fresh_process(read_in_groups, checkpoints[1], settings, env=IN_PROCESS)
    assert sum(calls) == len(answers)
    assert min(calls[:-1]) >= 4
    assert_same_answers(answers, read_backlog(llm1))
