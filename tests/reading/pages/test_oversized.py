"""Where huge pages and long strips are cut, and that their parts are checked."""

import cv2
import numpy as np
import pytest
from PIL import Image

from testkit.outputs import block
from testkit.pdfs import page_text, sentences, write_lines, write_pdf
from tests.reading.pages.test_pixels import rendered
from vllm_deepseek_ocr.reading.ink.oversized import find_parts, has_only_rules

NO_WORDS = np.zeros((0, 4))


def paper(width, height):
    return np.full((height, width, 3), 255, np.uint8)


def write(page, text, left, bottom, size=0.5):
    cv2.putText(page, text, (left, bottom), 0, size, (0, 0, 0), round(2 * size), cv2.LINE_AA)


def is_covered(x, y, boxes):
    return any(left <= x < right and top <= y < bottom for left, top, right, bottom in boxes)


def test_a_dark_mark_hides_neither_a_pale_one_nor_a_word_without_a_trace():
    page = paper(600, 600)
    page[50:62, 50:62], page[400:402, 300:308] = 0, 225
    boxes = find_parts(page, 30, 4, np.array([[500, 200, 506, 201.5]]))
    assert is_covered(303, 401, boxes)
    assert is_covered(503, 201, boxes)


def test_large_marks_alone_are_read_whole():
    page = paper(600, 800)
    cv2.circle(page, (40, 300), 8, (0, 0, 0), -1)
    assert find_parts(page, 8, 0, NO_WORDS) is None


@pytest.mark.parametrize("size", [(150, 2400), (2400, 90)])
def test_a_strips_shape_decides(size):
    page = paper(*size)
    for bottom in range(30, size[1], 40):
        write(page, "gauge " * (size[0] // 60), 5, bottom)
    boxes = find_parts(page, 1, 0, NO_WORDS)
    assert max(max(c - a, d - b) for a, b, c, d in boxes) < 1600


def test_columns_are_read_one_after_the_other():
    page = paper(1000, 700)
    page[20:40, 30:900] = (np.arange(870) % 16 < 10)[:, None] * 255
    for left in (30, 400, 770):
        for top in range(70, 680, 13):
            page[top : top + 4, left : left + 180] = 0
    boxes = find_parts(page, 5, 900, NO_WORDS)
    heading, rest = boxes[0], [box for box in boxes if box[3] > 70]
    assert heading[3] < 70
    columns = [right // 370 for _, _, right, _ in rest]
    assert (columns, len(columns) > 3) == (sorted(columns), True)


def test_a_piece_of_a_frame_is_only_rules_and_one_with_a_digit_is_not():
    page = paper(500, 400)
    page[30:32, 30:], page[30:, 30:32] = 0, 0
    assert has_only_rules(page)
    write(page, "1", 200, 200)
    assert not has_only_rules(page)


@pytest.mark.parametrize("is_scan", [False, pytest.param(True, marks=pytest.mark.full)])
def test_prose_invented_for_a_part_is_found(in_virtual_time, memory_engine, tmp_path, is_scan):
    if is_scan:
        picture = paper(5000, 5000)
        cv2.circle(picture, (500, 500), 90, (0, 0, 0), -1)
        write(picture, "Gate 4", 3000, 3000)
        Image.fromarray(picture).save(path := tmp_path / "a.png", compress_level=1)
    else:
        path = tmp_path / "a.pdf"
        write_pdf(path, size=(150, 1200), draw=lambda c: write_lines(c, ["Gate 4"], 20, 300))
    memory_engine.answer = lambda seen: block("text", page_text(5, 3))
    page = in_virtual_time(path, second_reader="none")[0].pages[0]
    invented = [one.box for one in page.findings if one.kind == "invented"]
    assert page.status == "partial"
    assert invented == [one.boxes[0] for one in page.blocks if one.label == "text"]


@pytest.mark.full
@pytest.mark.parametrize("kind", ["pdf", "png"])
def test_small_notes_under_a_large_title_get_a_part(tmp_path, kind):
    def draw(canvas):
        write_lines(canvas, sentences(1, 1), 200, 6500, 150)
        write_lines(canvas, ["Gate 4 is shut."], 3500, 3500, 7)

    path = write_pdf(tmp_path / "a.pdf", size=(7000, 7000), draw=draw)
    if kind == "png":
        picture = paper(7000, 7000)
        write(picture, "The mill and its gates", 200, 600, 10)
        write(picture, "Gate 4 is shut until the spring.", 3500, 3500)
        Image.fromarray(picture).save(path := tmp_path / "a.png", compress_level=1)
    page = rendered(path)
    assert is_covered(0.502 * page.size[0], 0.4997 * page.size[1], [box for box, _ in page.parts])
