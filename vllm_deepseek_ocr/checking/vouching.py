"""Whether something that looked at pixels agrees that a PDF's glyphs are the letters they claim.

The model vouches for a glyph by reading it that way elsewhere on the page. One that it has not
read must look like its letter in a standard font.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import islice

import numpy as np
from rapidfuzz.distance import Levenshtein

from vllm_deepseek_ocr.checking.alignment import Alignment
from vllm_deepseek_ocr.checking.tokens import folded, letter_by_letter
from vllm_deepseek_ocr.pages.glyphs import Glyphs, known_as
from vllm_deepseek_ocr.pages.words import DOUBTFUL

_MOST_VOTES = 40  # So many places of a glyph are looked at.
# A glyph's distance from its letter: the most, and the most by which another letter may be nearer.
_FARTHEST, _MARGIN = 0.38, 0.1
# It must be this much nearer to its digit than to the one that the model saw.
_CLEARLY = 0.03
_SOUND_FONT = 3  # Words beyond ASCII that the model read as the font has them.
# A PDF often has Arabic, Indic and Southeast Asian letters in the order of their shapes.
REORDERED = re.compile("[\u0591-\u05c7\u0600-\u109f\u1780-\u17ff\ufb50-\ufdff\ufe70-\ufefc]")


class Witnesses:
    def __init__(self, alignment: Alignment, glyphs: Glyphs) -> None:
        self._alignment, self._glyphs, self._page = alignment, glyphs, alignment.page
        # For each character of the page's text, its glyph.
        self._spelling = "\uffff".join(self._page.words.glyphs)
        self._is_vouched = cache(self._judge)

    def vouch_for_word(self, word: int) -> bool:
        page = self._page
        return self.vouch_for([word], range(page.offsets[word], page.offsets[word + 1] - 1))

    def vouch_for(self, words: Iterable[int], places: Iterable[int], rival: str = "") -> bool:
        """For the characters at these places in the page's text, where the model saw `rival`."""
        own = self._page.words
        if not own.glyphs or any(
            own.traits[w] & DOUBTFUL or REORDERED.search(own.texts[w]) for w in words
        ):
            return False
        glyphs = {self._spelling[place] for place in places} - {"\uffff"}
        return all(self._is_vouched(ord(glyph), rival) for glyph in glyphs)

    def _judge(self, glyph: int, rival: str) -> bool:
        agreed, disputed = self._votes(glyph)
        if agreed > max(1, disputed):
            return True
        letters = self._glyphs.letters[glyph]
        if (name := known_as(letters)) is None:
            return agreed > disputed or (disputed <= 1 and self._may_infer(glyph))
        if agreed and not disputed:
            return True
        distances = self._glyphs.distances(glyph)
        # A wrong code page gives letters with other accents, which look much the same.
        margin = _MARGIN if letters.isascii() or not letters.isalpha() else _CLEARLY
        nearest = min(_FARTHEST, min(distances.values()) + margin)
        if other := known_as(rival):
            lead = _CLEARLY if rival.isdigit() or disputed > 1 else -_CLEARLY
            nearest = min(nearest, distances[other] - lead)
        # The model may have seen a letter that no standard font has.
        return distances[name] <= nearest and bool(other or not rival)

    def _votes(self, glyph: int) -> tuple[int, int]:
        """How often the model read a glyph as its letter, and how often as something else."""
        alignment, model, page = self._alignment, self._alignment.model, self._page
        agreed = disputed = 0
        for found in islice(re.finditer(re.escape(chr(glyph)), self._spelling), _MOST_VOTES):
            token = bisect_right(page.starts, place := found.start()) - 1
            if place in self._misread_places:
                disputed += 1
            elif token >= 0 and place < page.ends[token]:
                agreed += alignment.page_taken[token]
            else:  # A mark between two tokens.
                sides = [t for t in alignment.to_model[max(0, token) : token + 2] if t >= 0]
                if len(sides) == 2 and sides[1] - sides[0] == 1:
                    gap = model.text[model.ends[sides[0]] : model.starts[sides[1]]]
                    agreed += folded(page.text[place]) in folded(gap)
        return agreed, disputed

    @cached_property
    def _misread_places(self) -> set[int]:
        model, page, places = self._alignment.model, self._page, set()
        for pair in self._alignment.pairs:
            start, end = page.starts[pair.page.start], page.ends[pair.page[-1]]
            texts = map(letter_by_letter, (model.source(pair.model), page.text[start:end]))
            steps = Levenshtein.editops(*texts)
            places |= {start + step.dest_pos for step in steps if step.tag != "delete"}
        return places

    def _may_infer(self, glyph: int) -> bool:
        """For a letter that no standard font has, such as an ideograph, in a font that is sound.

        The odd Latin letters that a font gives for its ligatures are not taken on trust.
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
        return set(np.flatnonzero((same >= _SOUND_FONT) & (same > 2 * other)).tolist())
