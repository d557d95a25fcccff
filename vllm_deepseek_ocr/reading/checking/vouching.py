"""Decides whether a PDF's glyphs are the letters that their font claims.

The model vouches for a glyph by reading it that way elsewhere on the page. A glyph that it has
not read must look like its letter in a standard font.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import islice

import numpy as np
from rapidfuzz.distance import Levenshtein

from vllm_deepseek_ocr.core.words import DOUBTFUL
from vllm_deepseek_ocr.reading.checking.alignment import Alignment
from vllm_deepseek_ocr.reading.checking.tokens import folded, folded_in_place, without_accents
from vllm_deepseek_ocr.reading.pdf.glyphs import Glyphs, known_as

_MOST_VOTES = 40  # Only this many places of a glyph are looked at, to bound the time.
# A glyph's picture may be this far from its letter's, and another letter's this much nearer.
_FARTHEST, _LEEWAY = 0.38, 0.1
_CLEARLY = 0.03  # A difference of distances that is more than noise.
# A wrong code page gives these for ő, č, ğ and the like, whose shapes are too similar to tell.
_STAND_INS = set("ãèêðñõùûÃÈÊÐÑÕÙÛ")
# A font is sound if the model agrees with this many of its non-ASCII words, and by these odds.
_SOUND_FONT, _SOUND_ODDS = 3, 2
# A PDF often has Arabic, Indic and Southeast Asian letters in the order of their shapes.
_REORDERED = re.compile("[\u0591-\u05c7\u0600-\u109f\u1780-\u17ff\ufb50-\ufdff\ufe70-\ufefc]")


class Witnesses:
    def __init__(self, alignment: Alignment, glyphs: Glyphs) -> None:
        self._alignment, self._glyphs, self._page = alignment, glyphs, alignment.page
        # For each character of the page's text, its glyph.
        self._spelling = "\uffff".join(self._page.words.glyphs)
        self._is_vouched = cache(self._judge)

    def vouch_for(self, word: int) -> bool:
        """Whether all of a word's glyphs are what they claim to be."""
        glyphs = self._page.words.glyphs
        return self._can_judge([word]) and all(self._is_vouched(g, "") for g in set(glyphs[word]))

    def vouch_against(self, words: Iterable[int], start: int, printed: str, written: str) -> bool:
        """Whether the glyphs are sound where `printed`, at `start`, differs from `written`."""
        return self._can_judge(words) and all(
            self._is_vouched(glyph, rival)
            for place, rival in _differences(written, printed, start)
            for glyph in self._spelling[place : place + 1].strip("\uffff")
        )

    def _can_judge(self, words: Iterable[int]) -> bool:
        own = self._page.words
        is_doubtful = (own.traits[w] & DOUBTFUL or _REORDERED.search(own.texts[w]) for w in words)
        return bool(own.glyphs) and not any(is_doubtful)

    def _judge(self, name: str, rival: str) -> bool:
        """Whether a glyph is its claimed letter. `rival` is what the model saw there, or empty."""
        glyph, (agreed, disputed) = ord(name), self._votes(name)
        letters = self._glyphs.letters[glyph]
        if rival.isalpha() and rival >= "\u0370" and letters.isascii():
            return False  # A Greek or Cyrillic letter may look like a Latin one, or have its code.
        if agreed > max(1, disputed) or (agreed and not disputed):
            return True
        if (own := known_as(letters)) is None:
            return disputed <= 1 and self._may_infer(glyph)
        if letters in _STAND_INS and rival != without_accents(letters):
            return False
        distances = self._glyphs.distances(glyph)
        margin = _CLEARLY if letters.isalpha() and not letters.isascii() else _LEEWAY
        nearest = min(_FARTHEST, min(distances.values()) + margin)
        if other := known_as(rival):
            # Some letters look the same, such as l and I, so a tie is enough. Against a digit, a
            # ligature or repeated misreadings, the claimed letter must be clearly nearer.
            lead = _CLEARLY if rival.isdigit() or len(rival) > 1 or disputed > 1 else -_CLEARLY
            nearest = min(nearest, distances[other] - lead)
        # The model may have seen a letter that no standard font has.
        return distances[own] <= nearest and bool(other or not rival)

    def _votes(self, name: str) -> tuple[int, int]:
        """Count how often the model read a glyph as its letter, and as something else."""
        alignment, model, page = self._alignment, self._alignment.model, self._page
        agreed = disputed = 0
        for found in islice(re.finditer(re.escape(name), self._spelling), _MOST_VOTES):
            token = bisect_right(page.starts, place := found.start()) - 1
            if place in self._misread_places:
                disputed += 1
            elif token >= 0 and place < page.ends[token]:
                # A glyph that stands alone may have been matched with its like beside it.
                word = page.words.texts[page.owners[token]]
                is_telling = len(word) > 1 or not word.isascii()
                agreed += alignment.page_taken[token] and is_telling
            else:  # A mark between two tokens.
                sides = [t for t in alignment.to_model[max(0, token) : token + 2] if t >= 0]
                if sides and sides[1:] == [sides[0] + 1]:
                    gap = model.text[model.ends[sides[0]] : model.starts[sides[1]]]
                    agreed += folded(page.text[place]) in folded(gap)
        return agreed, disputed

    @cached_property
    def _misread_places(self) -> set[int]:
        model, page, places = self._alignment.model, self._page, set[int]()
        for pair in self._alignment.pairs:
            start, end = page.starts[pair.page.start], page.ends[pair.page[-1]]
            differences = _differences(model.source(pair.model), page.text[start:end], start)
            places.update(place for place, _ in differences)
        return places

    def _may_infer(self, glyph: int) -> bool:
        """Whether a letter that no standard font has, such as an ideograph, can be believed.

        Its font must be sound. Odd Latin letters never can, since fonts give them for ligatures.
        """
        letter = self._glyphs.letters[glyph][0]
        is_accented = unicodedata.normalize("NFD", letter) != letter or letter in "łđ\u0131"
        is_usual = letter >= "\u0370" or (letter.islower() and is_accented)
        is_text = unicodedata.category(letter)[0] in "LPN" or "\uff00" < letter < "\uff5f"
        return is_usual and is_text and self._glyphs.fonts[glyph] in self._sound_fonts

    @cached_property
    def _sound_fonts(self) -> set[int]:
        page, alignment = self._page, self._alignment
        is_read = np.frombuffer(alignment.page_taken, bool) & [not k.isascii() for k in page.keys]
        is_misread = np.zeros(len(page), bool)
        for pair in alignment.pairs:
            is_misread[pair.page.start : pair.page.stop] = True
        fonts = page.words.fonts[page.owners]
        same, other = (np.bincount(fonts, is_read & flags) for flags in (~is_misread, is_misread))
        return set(np.flatnonzero((same >= _SOUND_FONT) & (same > _SOUND_ODDS * other)).tolist())


def _differences(written: str, printed: str, start: int) -> Iterator[tuple[int, str]]:
    """Yield each position at which `printed` differs, and the model's letter for it.

    `printed` begins at `start`. Where the model has an extra letter, either glyph beside it may be
    a ligature.
    """
    places = [start + at for at, letter in enumerate(printed) if letter != " "]
    written, places = written.replace(" ", ""), [*places, start + len(printed), start - 1]
    texts = map(folded_in_place, (written, printed.replace(" ", "")))
    for step in Levenshtein.editops(*texts):
        tag, at, place = step.tag, step.src_pos, step.dest_pos
        yield places[place], written[at] if tag == "replace" else ""
        if tag == "delete" and places[place - 1] >= 0:
            yield places[place - 1], known_as(written[at - 1 : at + 1]) or ""
