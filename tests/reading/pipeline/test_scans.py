"""When Tesseract reads a scan, and in which languages."""

import asyncio
import os
import shutil
import time
from collections import Counter
from dataclasses import replace
from unittest.mock import AsyncMock, Mock

import numpy as np
import pytest

from testkit.outputs import block
from tests.support.in_memory import InlineWorkers, MemoryEngine
from tests.support.virtual_time import now, run_in_virtual_time
from vllm_deepseek_ocr.core.words import Word, Words
from vllm_deepseek_ocr.reading.families.deepseek import FAMILY
from vllm_deepseek_ocr.reading.ink.edges import Edges
from vllm_deepseek_ocr.reading.pdf.reference import ReferenceText
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig, ReadingOptions
from vllm_deepseek_ocr.reading.pipeline.scans import TesseractReader
from vllm_deepseek_ocr.reading.pipeline.scheduler import Job, Scheduler
from vllm_deepseek_ocr.reading.rendering import tesseract
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage, render
from vllm_deepseek_ocr.reading.rendering.workers import WorkerError, WorkerPool

ENGLISH = "The river rose for six days and then fell slowly. "
GERMAN = "Der Fluß stieg über die Brücke und fiel dann allmählich. "
RUSSIAN = "Река поднималась шесть дней, и мосты были закрыты. "
CHINESE = "这条河涨了六天然后慢慢退去。"
JAPANESE = "川は六日間増水し、その後ゆっくりと引いた。"
MANY = ["chi_sim", "chi_tra", "deu", "ell", "eng", "fra", "jpn", "kor", "rus", "spa", "ukr"]
SCAN = RenderedPage(np.full((60, 60), 255, np.uint8), (60, 60))


@pytest.mark.parametrize(
    ("text", "installed", "chosen"),
    [
        (ENGLISH, MANY, "eng"),
        (GERMAN, MANY, "deu"),
        ("La rivière a débordé près du château.", MANY, "fra"),
        ("El río creció durante seis días del año.", MANY, "spa"),
        (ENGLISH * 20 + "Müller measured \u03b1.", MANY, "eng"),
        (RUSSIAN, MANY, "rus"),
        ("Річка піднімалася шість днів.", MANY, "ukr"),
        (RUSSIAN * 3 + ENGLISH, MANY, "rus+eng"),
        (CHINESE, MANY, "chi_sim"),
        ("這條河漲了六天然後慢慢退去。", MANY, "chi_tra"),
        (JAPANESE, MANY, "jpn"),
        ("강물이 엿새 동안 불었다 (洪水).", MANY, "kor"),
        (rf"<table><tr><td>{CHINESE}</td><td>\(\alpha\)</td></tr></table>", MANY, "chi_sim"),
        (GERMAN, ["eng", "rus"], "eng"),
        (ENGLISH, ["deu", "rus"], "deu"),
        (ENGLISH * 3 + RUSSIAN, ["eng"], "eng"),
        (RUSSIAN * 3 + ENGLISH, ["eng"], ""),
        (JAPANESE, ["chi_sim", "eng"], ""),
    ],
)
def test_the_choice_of_languages(text, installed, chosen):
    assert tesseract.choose(tesseract.languages_for(text), installed) == chosen


class Workers(InlineWorkers):
    """Notes the languages of each reading and lets time pass, in place of running Tesseract."""

    def __init__(self, count=2, seconds=0, failures=0):
        super().__init__(count=count)
        self.runs, self._seconds, self._failures = [], seconds, failures

    async def run(self, function, *args):
        if function is render:
            return replace(SCAN, is_scan=True, edges=Edges.of(SCAN.pixels * 0))
        if function is not tesseract.read:
            return await super().run(function, *args)
        self.runs.append(languages := args[-1])
        await asyncio.sleep(self._seconds)
        if len(self.runs) <= self._failures:
            raise WorkerError("Tesseract failed.")
        words = Words.of([Word("river", (0, 0, 50, 10))])
        return ReferenceText("river", words=words, source="tesseract", languages=languages)


@pytest.fixture
def found(monkeypatch):
    def found(installed, named=None, at_once=1):
        monkeypatch.setattr(tesseract, "installed_languages", lambda: installed)
        return TesseractReader.found("auto", named, at_once)

    return found


def languages_checked_in(reader, workers, *texts):
    """Take scans one after another, of which the model reads these texts."""

    async def run(text):
        page = await reader.read_ahead(workers, SCAN)
        assert page.reference is SCAN.reference
        return (await reader.read(workers, page, text)).reference.languages

    return [asyncio.run(run(text)) for text in texts]


def test_a_scan_is_read_ahead_in_the_latest_languages_and_again_if_they_were_wrong(found):
    languages_checked_in(found(MANY), workers := Workers(), ENGLISH, RUSSIAN, RUSSIAN, RUSSIAN)
    assert workers.runs == ["eng", "eng", "rus", "rus", "rus"]


def test_a_scan_without_letters_leaves_the_guess_alone(found):
    languages_checked_in(found(MANY), workers := Workers(), RUSSIAN, "12 345", RUSSIAN)
    assert workers.runs == ["eng", "rus", "rus", "eng", "rus"]


@pytest.mark.parametrize("before", [ENGLISH, RUSSIAN * 3 + ENGLISH, JAPANESE])
@pytest.mark.parametrize(("text", "chosen"), [(RUSSIAN, "rus"), ("12 345", "eng"), (CHINESE, "")])
def test_what_a_scan_is_checked_against_does_not_depend_on_the_one_before(
    found, before, text, chosen
):
    assert languages_checked_in(found(["eng", "rus"]), Workers(), before, text)[1] == chosen


def test_without_english_it_starts_with_what_is_installed(found):
    assert languages_checked_in(found(["osd", "rus"]), Workers(), "") == ["rus"]


def test_named_languages_stand(found):
    checked_in = languages_checked_in(found(MANY, "eng+deu"), workers := Workers(), RUSSIAN)
    assert checked_in == workers.runs == ["eng+deu"]


def test_a_script_that_it_lacks_is_soon_left_unread_and_named_once(found, caplog):
    reader, workers = found(["eng", "osd"]), Workers()
    assert languages_checked_in(reader, workers, *[CHINESE] * 3) == [""] * 3
    assert (workers.runs, caplog.text.count("tesseract-ocr-chi-sim")) == (["eng"], 1)
    assert languages_checked_in(reader, workers, ENGLISH) == ["eng"]


@pytest.mark.parametrize(("failures", "checked_in"), [(1, ["eng", "eng"]), (2, ["", "eng"])])
def test_a_failure_is_tried_again_for_the_check_and_costs_only_its_page(
    found, failures, checked_in
):
    workers = Workers(failures=failures)
    assert languages_checked_in(found(MANY), workers, ENGLISH, ENGLISH) == checked_in


def convert(reader, workers, pages, concurrency, seconds, text=ENGLISH):
    """Return when each scan reached an engine that takes so many seconds, all with a draft."""
    engine, times = MemoryEngine(), []

    async def answer(seen):
        assert "river" in seen.extra_args["draft_text"]
        times.append(now())
        await asyncio.sleep(seconds)
        return block("text", text, (0, 0, 999, 999))

    engine.answer, options = answer, ReadingOptions(repair=False)
    config = PipelineConfig(engine, workers, options, FAMILY, FAMILY.task(), reader)
    job = Job(config, Mock(), range(1, pages + 1))
    run_in_virtual_time(Scheduler.start(config, concurrency, 99).read(job, AsyncMock()))
    return times


def test_a_slower_engine_waits_for_tesseract_only_at_the_start(found):
    times = convert(found(MANY, at_once=2), Workers(seconds=3), 8, concurrency=2, seconds=5)
    assert times == [3, 3, 8, 8, 13, 13, 18, 18]


def test_a_slower_tesseract_never_waits_for_the_engine(found):
    times = convert(found(MANY, at_once=2), Workers(seconds=3), 8, concurrency=2, seconds=2)
    assert times == [3, 3, 6, 6, 9, 9, 12, 12]


def test_scans_that_wait_for_tesseract_learn_their_languages_from_the_first(found):
    convert(found(MANY), workers := Workers(seconds=3), 6, concurrency=6, seconds=1, text=GERMAN)
    assert Counter(workers.runs) == {"eng": 2, "deu": 6}


@pytest.mark.full
def test_other_jobs_do_not_queue_behind_slow_ones():
    async def run():
        workers = WorkerPool(60, 1)
        slow = asyncio.create_task(workers.for_slow_jobs().run(time.sleep, 600))
        await asyncio.sleep(0)
        try:
            await workers.run(os.getpid)
            return slow.done()
        finally:
            slow.cancel()
            await asyncio.wait([slow])
            await workers.close()

    assert not asyncio.run(run())


@pytest.mark.skipif(not shutil.which("tesseract"), reason="no tesseract")
def test_a_worker_runs_it_on_one_thread_and_notes_the_languages(monkeypatch):
    async def run():
        workers = WorkerPool(60, 1)
        try:
            page = await TesseractReader.found("auto", None).read(workers, SCAN, ENGLISH)
            return page.reference.languages, await workers.run(os.getenv, "OMP_THREAD_LIMIT")
        finally:
            await workers.close()

    monkeypatch.setenv("OMP_THREAD_LIMIT", "8")
    assert asyncio.run(run()) == ("eng", "1")
