"""A PDF page's characters and their boxes, by PDFium's own indices."""

import re
import unicodedata
from collections import deque
from collections.abc import Sequence
from itertools import repeat

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw

from vllm_deepseek_ocr.pages.words import Boxes

MOST_CHARACTERS = 200_000
JOINED = "\uffff"  # Stands for an accent that is now part of its letter.
# TeX prints an accent as a character of its own, over its letter.
ACCENTS = "\xb4\u02c6\u02dc\xaf\u02d8\u02d9\xa8\u02da\u02dd\u02c7\xb8\u02db"
_COMBINING = "\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328"
_AS_COMBINING = dict(zip(f"`{ACCENTS}", f"\u0300{_COMBINING}", strict=True))
_NEAR, _LINE = 8, 120  # In characters.
_ACCENT = re.compile(f"[`{ACCENTS}]")


def characters(layer: pdfium.PdfTextPage) -> str:
    count = min(layer.count_chars(), MOST_CHARACTERS)
    text = layer.get_text_range(0, count)
    if len(text) != count:  # It left some out, so its indices are not the characters'.
        codes = map(raw.FPDFText_GetUnicode, repeat(layer.raw), range(count))
        text = "".join([chr(code if code <= 0x10FFFF else 0) for code in codes])
    return _with_accents_joined(layer, text) if _ACCENT.search(text) else text


def boxes_of(layer: pdfium.PdfTextPage, indices: Sequence[int]) -> Boxes:
    """Left, bottom, right and top, as the PDF has them. Each is as high as its font."""
    boxes = (raw.FS_RECTF * len(indices))()
    deque(map(raw.FPDFText_GetLooseCharBox, repeat(layer.raw), indices, boxes), 0)
    return np.frombuffer(boxes, np.float32).reshape(-1, 4)[:, [0, 3, 2, 1]].astype(np.float64)


def _with_accents_joined(layer: pdfium.PdfTextPage, text: str) -> str:
    """PDFium may list an accent some way from its letter, and put spaces around it."""
    letters = list(text)
    for index in (found.start() for found in _ACCENT.finditer(text)):
        for reach in (_NEAR,) if text[index] == "`" else (_NEAR, _LINE):
            if letters[index] != JOINED:
                near = range(max(0, index - reach), min(len(text), index + reach))
                _join(letters, index, dict(zip(near, boxes_of(layer, near).tolist(), strict=True)))
    return "".join(letters)


def _join(letters: list[str], accent: int, boxes: dict[int, list[float]]) -> None:
    x, y = np.reshape(boxes[accent], (2, 2)).mean(0).tolist()
    for index, (left, bottom, right, top) in boxes.items():
        if left < x < right and bottom < y < top and index != accent and letters[index].isalpha():
            letter = letters[index].replace("\u0131", "i") + _AS_COMBINING[letters[accent]]
            if len(joined := unicodedata.normalize("NFC", letter)) == 1:
                letters[index], letters[accent] = joined, JOINED
                return _close_up(letters, accent, boxes)


def _close_up(letters: list[str], accent: int, boxes: dict[int, list[float]]) -> None:
    """Takes out the spaces around an accent, if the letters on either side touch."""
    printed = [index for index in boxes if letters[index] not in (" ", JOINED)]
    before, after = ([i for i in printed if (i > accent) == later] for later in (False, True))
    if before and after:
        left, bottom, _, top = boxes[after[0]]
        if abs(left - boxes[before[-1]][2]) < 0.12 * (top - bottom):
            letters[before[-1] + 1 : after[0]] = JOINED * (after[0] - before[-1] - 1)
