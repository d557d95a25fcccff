"""A page's words as invisible text, each stretched over its print."""

import re
from collections.abc import Iterator, Sequence

from pikepdf import Rectangle

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.core.schema import WordBox
from vllm_deepseek_ocr.core.words import RIGHT_TO_LEFT
from vllm_deepseek_ocr.documents.formats.searchable.font import DESCENT, WIDTH, InvisibleFont
from vllm_deepseek_ocr.reading.ink.word_fitting import is_right_to_left

_RIGHT_TO_LEFT = re.compile(f"[{RIGHT_TO_LEFT}]")
_FORWARDS = re.compile(rf"\d+(?:[.,:/]\d+)*|[^\W{RIGHT_TO_LEFT}]+|.")


def text_layer(
    words: Sequence[WordBox], size: Size, area: Rectangle, turn: int, font: InvisibleFont, name: str
) -> bytes:
    """`turn` takes the PDF's `area` to the upright page of `size`. `name` is the font's there."""
    matrix = " ".join(f"{number:.6f}" for number in _matrix(size, area, turn))
    commands = [f"q {matrix} cm BT 3 Tr"]
    for line in _lines(words):
        height = max(1, max(word.box.height for word in line))
        commands.append(f"{name} {height} Tf")
        for word in _as_printed(line):
            left, _, right, bottom = word.box
            stretch = max(1, right - left) / (len(word.text) * height * WIDTH / 1000)
            baseline = size[1] - bottom - height * DESCENT / 1000
            text = font.encoded(word.text + " " * word.space_after)
            commands.append(f"{stretch:.4f} 0 0 1 {left} {baseline:.1f} Tm {text} Tj")
    return "\n".join([*commands, "ET Q\n"]).encode()


def _matrix(size: Size, area: Rectangle, turn: int) -> tuple[float, ...]:
    """From the upright page's pixels, counted from its bottom left."""
    across, up = (area.height, area.width) if turn % 180 else (area.width, area.height)
    across, up = across / size[0], up / size[1]
    return {
        0: (across, 0, 0, up, area.llx, area.lly),
        90: (0, across, -up, 0, area.urx, area.lly),
        180: (-across, 0, 0, -up, area.urx, area.ury),
        270: (0, -across, up, 0, area.llx, area.ury),
    }[turn]


def _lines(words: Sequence[WordBox]) -> Iterator[list[WordBox]]:
    line: list[WordBox] = []
    for word in words:
        if line and (line[-1].block != word.block or not _is_level(line[-1], word)):
            yield line
            line = []
        line.append(word)
    if line:
        yield line


def _is_level(one: WordBox, other: WordBox) -> bool:
    return one.box.top < other.box.centre[1] < one.box.bottom


def _as_printed(line: Sequence[WordBox]) -> list[WordBox]:
    """From left to right, as a PDF has even Arabic. Words with no space between touch."""
    words = [line[0]]
    for word in line[1:]:
        last = words[-1]
        if not last.space_after and last.box.left <= word.box.left:
            words[-1] = last._replace(box=last.box._replace(right=word.box.left))
        words.append(word)
    if is_right_to_left("".join(word.text for word in line)):
        words.sort(key=lambda word: word.box.left)
    return [word._replace(text=_backwards(word.text)) for word in words]


def _backwards(text: str) -> str:
    """Only right-to-left letters. A number among them keeps its direction."""
    return "".join(reversed(_FORWARDS.findall(text))) if _RIGHT_TO_LEFT.search(text) else text
