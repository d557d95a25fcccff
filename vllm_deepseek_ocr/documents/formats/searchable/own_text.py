"""Judging the text that a PDF's page has already. This runs in a worker process."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np

from vllm_deepseek_ocr.core.schema import PageResult, WordBox
from vllm_deepseek_ocr.core.text.letters import is_right_to_left
from vllm_deepseek_ocr.core.text.spans import letters_and_digits
from vllm_deepseek_ocr.core.words import PALE, SLANTED, Flags
from vllm_deepseek_ocr.reading.ink import masks
from vllm_deepseek_ocr.reading.pdf.reference import RawPage
from vllm_deepseek_ocr.reading.rendering.sources import OPEN_SOURCE, Source

# What a wrong encoding makes of words: signs inside, mixed case, heaped accents or no vowel.
_ODD_WORD = re.compile(
    r"[^\W\d_][;%^<>{}|#$=\\!?\x80-\xac\xae\xb0-\xb3\xb5\xb6\xb9-\xbf]+[^\W\d_]"
    r"|[a-z][A-Z]+[a-z][A-Z]|^[^\w\s]{3,}\w|[\xc0-\xff]{3}|[\xc2\xc3][\x80-\xbf]"
    r"|\b(?=[A-Za-z]*[a-z]{2})[^\W\daeiouyAEIOUY_\x80-\U0010ffff]{4,}\b"
)
_MOST_ODD = 0.3  # A sound text has a smaller share of such words, even with its names and codes.
_ENOUGH_TEXT = 0.75  # The share of the reading that a PDF's text must cover. Both have errors.
_SOME_TEXT = 0.3  # Where an earlier OCR's layer has that much, this share is enough for a block.
_ON_TEXT = 0.25  # A word is typeset if the page's own words cover this share of its box.
_SCRIPT_SAMPLE = 200  # Characters that are enough to tell a text's script.


class OwnText(NamedTuple):
    hidden_letters: int = 0  # How many of its letters and digits the page does not show.
    found: Sequence[int] = ()  # The indices of the words that can be searched for already.


def judge_own_text(source: Source, page: PageResult, words: Sequence[WordBox]) -> OwnText:
    """Compare the own text of a PDF's page with the words of its reading."""
    raw = OPEN_SOURCE.render(source, page.number)
    if not (words and raw.searchable_text.strip()):
        return OwnText(raw.reference.hidden_letters)
    text, is_typeset = raw.searchable_text, _are_typeset(words, raw, page.rotation)
    typeset = "".join(word.text for word in compress(words, is_typeset))
    is_found = is_typeset & _is_good_text(text, False, typeset)

    # The other words are in pictures, where an earlier OCR may have put hidden text.
    read = "".join(word.text for word in words)
    has_layer = raw.reference.is_hidden and _is_good_text(text, True, read)
    keys = [letters_and_digits(word.text) for word in words]
    own, taken = letters_and_digits(text), "".join(compress(keys, is_found))
    for _, run in groupby(np.flatnonzero(~is_typeset).tolist(), lambda index: words[index].block):
        block = list(run)
        spare = [keys[i] for i in block if _count(keys[i], own) > _count(keys[i], taken)]
        least = (_SOME_TEXT if has_layer else _ENOUGH_TEXT) * sum(len(keys[i]) for i in block)
        is_found[block] = sum(map(len, spare)) >= least

    # A person's correction is searchable only if it agrees with the PDF's text.
    before = {b.id: b.corrected_from for b in page.blocks if b.corrected_from is not None}
    before = {block: letters_and_digits(text) for block, text in before.items()}
    letters = "".join(keys)
    for index, (word, key) in enumerate(zip(words, keys, strict=True)):
        if word.block in before and key not in before[word.block]:
            is_found[index] &= _count(key, own) >= _count(key, letters)
    return OwnText(raw.reference.hidden_letters, np.flatnonzero(is_found).tolist())


def _are_typeset(words: Sequence[WordBox], raw: RawPage, rotation: int) -> Flags:
    """Return which words lie on the page's visible text. A watermark does not count."""
    own = raw.reference.words.turned(rotation, raw.size)
    size = raw.size[::-1] if rotation % 180 else raw.size
    mask = masks.painted(own.boxes[~own.are(PALE | SLANTED)], size).clip(max=1)
    return masks.share_on(mask, np.array([word.box for word in words], float), size) > _ON_TEXT


def _count(key: str, letters: str) -> int:
    """Count a word in a text, which may have it backwards if it runs from right to left."""
    return sum(map(letters.count, {key, key[::-1]} if is_right_to_left(key) else {key}))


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
