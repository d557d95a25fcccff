"""Finds words, numbers and signs that the model read differently from how they are printed."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from rapidfuzz.distance import Levenshtein

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Finding
from vllm_deepseek_ocr.core.text.letters import count_letters
from vllm_deepseek_ocr.core.text.spans import has_markup, without_formatting
from vllm_deepseek_ocr.core.text.tables import cell_html, unescaped
from vllm_deepseek_ocr.core.words import BROKEN, DOUBTFUL, FORMULA, GLUED, LOWERED, RAISED, STRUCK
from vllm_deepseek_ocr.reading.checking.alignment import Pair, free_runs
from vllm_deepseek_ocr.reading.checking.comparison import Comparison
from vllm_deepseek_ocr.reading.checking.repair import Proposal
from vllm_deepseek_ocr.reading.checking.tokens import folded, without_accents

_SIGNS = "§¶©®°£€¥%‰†‡±≤≥"
# The signs whose loss changes the meaning: those above, and a minus before a number.
_TELLING_SIGN = re.compile(rf"[{_SIGNS}]|(?<![^\s(\[])[-\u2212\u2013](?= ?\d)")
_LIGATURE = re.compile("(?=(ff[il]|f[filt]|t[it]))")  # A PDF's text may have nothing for one.
_NUMBER = re.compile(r"\d{3,}|\d+[.,][\d.,]+")  # Long enough for a difference to be no chance.
_SEPARATORS = " .,-"  # The only marks that may be changed, and only inside a word or number.
_LONG_WORD = 4  # In letters. A shorter word may be part of a formula, or of a longer word.
_MOST_PARTS = 3  # The most tokens that count as dropped from the middle of an identifier.
_SPACE = 0.15  # In heights of a line. A narrower gap is only the spacing of letters.


def find_misread(comparison: Comparison) -> Iterator[Proposal]:
    pairs = [*_parts_of_words(comparison), *_negative_powers(comparison)]
    pairs = comparison.alignment.pairs + pairs
    for pair in _joined(comparison, pairs):
        if (difference := _Difference(comparison, pair)).is_misreading():
            yield from difference.proposals()
    if comparison.is_pdf:
        yield from _lost_signs(comparison, {token for pair in pairs for token in pair.page})


def _parts_of_words(comparison: Comparison) -> Iterator[Pair]:
    """Yield identifiers that lost a middle part, as "ISO-8859-b" did from "ISO-8859-15-b"."""
    model, page, alignment = comparison.model, comparison.page, comparison.alignment
    paired = {token for pair in alignment.pairs for token in pair.page}
    for run in free_runs(alignment.page_taken):
        ends = {run.start - 1, run.stop}
        if not run.start or run.stop == len(page) or len(run) > _MOST_PARTS or paired & ends:
            continue
        first, last = alignment.to_model[run.start - 1], alignment.to_model[run.stop]
        is_part = {page.owners[token] for token in run} <= {page.owners[token] for token in ends}
        if is_part and last == first + 1 and model.break_before(last) < model.LINE:
            paired |= ends
            yield Pair(range(first, last + 1), range(run.start - 1, run.stop + 1))


def _negative_powers(comparison: Comparison) -> Iterator[Pair]:
    """Yield the negative powers that the model wrote as a subtraction."""
    model, page, alignment = comparison.model, comparison.page, comparison.alignment
    for word in np.flatnonzero(comparison.words.are(RAISED) & comparison.is_matched).tolist():
        token, partner = page.of(word)[0], int(comparison.partners[word])
        if partner and alignment.to_page[partner - 1] == token - 1:
            gap = model.text[model.ends[partner - 1] : model.starts[partner]]
            if folded(gap) == "-" and model.keys[partner - 1][0].isdigit():
                yield Pair(range(partner - 1, partner + 1), range(token - 1, token + 1))


def _joined(comparison: Comparison, pairs: list[Pair]) -> list[Pair]:
    """Sort pairs and join those that touch, since half a correction may be worse than none."""
    model, whole = comparison.model, list[Pair]()
    for ours, theirs in sorted(pairs, key=lambda pair: pair.model.start):
        touches = model.ends[ours[0] - 1] == model.starts[ours[0]] and model.keys[ours[0]].isascii()
        if touches and whole and [one.stop for one in whole[-1]] == [ours.start, theirs.start]:
            last = whole.pop()
            ours, theirs = range(last.model.start, ours.stop), range(last.page.start, theirs.stop)
        whole.append(Pair(ours, theirs))
    return whole


class _Difference:
    """A word as the model wrote it, and as the page's text has it."""

    def __init__(self, comparison: Comparison, pair: Pair) -> None:
        model, page = comparison.model, comparison.page
        self._comparison, self._tokens = comparison, pair.model
        self._words = page.words_of(pair.page)
        self._block = model.block_of(pair.model[0])
        self._is_plain = model.is_plain(pair.model)
        self._traits = int(np.bitwise_or.reduce(comparison.words.traits[self._words]))
        # Tesseract slips and formulas have other spellings, so there only long numbers count.
        is_formula = self._traits & FORMULA or any(map(model.is_formula, pair.model))
        self._only_numbers_count = is_formula or not comparison.is_pdf
        start, end = page.starts[pair.page.start], page.ends[pair.page[-1]]
        # A sign at either end may have been read as a letter or a digit.
        signs = set(_SIGNS) - set(model.near(pair.model)) if self._is_plain else set()
        self._start = start - (page.text[start - 1 : start] in signs)
        self._source = page.text[self._start : end + (page.text[end : end + 1] in signs)]
        self._written = model.source(pair.model)
        self._printed = page.written(self._words, self._start, self._start + len(self._source))

    def is_misreading(self) -> bool:
        """Whether the difference is real, and not just another way to write the same thing."""
        comparison, words = self._comparison, self._words
        written, printed = self._written, self._printed
        ours, theirs = _spelling(unescaped(written)), _spelling(printed)
        if self._traits & (DOUBTFUL | STRUCK):
            return False
        if self._only_numbers_count:
            one, other = (re.sub(r"\D", "", text) for text in (ours, theirs))
            are_numbers = all(map(_NUMBER.fullmatch, (ours, theirs)))
            return are_numbers and one != other and len(one) == len(other) and len(words) == 1
        is_short = len(written) < _LONG_WORD and comparison.is_by_formula(words)
        if is_short or (len(written) != len(printed) and not self._is_plain):
            return False
        if _has_raised_digits(printed) or (len(words) > 1 and self._traits & (RAISED | LOWERED)):
            # A power or a footnote's mark that runs into a number makes another number of it.
            return ours == theirs and bool(re.fullmatch(r"[\d.,-]+", ours))
        if ours == theirs:
            return self._lacks_a_space()
        # Digits may be grouped in another way, and a word's neighbours be spelled in another.
        is_regrouped = sorted(re.sub("[,.]", "", ours)) == sorted(re.sub("[,.]", "", theirs))
        if " " in printed and (is_regrouped or written in printed.split()):
            return False
        broken = [word for word in words[:-1] if comparison.words.traits[word] & BROKEN]
        if broken and ours.replace("-", "") == theirs.replace("-", ""):
            return len(ours) < len(theirs) and comparison.page.shows_hyphen(broken[0])
        # An accent or a ligature may be drawn, and not be in the text.
        lacking = (ours[: one.start()] + ours[one.end(1) :] for one in _LIGATURE.finditer(ours))
        return theirs not in (unicodedata.normalize("NFC", without_accents(ours)), *lacking)

    def _lacks_a_space(self) -> bool:
        """Whether two words ran together. PDFs have false spaces, so the gap must be visible."""
        comparison, halves = self._comparison, self._printed.split(" ")
        if not (len(self._words) - 1 == self._printed.count(" ") == 1 and self._written.isalpha()):
            return False
        short, long = sorted(halves, key=len)
        is_word = len(long) > _LONG_WORD or comparison.page.keys.count(long.lower()) > 1
        return is_word and len(short) > 1 and comparison.space_after(self._words[0]) > _SPACE

    def proposals(self) -> Iterator[Proposal]:
        """Yield the finding, with an edit if it is proven. Nothing, if the model may be right."""
        comparison, model, words = self._comparison, self._comparison.model, self._words
        written, printed = self._written, self._printed
        finding = Finding("misread", comparison.box_of(words), written, printed)
        is_vouched = comparison.witnesses.vouch_against(words, self._start, self._source, written)
        if self._only_numbers_count or not is_vouched:
            if _NUMBER.fullmatch(written) and _NUMBER.fullmatch(printed):
                yield Proposal(finding)
            return
        if written.isalpha() and folded(written) != folded(joined := printed.replace(" ", "")):
            printed = joined  # The model read other letters, but its spacing stands.
        # A word broken over lines may have a hyphen or not. Only a near miss settles which.
        is_unsettled = self._traits & BROKEN and Levenshtein.distance(self._written, printed) > 1
        if is_unsettled and comparison.page.is_word(self._source.partition(" ")[2].lower()):
            is_unsettled, printed = False, self._source.replace(" ", "-")
            finding = replace(finding, reference_text=printed)
        is_in_place = comparison.is_in_place(self._block, words)
        if is_unsettled or not (is_in_place and self._loses_nothing()):
            yield Proposal(finding)
            return
        printed = cell_html(printed) if model.blocks[self._block].type == "table" else printed
        span = model.starts[self._tokens[0]], model.ends[self._tokens[-1]]
        yield Proposal(finding, (comparison.splice(self._block, *span, printed),))

    def _loses_nothing(self) -> bool:
        """Whether the edit keeps the model's markup, signs, raised digits and printed letters."""
        comparison, written, printed = self._comparison, self._written, self._printed
        marks = "".join(c for c in written if not (c.isalnum() or c in _SEPARATORS))
        is_mark_lost = set(folded(marks)) - set(folded(printed))
        if is_mark_lost or has_markup(written) or _has_raised_digits(written):
            return False
        if any(comparison.has_unread(self._block, comparison.model.keys[t]) for t in self._tokens):
            return False
        is_shorter = count_letters(self._source) < count_letters(written)
        has_same_ends = folded(written[0] + written[-1]) == folded(printed[0] + printed[-1])
        if not is_shorter or (has_same_ends and len(self._words) == 1):  # No room between glyphs.
            return True
        # The letters that would go may be a neighbour's, or in a picture.
        box = comparison.box_of(self._words)
        lines = Box.around([comparison.box_of_block(self._block), box])
        lines = lines._replace(top=box.top - box.height, bottom=box.bottom + box.height)
        is_unread = comparison.are_in([lines]) & comparison.is_unread
        box = box._replace(left=box.left - box.height, right=box.right + box.height)
        unread = folded("".join(comparison.words.texts[word] for word in np.flatnonzero(is_unread)))
        before, is_within, after = folded(written).partition(folded(printed))
        is_nearby = any(part and part in unread for part in (before, after))
        return comparison.coverage.is_blank(box) and not (is_nearby if is_within else unread)


def _spelling(text: str) -> str:
    return "".join(without_formatting(folded(text)).split())


def _has_raised_digits(text: str) -> bool:
    return any(unicodedata.category(letter) == "No" for letter in text)


def _lost_signs(comparison: Comparison, judged: set[int]) -> Iterator[Proposal]:
    """Find signs that are printed against a number or a word, and that the model left out."""
    model, page, alignment = comparison.model, comparison.page, comparison.alignment
    for found in _TELLING_SIGN.finditer(page.text):
        sign, place, token = found[0], found.start(), bisect_right(page.starts, found.start())
        word = bisect_right(page.offsets, place) - 1
        ends_word = found.end() == page.offsets[word + 1] - 1
        is_apart = ends_word and comparison.words.traits[word] & GLUED
        leads = page.starts[token : token + 1] == [found.end() + bool(is_apart)]
        token -= not leads
        is_against = leads or (sign in _SIGNS and token >= 0 and page.ends[token] == place)
        if not is_against or token in judged or (partner := alignment.to_model[token]) < 0:
            continue
        own, words = range(partner, partner + 1), [word, page.owners[token]]
        is_subtraction = sign not in _SIGNS and comparison.is_by_formula(words)
        is_maths = is_subtraction or not model.is_plain(own)
        is_chance = len(page.keys[token]) == 1 and page.keys[token].isalpha()
        if is_maths or is_chance or folded(sign) in folded(model.near(own)):
            continue
        span = (model.starts[partner] if leads else model.ends[partner],) * 2
        start, end = model.around(own)
        gap = model.printed[start : span[0]] if leads else model.printed[span[0] : end]
        rival = gap.strip(" .,;:([\n" if leads else " .,;:()]\n")
        block, written = model.block_of(partner), model.source(own)
        is_free = not rival and comparison.is_in_place(block, words)
        # A letter or digit that the page lacks, right against the word, is the sign misread.
        if (beside := partner + (-1 if leads else 1)) in comparison.strays.get(block, ()):
            is_free &= len(model.keys[beside]) == 1 and span[0] in (start, end)
            span = model.starts[beside], model.ends[beside]
        if comparison.witnesses.vouch_against(words, place, sign, rival[:1]):
            printed = sign + written if leads else written + sign
            finding = Finding("misread", comparison.box_of(words), written, printed)
            yield Proposal(finding, (comparison.splice(block, *span, sign),) if is_free else ())
