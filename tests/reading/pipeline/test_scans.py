"""The languages in which Tesseract reads a scan."""

import asyncio
import os
import shutil

import numpy as np
import pytest

from vllm_deepseek_ocr.reading.pdf.reference import ReferenceText
from vllm_deepseek_ocr.reading.pipeline.scans import TesseractReader
from vllm_deepseek_ocr.reading.rendering import tesseract
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage
from vllm_deepseek_ocr.reading.rendering.workers import WorkerPool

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


class Workers:
    """Notes the languages of each job, in place of running Tesseract."""

    def __init__(self):
        self.runs = []

    async def run(self, function, pixels, size, languages):
        self.runs.append(languages)
        return ReferenceText(source="tesseract", languages=languages)


@pytest.fixture
def reading(monkeypatch):
    def reading(installed, named=None):
        monkeypatch.setattr(tesseract, "installed_languages", lambda: installed)
        reader, workers = TesseractReader.found("auto", named), Workers()
        return lambda text="", page=SCAN: asyncio.run(
            reader.read(workers, page, text)
        ), workers.runs

    return reading


def test_a_page_without_a_reading_gets_the_languages_last_chosen(reading):
    read, runs = reading(MANY)
    for text in ("", RUSSIAN, "", "12 345"):
        read(text)
    assert runs == ["eng", "rus", "rus", "rus"]


def test_without_english_it_starts_with_what_is_installed(reading):
    assert reading(["osd", "rus"])[0]().reference.languages == "rus"


def test_a_page_is_read_again_only_in_languages_that_it_lacks(reading):
    read, runs = reading(MANY)
    page = read(RUSSIAN * 3 + ENGLISH)
    assert read(RUSSIAN, page) is page
    read(GERMAN, page)
    assert runs == ["rus+eng", "deu"]


def test_named_languages_stand(reading):
    assert reading(MANY, "eng+deu")[0](RUSSIAN).reference.languages == "eng+deu"


def test_a_script_that_it_lacks_is_left_unread_and_named_once(reading, caplog):
    read, runs = reading(["eng", "osd"])
    assert read(CHINESE) is read(CHINESE) is SCAN
    assert (runs, caplog.text.count("tesseract-ocr-chi-sim")) == ([], 1)
    assert read().reference.languages == "eng"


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
