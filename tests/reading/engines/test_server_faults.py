"""A server that is busy, flaky or away, in virtual time and with the default timeout."""

import asyncio
from functools import partial

import pytest

from testkit.command import report_in
from testkit.pdfs import write_pdf
from testkit.stand_in import Answer, honest
from tests.reading.engines.test_servers import assert_all_read
from tests.support.virtual_time import now
from vllm_deepseek_ocr import EngineError


@pytest.fixture
def pdf(tmp_path):
    return write_pdf(tmp_path / "a.pdf", [1, 2, 3])


@pytest.fixture
def run(in_virtual_time, memory_server):
    return partial(in_virtual_time, server=memory_server.url)


@pytest.mark.parametrize(
    "fault",
    [
        Answer("Slow down", status=429),
        Answer("Oops", status=500),
        Answer("Half an ans", "drop"),
        Answer("Half an ans", "hang"),
        Answer("Half an ans", "error"),
        Answer("Half an ans", "abort"),
    ],
    ids=lambda fault: f"{fault.status}-{fault.end}",
)
def test_a_passing_fault_loses_nothing_and_is_no_bad_reading(run, memory_server, pdf, out, fault):
    faults = [fault] * 2
    memory_server.answer = lambda seen: faults.pop() if seen.mark == 2 and faults else honest(seen)
    assert_all_read(run(pdf)[0])
    assert (report_in(out)["connection_failures"], report_in(out)["retries"]) == (2, 0)


@pytest.mark.parametrize(("status", "requests"), [(500, 5), (400, 2)])
def test_a_page_that_the_server_cannot_read_is_tried_again_by_the_next_run(
    run, memory_server, pdf, status, requests
):
    memory_server.answer = lambda seen: (
        Answer("No", status=status) if seen.mark == 2 else honest(seen)
    )
    [document] = run(pdf)
    assert [page.status for page in document.pages] == ["ok", "partial", "ok"]
    assert f"{status}, No" in document.pages[1].reason
    assert [seen.mark for seen in memory_server.seen].count(2) == requests
    memory_server.answer, memory_server.seen = honest, []
    assert_all_read(run(pdf)[0])
    assert memory_server.marks == [2]


@pytest.mark.parametrize("status", [400, 401, 500])
def test_a_server_that_reads_nothing_ends_the_run(run, memory_server, pdf, out, status):
    memory_server.answer = lambda seen: Answer("Needs a flag", status=status)
    with pytest.raises(EngineError, match="Needs a flag"):
        run(pdf)
    assert not (out / "a.pdf/document.md").exists()


@pytest.mark.parametrize("status", [500, 502])
def test_a_long_outage_behind_a_gateway_loses_nothing(run, memory_server, pdf, status):
    errors = [Answer("Bad gateway", status=status)] * {500: 6, 502: 5}[status]
    memory_server.answer = lambda seen: errors.pop() if seen.mark != 1 and errors else honest(seen)
    assert_all_read(run(pdf, concurrency=1)[0])


def test_a_page_that_queues_while_others_are_read_has_not_hung(run, memory_server, tmp_path):
    queue = asyncio.Lock()

    async def answer(seen):
        async with queue:
            await asyncio.sleep(200)
        return honest(seen)

    memory_server.answer = answer
    assert_all_read(run(write_pdf(tmp_path / "a.pdf", range(5)))[0], range(5))
    assert memory_server.marks == list(range(5))


def go_away(server, seconds):
    """After the first page. The others break off as it goes."""

    async def answer(seen):
        if seen.mark == 1 or now() > seconds:
            return honest(seen)
        await asyncio.sleep(1)
        return Answer("Half", "drop")

    server.answer, server.is_up = answer, lambda: not 1 <= now() < seconds


def test_a_restart_loses_nothing(run, memory_server, pdf, out):
    go_away(memory_server, 250)
    assert_all_read(run(pdf)[0])
    assert (memory_server.marks, report_in(out)["retries"]) == ([1, 2, 2, 3, 3], 0)


def test_a_server_that_stays_away_ends_the_run_with_its_pages_saved(run, memory_server, pdf):
    go_away(memory_server, 350)
    with pytest.raises(EngineError, match="No answer from the server in 300 s"):
        run(pdf)
    memory_server.answer, memory_server.seen = honest, []
    assert_all_read(run(pdf)[0])
    assert memory_server.marks == [2, 3]


@pytest.mark.parametrize("has_begun", [True, False])
def test_a_stalled_page_is_asked_again_while_others_are_read(
    run, memory_server, tmp_path, has_begun
):
    asked = []

    async def answer(seen):
        asked.extend([now()] * (seen.mark == 0))
        if seen.mark == 0 and len(asked) == 1:
            return Answer("Half" * has_begun, "hang")
        await asyncio.sleep(100)
        return honest(seen)

    memory_server.answer = answer
    assert_all_read(run(write_pdf(tmp_path / "a.pdf", range(9)), concurrency=2)[0], range(9))
    assert asked == [0, pytest.approx(300, abs=1)]
