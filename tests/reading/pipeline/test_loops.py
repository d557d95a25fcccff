import random
import re

import pytest

from testkit.outputs import block, table
from testkit.pdfs import page_text, sentences
from tests.support.real_data import real_data
from vllm_deepseek_ocr.reading.pipeline.loops import LoopDetector

GOOD = block("title", "# Rainfall", (60, 0, 500, 9)) + block(
    "text", page_text(1), (60, 10, 940, 35)
)
SENTENCE = "The gauge on the north ridge was read every morning."


def watched(text, step=4, known_letters=0):
    watch = LoopDetector(known_letters)
    for start in range(0, len(text), step):
        if watch.add(text[start : start + step]):
            break
    return watch


def reworded(seed):
    words, chance = " ".join(sentences(7, 4)).split(), random.Random(seed)
    for _ in range(2):
        words[chance.randrange(len(words))] = "".join(chance.sample("abcdefghij", 5))
    return " ".join(words)


def drifting(i):
    return (60, 410 + 3 * i, 940, 440 + 3 * i)


def stepping(texts, width, step):
    boxes = [(60, top, 60 + width, top + step - 1) for top in range(40, 990, step)]
    return "".join(block("text", texts[i % len(texts)], box) for i, box in enumerate(boxes))


def creeping(texts, right, down, count=90):
    corners = ((20 + right * i, 45 + down * i) for i in range(count))
    boxes = [
        (x, y, x + (right - 1 if not down else 200), y + (down - 1 if down else 60))
        for x, y in corners
    ]
    return "".join(block("text", texts[i % len(texts)], box) for i, box in enumerate(boxes))


def form(texts):
    boxes = [(600, top, 900, top + 13) for top in range(45, 980, 18)]
    return "".join(block("text", texts[i % len(texts)], box) for i, box in enumerate(boxes))


def one_hot(rows):
    return [random.Random(row).sample([0, 0, 0, 1], 4) for row in range(rows)]


# Each would run for 30,000 characters or more, and the number says where it must have stopped.
LOOPS = {
    "one letter": ("e" * 30_000, 2300),
    "one word": ("the " * 8000, 2300),
    "dots": (". " * 15_000, 2300),
    "a sentence": (f"{SENTENCE} " * 600, 2300),
    "a line": (f"{SENTENCE}\n" * 600, 5000),
    "Chinese": ("五行相生，指木火土金水之间存在着有序的关系。\n" * 1500, 4000),  # noqa: RUF001
    "a long period": (f"{page_text(2, 30)}\n\n" * 15, 8000),
    "a block": (block("text", SENTENCE) * 300, 2000),
    "drifting boxes": ("".join(block("text", SENTENCE, drifting(i)) for i in range(300)), 2000),
    "boxes that step down": (stepping(["Quay dues"], 900, 12), 4000),
    "two blocks that step down": (stepping(["Quay dues", "Paid in full"], 900, 12), 4200),
    "boxes that creep aslant": (creeping(["Quay dues"], 7, 10), 2400),
    "boxes that creep sideways": (creeping(["Dues"], 10, 0), 2400),
    "six blocks that creep": (
        creeping(["Oak", "Elm", "Ash", "Yew", "Fir", "Box"], 0, 7, 130),
        2600,
    ),
    "slivers of figures": (creeping([""], 0, 7).replace("text", "image"), 2000),
    "boxes that creep in one tag": (
        f"<|ref|>a<|/ref|><|det|>{[[60, y, 500, y + 3] for y in range(45, 900, 4)]}",
        900,
    ),
    "a word, more or fewer times": (
        stepping(["Dues " * (7 + i // 2) for i in range(18)], 25, 15),
        1800,
    ),
    "a sentence down a column": (form([SENTENCE]), 4200),
    "boxes too small for their text": (stepping([SENTENCE], 30, 9), 2200),
    "boxes without their tags": (re.sub(r"<\|.*?\|>", "", stepping(["Dues"], 900, 12)), 2000),
    "many boxes in one tag": ("<|ref|>a<|/ref|><|det|>[" + "[10, 20, 30, 40], " * 900, 700),
    "drifting figures": ("".join(block("image", "", drifting(i)) for i in range(600)), 1500),
    "DocTags": ("<text><loc_5><loc_9><loc_90><loc_20>Rain</text>\n" * 700, 1500),
    "reworded": ("\n".join(map(reworded, range(120))), 15_000),
    "empty cells": ("<table><tr>" + "<td></td>" * 4000, 2300),
    "empty rows": (table([[""] * 6] * 600), 15_000),
    "counting": (", ".join(map(str, range(1, 7000))), 3000),
    "counting in tens": (" ".join(map(str, range(1000, 70_000, 10))), 3000),
    "counting sections": ("\n".join(f"3.2.{i}" for i in range(4000)), 5000),
    "counting in tenths": (", ".join(f"{i / 10:.1f}" for i in range(6000)), 3500),
    "a numbered sentence": ("\n".join(f"{i}. {SENTENCE}" for i in range(600)), 15_000),
    "counting rows": (table([i, 0] for i in range(1500)), 16_000),
}
HONEST = {
    "an empty form": table([["Date", "Name"] * 8] + [[""] * 16] * 50),
    "an empty form in DocTags": "<otsl>" + ("<ecel>" * 16 + "<nl>") * 50,
    "an empty form in pipes": ("|" + "  |" * 12 + "\n") * 50,
    "dot leaders": "\n".join(f"Section {i} {'. ' * 60}{3 * i}" for i in range(1, 60)),
    "dotted lines to write on": ("." * 150 + "\n") * 40,
    "serial numbers": table([f"SN-{i:06}", SENTENCE, "in stock"] for i in range(4100, 4220)),
    "a page of numbers": " ".join(map(str, range(1, 451))),
    "zeros": table([[f"Row {i}", *["0.00"] * 12] for i in range(60)]),
    "ticks": table(random.Random(i).choices(["Yes", "No", "N/A"], k=8) for i in range(50)),
    "attendance": table(random.Random(i).choices(["Present", "Absent"], k=20) for i in range(40)),
    "labels in a figure": block("image", "", (0, 40, 999, 999))
    + "".join(
        block("text", f"Room {name}", (9, 50 + 30 * i, 90, 70 + 30 * i))
        for i, name in enumerate("ABCDEFGHIJKLMNOPQRST")
    ),
    "rows of four numbers": "\n".join(map(str, one_hot(80))),
    "nested rows": "\n".join(f'"[{r}]" `[{r}]` |[{r}]| y[{r}]' for r in one_hot(30)),
    "one answer down a form": form(["None"]),
    "two answers down a form": form(["Pass", "Fail"]),
    "rows to sign": form(["Guest: ______ Room: ______"]),
    "a matrix in code": f"x = array({one_hot(60)})\ny = {one_hot(60)}",
    "a sheet of small labels": "".join(
        block("text", "Fragile", (x, y, x + 180, y + 40))
        for x in range(20, 900, 240)
        for y in range(40, 940, 45)
    ),
    "a chorus": "\n\n".join(f"{page_text(i, 3)}\n\n{page_text(99, 4)}" for i in range(8)),
    "address labels": "".join(
        block("text", "The Mill\nLower Bridge Road\nUpper Valley", (x, y, x + 280, y + 80))
        for y in range(40, 940, 90)
        for x in (30, 350, 670)
    ),
}


@pytest.mark.parametrize("step", [3, 100_000])
@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_stopped_early_and_what_came_before_is_kept(name, step):
    text, latest = LOOPS[name]
    watch = watched(GOOD + text, step)
    assert watch.loop
    assert step > 3 or len(watch.text) < len(GOOD) + latest
    assert watch.good_part.startswith(GOOD.rstrip())
    assert len(watch.good_part) < len(GOOD) + 3000


@pytest.mark.parametrize("name", HONEST)
def test_honest_repetition_is_no_loop(name):
    watch = watched(GOOD + HONEST[name] + "\n\n" + page_text(3, 4))
    assert watch.loop is None


@pytest.mark.parametrize(
    "loop",
    ["The end of it.\n" * 900, table([i, "", 0] for i in range(41, 900))],
    ids=["exact", "counting"],
)
def test_a_repetitive_table_before_a_loop_is_kept(loop):
    rows = table([i, name.split()[0], *["0.00"] * 8] for i, name in enumerate(sentences(1, 40), 1))
    assert watched(f"{rows}\n\nSigned by the treasurer.\n\n{loop}").good_part.startswith(rows)


def test_a_pdfs_own_text_vouches_for_repetition_but_only_so_far():
    page = f"{SENTENCE}\n" * 150
    letters = sum(map(str.isalnum, page))
    assert watched(page).loop
    assert not watched(page, known_letters=letters).loop
    assert watched(page * 3, known_letters=letters).loop


def test_real_outputs():
    files = [*real_data("outputs").glob("*.txt"), *real_data("drafts").glob("*.txt")]
    stopped = {file.name: watch for file in files if (watch := watched(file.read_text())).loop}
    loop = real_data("outputs/v1_loop_malformed_truncated.txt")
    assert list(stopped) == [loop.name]
    assert len(stopped[loop.name].text) < len(loop.read_text()) * 0.42
    assert "D'ACO MAMORX (Ours)" in stopped[loop.name].good_part


def test_reported_cases():
    assert watched(real_data("faults/drifting_loop.txt").read_text()).loop
    assert not watched(real_data("faults/rows_of_four.txt").read_text()).loop
