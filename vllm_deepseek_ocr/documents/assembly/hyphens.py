"""Giving back the hyphens that a model dropped from compounds at the ends of lines."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vllm_deepseek_ocr.core.text.spans import prose_only
from vllm_deepseek_ocr.core.words import BROKEN, Words
from vllm_deepseek_ocr.documents.assembly.continuations import Vocabulary
from vllm_deepseek_ocr.documents.assembly.elements import Element, PrintedWords

_WORD = re.compile(r"[^\W\d_]+")


def with_hyphens(
    pages: dict[int, list[Element]], vocabulary: Vocabulary, printed: PrintedWords
) -> dict[int, list[Element]]:
    """Write "cold-start" for "coldstart", if that is how the document spells it in mid-line.

    The PDF's text must show that a line ends there, so the author's own spelling never changes.
    """
    if not (suspects := vocabulary.closed_compounds()):
        return pages
    broken: dict[int, list[tuple[str, int]]] = {}
    for number, elements in pages.items():
        if any(word in suspects for one in elements for word in _WORD.findall(one.words.lower())):
            broken[number] = [one for one in _breaks(printed(number)) if one[0] in suspects]
    closed = [word for own in broken.values() for word, _ in own]
    mended = dict(pages)
    for number, own in broken.items():
        for word, cut in set(own):
            compound = f"{word[:cut]}-{word[cut:]}"
            if vocabulary.count(compound) > vocabulary.count(word) - closed.count(word):
                mended[number] = _hyphenated(mended[number], word, cut, own.count((word, cut)))
    return mended


def _breaks(words: Words) -> list[tuple[str, int]]:
    """List the words that are broken over lines, each with the length of its first half."""
    ends = np.flatnonzero(words.are(BROKEN)[:-1]).tolist()
    halves = ((_WORD.findall(words.texts[at]), _WORD.findall(words.texts[at + 1])) for at in ends)
    return [((a[-1] + b[0]).lower(), len(a[-1])) for a, b in halves if a and b]


def _hyphenated(page: Sequence[Element], word: str, cut: int, times: int) -> list[Element]:
    """Put the hyphen in, unless the page has the word more often than it breaks it."""
    places = [
        (index, found.start() + cut)
        for index, element in enumerate(page)
        for found in _WORD.finditer(prose_only(element))
        if found[0].lower() == word
    ]
    elements = list(page)
    for index, at in reversed(places) if len(places) <= times else ():
        text = elements[index].text
        elements[index] = replace(elements[index], text=f"{text[:at]}-{text[at:]}")
    return elements
