"""Tesseract as a second reader of a page without text."""

import re
import shutil
import subprocess
from itertools import groupby
from statistics import fmean

import cv2
import numpy as np

from vllm_deepseek_ocr.imaging.packing import Packed
from vllm_deepseek_ocr.pages.reference import ReferenceText
from vllm_deepseek_ocr.pages.words import DOUBTFUL, GLUED, UNSPACED, Word, Words
from vllm_deepseek_ocr.schema.blocks import Size

_SECONDS = 60
_SIDE, _MOST_ENLARGED = 2500, 2  # It reads an A4 page best at 200 dpi or more.
# Of its confidence, from 0 to 100. In a script that it does not know, lines stay far below this.
_SURE_LINE, _SURE_WORD = 70, 60
_UNSPACED = re.compile(f"[{UNSPACED}]")


def installed_languages() -> list[str] | None:
    """None if Tesseract is not on the PATH."""
    if not (program := shutil.which("tesseract")):
        return None
    done = subprocess.run([program, "--list-langs"], capture_output=True, text=True, check=False)
    return done.stdout.splitlines()[1:]


def read(pixels: Packed, size: Size, languages: str) -> ReferenceText:
    """Runs in a worker process."""
    grey = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    if (scale := min(_SIDE / max(grey.shape), _MOST_ENLARGED)) > 1:
        grey = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    command = ["tesseract", "stdin", "stdout", "-l", languages, "-c", "tessedit_create_tsv=1"]
    picture = cv2.imencode(".pgm", grey)[1].tobytes()
    try:
        done = subprocess.run(command, input=picture, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"Tesseract took over {_SECONDS} s") from None
    if done.returncode:
        raise RuntimeError(f"Tesseract failed: {done.stderr.decode(errors='replace')[-200:]}")
    return _parsed(done.stdout.decode(errors="replace"), size[0] / grey.shape[1])


def _parsed(table: str, scale: float) -> ReferenceText:
    """Its columns: level, page, block, paragraph, line, word, a box, confidence and text."""
    rows = [row.split("\t") for row in table.split("\n")[1:]]
    rows = [row for row in rows if len(row) == 12 and row[11].strip()]
    words, lines = [], []
    for _, group in groupby(rows, lambda row: row[1:4]):
        paragraph = list(group)
        # Its boxes hug the letters. One height for the paragraph is as a PDF has it.
        reach = 0.65 * scale * sorted(int(row[9]) for row in paragraph)[3 * len(paragraph) // 4]
        for _, line in groupby(paragraph, lambda row: row[4]):
            words += (own := _words(list(line), scale, reach))
            lines.append("".join(word.text + " " * (not word.traits & GLUED) for word in own))
    return ReferenceText(
        "\n".join(map(str.strip, lines)), words=Words.of(words), source="tesseract"
    )


def _words(line: list[list[str]], scale: float, reach: float) -> list[Word]:
    is_sure, words = fmean(float(row[10]) for row in line) >= _SURE_LINE, []
    lefts, middles = np.array([(int(row[6]), int(row[7]) + int(row[9]) / 2) for row in line]).T
    slope = np.polyfit(lefts, middles, 1)[0] if len(set(lefts)) > 3 else 0
    start = np.median(middles - slope * lefts)
    for *_, left, _, width, _, confidence, text in line:
        x, y = int(left) * scale, (start + slope * int(left)) * scale
        traits = 0 if is_sure and float(confidence) >= _SURE_WORD else DOUBTFUL
        traits |= GLUED * bool(_UNSPACED.match(text[-1]))
        box = x, y - reach, x + int(width) * scale, y + reach
        words.append(Word(text.strip(), box, traits=traits))
    return words
