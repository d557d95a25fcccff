"""Judging the text that a PDF's page has already. This runs in a worker process."""

import re
import unicodedata
from collections import Counter
from typing import NamedTuple

from vllm_deepseek_ocr.core.text.spans import letters_and_digits
from vllm_deepseek_ocr.reading.rendering.sources import OPEN_SOURCE, Source

# What a wrong encoding makes of words: signs inside, mixed case, heaped accents or no vowel.
_ODD_WORD = re.compile(
    r"[^\W\d_][;%^<>{}|#$=\\!?\x80-\xac\xae\xb0-\xb3\xb5\xb6\xb9-\xbf]+[^\W\d_]"
    r"|[a-z][A-Z]+[a-z][A-Z]|^[^\w\s]{3,}\w|[\xc0-\xff]{3}|[\xc2\xc3][\x80-\xbf]"
    r"|\b(?=[A-Za-z]*[a-z]{2})[^\W\daeiouyAEIOUY_\x80-\U0010ffff]{4,}\b"
)
_MOST_ODD = 0.3  # A sound text has a smaller share of such words, even with its names and codes.
_ENOUGH_TEXT = 0.75  # The share of the reading that a PDF's text must cover. Both have errors.
_SCRIPT_SAMPLE = 200  # Characters that are enough to tell a text's script.


class OwnText(NamedTuple):
    hidden_letters: int = 0  # How many of its letters and digits the page does not show.
    is_good: bool = False  # Whether the page can be searched as it is.


def judge_own_text(source: Source, number: int, read: str) -> OwnText:
    """Compare a page's own text with `read`, the words of its reading."""
    if not source.is_pdf:
        return OwnText(0, _is_good_text("", False, read))
    raw = OPEN_SOURCE.render(source, number)
    is_good = _is_good_text(raw.searchable_text, raw.reference.is_hidden, read)
    return OwnText(raw.reference.hidden_letters, is_good)


def _is_good_text(text: str, is_hidden: bool, read: str) -> bool:
    """Whether a search of the PDF's own text would find most of what was read."""
    ours, theirs = _triples(read), _triples(text)
    # Some PDFs have their right-to-left words backwards.
    shared = max((ours & theirs).total(), (_triples(read[::-1]) & theirs).total())
    if shared >= _ENOUGH_TEXT * ours.total():
        return True
    is_sound = not (is_hidden or _looks_garbled(text)) and _script_of(text) == _script_of(read)
    return is_sound and theirs.total() >= _ENOUGH_TEXT * ours.total()


def _looks_garbled(text: str) -> bool:
    words = text.split()
    return sum(bool(_ODD_WORD.search(word)) for word in words) > _MOST_ODD * len(words)


def _script_of(text: str) -> str:
    letters = filter(str.isalpha, text[:_SCRIPT_SAMPLE])
    names = Counter(unicodedata.name(letter, "?").split()[0] for letter in letters)
    return max(names, key=names.__getitem__, default="")


def _triples(text: str) -> Counter[str]:
    letters = letters_and_digits(text)
    return Counter(letters[index : index + 3] for index in range(max(1, len(letters) - 2)))
