"""About how wide a text is in any ordinary font."""

import unicodedata
from functools import lru_cache

_WIDTHS = {
    **dict.fromkeys(" il.,;:'!|j\u2018\u2019\u05d5\u05d9\u05df\u0627", 0.26),
    **dict.fromkeys("tfrI()[]-/\u05d2\u05d6\u05e0", 0.33),
    **dict.fromkeys('aceszJ"*?\u201c\u201d', 0.46),
    **dict.fromkeys("mwMW@%&\u2014", 0.82),
}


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
