"""A PDF page's words, with their boxes and fonts. Only worker processes use this.

A call into PDFium for each character would cost more than all the checking, so most words are
measured by their first and last.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import accumulate, pairwise

import numpy as np
import pypdfium2 as pdfium

from vllm_deepseek_ocr.pages.pdf_characters import ACCENTS, JOINED, boxes_of, characters
from vllm_deepseek_ocr.pages.pdf_styles import HIDDEN, Style, Styles
from vllm_deepseek_ocr.pages.words import (
    BROKEN,
    DOUBTFUL,
    FORMULA,
    GLUED,
    LOWERED,
    RAISED,
    UNSPACED,
    Word,
    Words,
)
from vllm_deepseek_ocr.schema.blocks import Size

_HYPHENS = "\ufffe\x02\xad"  # PDFium's marks for the hyphen of a word that is broken over lines.
_WORD = re.compile(rf"([^ \t\r\n\xa0\u2000-\u200a{UNSPACED}{_HYPHENS}]+|[{UNSPACED}])")
_LAST_HYPHEN = re.compile("\u2010(?= ?[\r\n])")  # PDFium does not mark this one.
_ENDINGS = {"": GLUED, **dict.fromkeys(_HYPHENS, BROKEN)}
_SIGN = re.compile("(?!\u2212[0-9])[\u2200-\u22ff\u27c0-\u27ef\u2980-\u2aff\U0001d400-\U0001d7ff]")
_NO_TEXT = re.compile(f"[\ufffd{ACCENTS}]")
_BULLETS = str.maketrans(dict.fromkeys("\uf0b7\uf0a7\uf0d8\uf076", "•"))  # Of Word's symbol fonts.


def read_words(layer: pdfium.PdfTextPage, size: Size, turn: int) -> Words:
    """Invisible words, and those under a picture, are left out.

    `size` is the page's in pixels, and `turn` makes most of its text upright.
    """
    page, rotation = layer.page, layer.page.get_rotation()
    if turn:  # PDFium sorts text from left to right as the page is shown.
        page.set_rotation((rotation + turn) % 360)
        layer = page.get_textpage()
        page.set_rotation(rotation)
    words = _words(layer, Styles(layer, turn))
    # From the PDF's own coordinates, which may be turned and moved, to pixels.
    convert = pdfium.PdfPosConv(page, (0, 0, *size, 0))
    origin, across, down = (
        np.array(convert.to_page(*at)) for at in ((0, 0), (size[0], 0), (0, size[1]))
    )
    to_pixels = np.linalg.pinv(np.stack([across - origin, down - origin])) * size
    corners = (words.boxes.reshape(-1, 2) - origin) @ to_pixels
    boxes = _around(corners[::2], corners[1::2])
    is_kept = ~words.are(HIDDEN) & np.isfinite(boxes).all(1)
    return Words(words.texts, boxes, words.fonts, words.traits).taken(np.flatnonzero(is_kept))


def _words(layer: pdfium.PdfTextPage, styles: Styles) -> Words:
    pieces = _WORD.split((text := _LAST_HYPHEN.sub("\xad", characters(layer))) + " ")
    texts, ends = pieces[1::2], [*accumulate(map(len, pieces))]
    if not texts:
        return Words()
    firsts, lasts = ends[:-1:2], [stop - 1 for stop in ends[1::2]]
    first, last = boxes_of(layer, firsts), boxes_of(layer, lasts)
    boxes = np.hstack([np.minimum(first, last)[:, :2], np.maximum(first, last)[:, 2:]])
    runs = styles.runs_of(firsts)
    looks = {run: styles.of(run, at) for run, at in dict(zip(runs, firsts, strict=True)).items()}
    fonts, traits = np.array([looks[run] for run in runs]).T
    endings = [_ENDINGS.get(space[:1], 0) for space in pieces[2::2]]

    # A word is in one run if the next word begins in that run too, or else if it ends in it.
    changes = [word for word, (one, other) in enumerate(pairwise([*runs, b""])) if one != other]
    ending_in = zip(changes, styles.runs_of([lasts[word] for word in changes]), strict=True)
    special = {word for word, run in ending_in if run != runs[word]}
    special |= {word for word, own in enumerate(texts) if not _is_plain(own)}
    places, parts = [word for word in range(len(texts)) if word not in special], list[Word]()
    whole = Words(texts, boxes, fonts, traits | endings).taken(np.array(places, np.int64))
    for word in special:
        own = list(_parts(layer, styles, text, range(firsts[word], lasts[word] + 1), endings[word]))
        parts += own
        places += [word] * len(own)
    return whole.followed_by(Words.of(parts)).taken(np.argsort(places, kind="stable"))


def _is_plain(text: str) -> bool:
    if text.isascii():
        return text.isprintable()
    is_normal = text.isprintable() and unicodedata.is_normalized("NFC", text)
    return is_normal and not (_NO_TEXT.search(text) or _SIGN.search(text))


def _parts(
    layer: pdfium.PdfTextPage, styles: Styles, text: str, word: range, ending: int
) -> Iterator[Word]:
    """A word in parts of one font and size each, such as a name and its footnote's mark."""
    parts: list[tuple[tuple[Style, float], list[int]]] = []
    indices, last_run = [index for index in word if text[index] != JOINED], None
    joints = []
    for index, run in zip(indices, styles.runs_of(indices), strict=True):
        if run != last_run:
            joints += [parts[-1][1][-1], index] if parts else []
            look, last_run = (styles.of(run, index), styles.size_of(index)), run
            if not parts or parts[-1][0] != look:
                parts.append((look, []))
        parts[-1][1].append(index)
    ends = boxes_of(layer, [own[at] for _, own in parts for at in (0, -1)]).tolist()
    is_jumbled = _are_overprinted(boxes_of(layer, joints).tolist())
    main = max(range(len(parts)), key=lambda part: parts[part][0][1], default=0)
    for part, (((font, traits), size), own) in enumerate(parts):
        left, bottom, right, top = zip(ends[2 * part], ends[2 * part + 1], strict=True)
        letters = "".join([text[index] for index in own])
        if size < 0.9 * parts[main][0][1] and not letters.isupper():  # Those are small capitals.
            traits |= RAISED if bottom[0] + top[0] > sum(ends[2 * main][1::2]) else LOWERED
        if not (letters.isascii() and letters.isprintable()):
            letters = letters.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            letters = unicodedata.normalize("NFC", letters.translate(_BULLETS))
            traits |= DOUBTFUL * bool(not letters.isprintable() or _NO_TEXT.search(letters))
            traits |= FORMULA * bool(_SIGN.search(letters))
        traits |= DOUBTFUL * (is_jumbled and not traits & FORMULA)
        traits |= ending if part + 1 == len(parts) else GLUED
        yield Word(letters, (min(left), min(bottom), max(right), max(top)), font, traits)


def _are_overprinted(boxes: list[list[float]]) -> bool:
    """Of pairs of characters. PDFium shuffles two texts in one place into each other."""
    for one, other in zip(boxes[::2], boxes[1::2], strict=True):
        shared = min(one[2], other[2]) - max(one[0], other[0])
        is_level = abs(one[1] - other[1]) < 0.2 * (one[3] - one[1])
        is_back = other[2] < one[0] - (one[3] - one[1])
        if is_level and (is_back or shared > 0.5 * min(one[2] - one[0], other[2] - other[0]) > 0):
            return True
    return False


def _around(corners: np.ndarray, opposite: np.ndarray) -> np.ndarray:
    return np.hstack([np.minimum(corners, opposite), np.maximum(corners, opposite)])
