"""All of a PDF page's characters, hidden ones too, with the place of each one's ink."""

import ctypes
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import repeat
from typing import Any

import numpy as np
import pypdfium2 as pdfium
from numpy.typing import NDArray

from vllm_deepseek_ocr.core.geometry import Size
from vllm_deepseek_ocr.core.words import Boxes, Flags, Indices

MOST_CHARACTERS = 200_000
JOINED = "\uffff"  # Stands for a character that is now part of another, or that never prints.
# TeX prints an accent as a character of its own, over its letter.
ACCENTS = "\xb4\u02c6\u02dc\xaf\u02d8\u02d9\xa8\u02da\u02dd\u02c7\xb8\u02db"
_COMBINING = "\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328"
_AS_COMBINING = dict(zip(f"`{ACCENTS}", f"\u0300{_COMBINING}", strict=True))
_ACCENT = re.compile(f"[`{ACCENTS}]")
_HANGING = "\xb8\u02db"  # The cedilla and the ogonek go under their letter.
_LINE = 120  # PDFium lists an accent within so many characters of its letter.
_NEAR = 8  # The spaces that it makes up for an accent are within so many characters of the accent.
# In heights of a letter: the furthest that its accent is, and the widest gap inside a word.
_ACCENT_RISE, _LETTER_GAP = 1.2, 0.3
_THINNEST_HYPHEN = 0.1  # In points. A soft hyphen that is not drawn has a flatter box.
_TWO_HALVES = re.compile("[\ud800-\udbff][\udc00-\udfff]|[^\0-@][\u0300-\u036f\u3099\u309a]")
# A font's map often names a radical for the ideograph that has the same shape.
_RADICALS = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0x2F00, 0x2FD6)}
_RADICALS |= dict(
    zip(
        map(ord, "⺟⺠⻁⻄⻅⻆⻉⻋⻑⻓⻔⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻧⻨⻩⻫⻬⻭⻮⻯⻰⻲⻳"),
        "母民虎西见角贝车長长门青韦页风飞食马骨鬼鱼鸟卤麦黄斉齐歯齿竜龙亀龟",
        strict=True,
    )
)
_USUAL_FORMS = _RADICALS | dict.fromkeys(map(ord, "\u200b\u200c\u200d\u200e\u200f\ufeff"), JOINED)
_USUAL_FORMS |= dict.fromkeys(map(ord, "\uf0b7\uf0a7\uf0d8\uf076"), "•")  # Of Word's symbol fonts.
_UNUSUAL = re.compile("[\u0300-\u036f\u200b-\u200f\u2e80-\ufffc]")


def address(handle: Any) -> int:
    return ctypes.cast(handle, ctypes.c_void_p).value or 0


@cache
def _plain(name: str, arguments: int) -> Any:
    """Return a PDFium function that takes plain addresses, which is several times as fast."""
    function = getattr(pdfium.raw, name)
    is_number = function.restype in (ctypes.c_int, ctypes.c_uint, ctypes.c_double)
    result = function.restype if is_number else ctypes.c_size_t
    return ctypes.PYFUNCTYPE(result, *[ctypes.c_size_t] * arguments)(address(function))


def each(name: str, *arguments: Iterable[int]) -> list[Any]:
    """Call a PDFium function for many characters or objects. It takes handles or indices."""
    return [*map(_plain(name, len(arguments)), *arguments)]


def of_characters(name: str, layer: pdfium.PdfTextPage, indices: Iterable[int]) -> list[Any]:
    return each(name, repeat(address(layer.raw)), indices)


def written_by(
    name: str,
    layer: pdfium.PdfTextPage,
    indices: Sequence[int],
    count: int,
    as_struct: bool = False,
) -> NDArray[np.float64]:
    """Return the `count` numbers that a PDFium function writes for each character.

    The function takes a pointer to a double for each number, or else one to a struct of floats.
    """
    values = np.zeros((len(indices), count), np.float32 if as_struct else np.float64)
    start, size = values.ctypes.data, values.itemsize
    firsts = [start] if as_struct else range(start, start + count * size, size)
    places = [range(first, start + values.nbytes, count * size) for first in firsts]
    each(name, repeat(address(layer.raw)), indices, *places)
    return np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)


@dataclass(frozen=True, eq=False)
class Characters:
    """A page's characters. The text and the arrays are in the order of PDFium's own indices."""

    layer: pdfium.PdfTextPage
    text: str
    boxes: Boxes  # Around each one's ink, in the page's pixels.
    runs: Indices  # The address of the text object that draws it, or 0.
    to_pixels: Boxes  # [3, 2]: the matrix that takes the PDF's (x, y, 1) to the page's pixels.

    @cached_property
    def codes(self) -> Indices:
        return np.frombuffer(self.text.encode("utf-32-le", "surrogatepass"), "u4").astype(np.int64)

    def are(self, test: Callable[[str], object]) -> Flags:
        """Return which characters pass a test, which is called once for each distinct character."""
        distinct, owners = self._distinct
        return np.array([bool(test(chr(code))) for code in distinct.tolist()], bool)[owners]

    @cached_property
    def _distinct(self) -> tuple[Indices, Indices]:
        return np.unique(self.codes, return_inverse=True)


def read_characters(layer: pdfium.PdfTextPage, size: Size) -> Characters:
    """Read the characters of a page that is rendered at `size` pixels."""
    indices = range(min(max(0, layer.count_chars()), MOST_CHARACTERS))
    text = layer.get_text_range(0, len(indices)) if indices else ""
    if len(text) != len(indices):  # PDFium left some out, so the text is out of step.
        codes = of_characters("FPDFText_GetUnicode", layer, indices)
        text = "".join([chr(code if code <= sys.maxunicode else 0) for code in codes])
    if _UNUSUAL.search(text):
        text = _TWO_HALVES.sub(_as_one, text).translate(_USUAL_FORMS)
    edges = written_by("FPDFText_GetCharBox", layer, indices, 4)[:, [0, 2, 1, 3]]
    text = _with_accents_joined(text, edges)
    # Inside a line, a soft hyphen is either drawn as a hyphen or not there.
    text = re.sub(
        "\xad(?! ?[\r\n])",
        lambda at: "-" if np.ptp(edges[at.start(), 1::2]) > _THINNEST_HYPHEN else JOINED,
        text,
    )

    convert = pdfium.PdfPosConv(layer.page, (0, 0, *size, 0))
    corners = [(0, 0), (size[0], 0), (0, size[1])]
    to_pixels = np.linalg.pinv([(*convert.to_page(*at), 1) for at in corners]) @ corners
    one, other = (edges[:, at : at + 2] @ to_pixels[:2] + to_pixels[2] for at in (0, 2))
    boxes = np.hstack([np.minimum(one, other), np.maximum(one, other)])
    runs = np.array(of_characters("FPDFText_GetTextObject", layer, indices), np.int64)
    return Characters(layer, text, boxes, runs, to_pixels)


def shown_text(characters: Characters, is_hidden: Flags) -> str:
    """Return the text with a space in place of each hidden character."""
    return as_text(np.where(is_hidden, ord(" "), characters.codes))


def printable(text: str) -> str:
    """Return the text without control codes, and with words hyphenated over lines made whole."""
    # PDFium joins such a word, and marks its hyphen with one of these.
    text = re.sub("[\ufffe\x02](?=[A-Z0-9])", "-", text.replace("\r\n", "\n"))
    junk = {c for c in set(text) if not c.isspace() and unicodedata.category(c)[0] == "C"}
    return text.translate(dict.fromkeys(map(ord, junk | {"\ufffd"})))


def font_name(font: Any) -> str:
    name = ctypes.create_string_buffer(256)
    pdfium.raw.FPDFFont_GetBaseFontName(ctypes.cast(font, pdfium.raw.FPDF_FONT), name, len(name))
    return name.value.decode(errors="replace")


def as_text(codes: Indices) -> str:
    return codes.astype("<u4").tobytes().decode("utf-32-le", "replace")


def _as_one(found: re.Match[str]) -> str:
    """Compose a surrogate pair, or a letter and its combining mark, keeping the length of two."""
    text = found[0].encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return unicodedata.normalize("NFC", text)[:2].ljust(2, JOINED)


def _with_accents_joined(text: str, edges: Boxes) -> str:
    """Join each separate accent to its letter, and grow that letter's PDF box in `edges`."""
    letters = list(text)
    for accent in (found.start() for found in _ACCENT.finditer(text)):
        start = max(0, accent - _LINE)
        left, bottom, right, top = edges[start : accent + _LINE].T
        x, y = edges[accent].reshape(2, 2).mean(0)
        rise = (y - (bottom + top) / 2) * (-1 if text[accent] in _HANGING else 1)
        is_under = (left < x) & (x < right) & (rise > 0) & (rise < _ACCENT_RISE * (top - bottom))
        under = (start + np.flatnonzero(is_under)).tolist()
        for index in sorted(under, key=lambda index: abs(index - accent)):
            letter = letters[index].replace("\u0131", "i") + _AS_COMBINING[text[accent]]
            if letter[0].isalpha() and len(joined := unicodedata.normalize("NFC", letter)) == 1:
                letters[index], letters[accent] = joined, JOINED
                both = edges[[index, accent]]
                edges[index] = *both.min(0)[:2], *both.max(0)[2:]
                _close_up(letters, accent, edges)
                break
    return "".join(letters)


def _close_up(letters: list[str], accent: int, edges: Boxes) -> None:
    """Take out the spaces that PDFium puts around an accent, if the letters beside it touch."""
    near = range(max(0, accent - _NEAR), min(len(letters), accent + _NEAR))
    printed = [index for index in near if letters[index] not in (" ", JOINED)]
    before, after = ([i for i in printed if (i > accent) == later] for later in (False, True))
    if before and after:
        last, first = edges[before[-1]], edges[after[0]]
        if abs(first[0] - last[2]) < _LETTER_GAP * max(last[3] - last[1], first[3] - first[1]):
            letters[before[-1] + 1 : after[0]] = JOINED * (after[0] - before[-1] - 1)
