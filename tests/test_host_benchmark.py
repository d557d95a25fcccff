"""The benchmark of host threads: how it adds up, and that it runs."""

import sys

import pytest

from benchmarks import threads
from benchmarks.host import breakdown
from tests.test_benchmarks import last_line


def test_only_the_seconds_between_two_snapshots_count():
    before = {10: ("engine", 5, {10: 3, 11: 2})}
    after = {10: ("engine", 12, {10: 4, 11: 4, 12: 3}), 20: ("page_worker", 6, {20: 6})}
    assert list(threads.spent(before, after)) == [
        ("engine", 7, 1, [2, 3]),
        ("page_worker", 6, 6, []),
    ]


@pytest.mark.parametrize("busiest", range(5))
def test_any_thread_may_be_the_busiest_but_the_runner_is_left_out(busiest):
    loop, pool, scheduler, sockets, worker = (3 if i == busiest else 1 for i in range(5))
    spent = [
        ("front_end", 9, loop, [0, pool]),
        ("engine", 59, scheduler + 50, [sockets]),
        ("page_worker", worker, worker, []),
    ]
    assert breakdown(spent, runner_seconds=50, pages=100)["busiest_thread_ms"] == 30


@pytest.mark.full
def test_the_benchmark_reads_pages_in_every_way():
    flags = ["--pages=4", "--lines=20", "--versions=1", "--json"]
    figures = last_line([sys.executable, "-m", "benchmarks.host", *flags])
    ours = {way: run["busiest_thread_ms"] for way, run in figures["ocr1"].items()}
    assert figures["builtin_busiest_thread_ms"] == ours.pop("builtin_chat") > 0
    assert list(ours) == ["convert", "ocr", "chat"]
    assert figures["busiest_thread_ms"] == max(ours.values()) > 0
