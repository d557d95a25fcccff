"""A text's letters: how many there are, their script, and about how wide they print."""

import re
import unicodedata
from functools import lru_cache

# Rough widths in an ordinary font, in units of its size. Other letters go by their kind.
_WIDTHS = {
    **dict.fromkeys(" il.,;:'!|j\u2018\u2019\u05d5\u05d9\u05df\u0627", 0.26),
    **dict.fromkeys("tfrI()[]-/\u05d2\u05d6\u05e0", 0.33),
    **dict.fromkeys('aceszJ"*?\u201c\u201d', 0.46),
    **dict.fromkeys("mwMW@%&\u2014", 0.82),
}
# Scripts without spaces, in which each character counts as a word: CJK, Thai, Lao, Burmese, Khmer.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
RIGHT_TO_LEFT = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
UNSPACED_LETTER, RIGHT_TO_LEFT_LETTER = (re.compile(f"[{s}]") for s in (UNSPACED, RIGHT_TO_LEFT))


def ems(text: str) -> float:
    """Return the text's width, in units of the font's size."""
    return sum(map(_width, text))


@lru_cache(maxsize=4096)
def _width(letter: str) -> float:
    if letter in _WIDTHS:
        return _WIDTHS[letter]
    if unicodedata.category(letter) in ("Mn", "Cf"):
        return 0
    if unicodedata.east_asian_width(letter) in "WF":
        return 1 if letter.isalnum() else 0.6
    return 0.67 if letter.isupper() else 0.51


def is_right_to_left(text: str) -> bool:
    return 2 * len(RIGHT_TO_LEFT_LETTER.findall(text)) > sum(map(str.isalpha, text))


def count_letters(text: str) -> int:
    """Count the letters and digits."""
    return sum(map(str.isalnum, text))
