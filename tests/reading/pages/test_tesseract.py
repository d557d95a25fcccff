"""Tesseract's process, which reads many pages, and the resolution at which it is shown them."""

import os
import shutil
from contextlib import closing

import cv2
import numpy as np
import psutil
import pytest

from vllm_deepseek_ocr.reading.rendering import tesseract, tesseract_process
from vllm_deepseek_ocr.reading.rendering.tesseract_process import TesseractProcess

pytestmark = pytest.mark.skipif(not shutil.which("tesseract"), reason="no tesseract")


def line(text, width=700):
    picture = np.full((120, width), 255, np.uint8)
    return cv2.putText(picture, text, (20, 70), cv2.FONT_HERSHEY_DUPLEX, 1, 0, 2, cv2.LINE_AA)


RIVER, ROAD = line("The river rose for six days", 900), line("The road was shut")


def text_of(rows):
    return " ".join(filter(None, (row.split("\t")[11].strip() for row in rows)))


@pytest.fixture
def process():
    with closing(TesseractProcess()) as process:
        yield process


@pytest.fixture
def started():
    """Return the Tesseracts that this test has started, and that still run."""
    before = set(psutil.Process().children())
    return lambda: {one for one in psutil.Process().children() if one not in before}


def test_one_process_gives_each_page_its_own_words(process, started):
    assert text_of(process.read(RIVER, "eng")) == "The river rose for six days"
    [first] = started()
    texts = [text_of(process.read(page, "eng")) for page in (ROAD, line(""), ROAD[:2, :2], RIVER)]
    assert texts == ["The road was shut", "", "", "The river rose for six days"]
    assert started() == {first}


def test_a_failure_gives_tesseracts_reason_and_costs_only_its_page(process):
    process.read(ROAD, "eng")
    with pytest.raises(RuntimeError, match="Could not initialize"):
        process.read(ROAD, "klingon")
    assert text_of(process.read(ROAD, "eng")) == "The road was shut"


def test_a_process_that_died_between_pages_is_replaced(process, started):
    process.read(RIVER, "eng")
    [first] = started()
    first.kill()
    os.waitid(os.P_PID, first.pid, os.WEXITED | os.WNOWAIT)
    assert text_of(process.read(ROAD, "eng")) == "The road was shut"


def test_a_process_that_hangs_is_ended(process, started, monkeypatch):
    process.read(ROAD, "eng")
    started().pop().suspend()
    monkeypatch.setattr(tesseract_process, "_SECONDS", 0.05)
    with pytest.raises(RuntimeError, match="took over"):
        process.read(ROAD, "eng")
    assert not started()


def test_only_an_unused_process_is_ended_and_it_leaves_no_file_open(process, started, monkeypatch):
    files = psutil.Process().num_fds()
    process.read(ROAD, "eng")
    monkeypatch.setattr(tesseract_process, "_UNUSED_SECONDS", 600)
    process.close_if_unused()
    assert started()
    monkeypatch.setattr(tesseract_process, "_UNUSED_SECONDS", 0)
    process.close_if_unused()
    assert not started()
    assert psutil.Process().num_fds() <= files


def test_words_lie_on_their_ink_in_the_pages_own_size():
    page = np.pad(line("Harbour", 200), ((400, 0), (600, 0)), constant_values=255)
    left, top, width, height = np.multiply(cv2.boundingRect(255 - page), 3)
    [box] = tesseract.read(page, (2400, 1560), "eng").words.boxes
    assert box[::2] == pytest.approx([left, left + width], abs=9)
    assert box[1::2].mean() == pytest.approx(top + height / 2, abs=9)


@pytest.mark.parametrize(
    ("side", "letter", "languages", "shown"),
    [
        (1600, 8, "eng", 2200),
        (1600, 5, "eng+deu", 2500),
        (1600, 30, "eng", 1900),
        (3300, 15, "eng", 2420),
        (3300, 8, "eng", 3300),
        (3300, 0, "eng", 3300),
        (3300, 15, "chi_sim+eng", 3300),
        (600, 8, "eng", 1200),
    ],
)
def test_latin_print_is_shown_only_as_large_as_its_small_letters_need(
    monkeypatch, side, letter, languages, shown
):
    page, sizes = np.full((side, 400), 255, np.uint8), []
    for left in range(20, 380, 12):
        page[100 : 100 + letter, left : left + 4] = page[
            200 : 200 + 2 * letter, left : left + 4
        ] = 0
    monkeypatch.setattr(tesseract.TESSERACT, "read", lambda grey, _: sizes.append(len(grey)) or [])
    tesseract.read(page, (400, side), languages)
    assert sizes == [shown]


@pytest.mark.parametrize(
    ("left", "top", "text"),
    [
        (308, 104, "start rest\nbelow"),
        (340, 104, "start\nbelow\nrest"),  # The next column.
        (308, 70, "start\nbelow\nrest"),
    ],
)
def test_a_line_that_tesseract_breaks_in_two_is_joined(monkeypatch, left, top, text):
    words = [("start", 100, 100), ("below", 100, 130), ("rest", left, top)]
    rows = [
        f"5\t1\t{block}\t1\t1\t1\t{x}\t{y}\t200\t20\t95\t{word}"
        for block, (word, x, y) in enumerate(words)
    ]
    monkeypatch.setattr(tesseract.TESSERACT, "read", lambda *_: rows)
    reference = tesseract.read(np.full((2500, 1800), 255, np.uint8), (1800, 2500), "eng")
    assert (reference.text, list(reference.words.texts)) == (text, text.split())
