"""Words, numbers and signs that the model read otherwise than the page has them."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from vllm_deepseek_ocr.checking.alignment import Pair, free_runs
from vllm_deepseek_ocr.checking.comparison import Comparison
from vllm_deepseek_ocr.checking.model_text import has_markup
from vllm_deepseek_ocr.checking.repair import Proposal, Splice
from vllm_deepseek_ocr.checking.tokens import folded, letter_by_letter, without_accents
from vllm_deepseek_ocr.pages.words import BROKEN, DOUBTFUL, FORMULA, GLUED, LOWERED, RAISED, STRUCK
from vllm_deepseek_ocr.readers.tables import cell_html, unescaped
from vllm_deepseek_ocr.schema.findings import Finding

_SIGNS = "§¶©®°£€¥%‰†‡±≤≥"
# Those, and a minus that leads a number.
_TELLING_SIGN = re.compile(rf"[{_SIGNS}]|(?<![^\s(\[])[-\u2212\u2013](?= ?\d)")
_LIGATURE = re.compile("(?=(f[filt]|t[it]))")  # A PDF's text may have nothing for one.
_MARKUP = re.compile(r"</?\w+>|[*_`\\\s]")
_NUMBER = re.compile(r"\d{3,}|\d+[.,][\d.,]+")
_SEPARATORS = " .,-"  # The only marks that may be changed, and only inside a word or number.
_LONG_WORD = 4  # A shorter one beside a formula may be a part of it.
_SPACE = 0.15  # The narrowest, in heights of a line.
_ALIKE = 50  # Of 100. Words that are less alike may be two different ones of the page.


def find_misread(comparison: Comparison) -> Iterator[Proposal]:
    pairs = [*comparison.alignment.pairs, *_parts_of_words(comparison)]
    for pair in _whole_words(comparison, pairs):
        if proposal := _judged(comparison, pair):
            yield proposal
    if comparison.is_pdf:
        yield from _lost_signs(comparison, {token for pair in pairs for token in pair.page})


def _whole_words(comparison: Comparison, pairs: list[Pair]) -> list[Pair]:
    """In order, with those that touch made one. Half a correction may be worse than none."""
    model, whole = comparison.model, list[Pair]()
    for pair in sorted(pairs, key=lambda pair: pair.model.start):
        is_next = bool(whole) and (whole[-1].model.stop, whole[-1].page.stop) == (
            pair.model.start,
            pair.page.start,
        )
        if (
            is_next
            and model.ends[pair.model.start - 1] == model.starts[pair.model.start]
            and model.keys[pair.model.start].isascii()
        ):
            last = whole.pop()
            pair = Pair(
                range(last.model.start, pair.model.stop), range(last.page.start, pair.page.stop)
            )
        whole.append(pair)
    return whole


def _parts_of_words(comparison: Comparison) -> Iterator[Pair]:
    """A part dropped from the middle of an identifier, with the parts on either side."""
    page, alignment = comparison.page, comparison.alignment
    paired = {token for pair in alignment.pairs for token in pair.page}
    for run in free_runs(alignment.page_taken):
        ends = {run.start - 1, run.stop}
        if not run.start or run.stop == len(page) or len(run) > 3 or paired & ends:
            continue
        first, last = alignment.to_model[run.start - 1], alignment.to_model[run.stop]
        is_part = {page.owners[token] for token in run} <= {page.owners[token] for token in ends}
        if is_part and last == first + 1 and comparison.model.break_before(last) < 2:
            paired |= ends
            yield Pair(range(first, last + 1), range(run.start - 1, run.stop + 1))


def _judged(comparison: Comparison, pair: Pair) -> Proposal | None:
    model, page, words = comparison.model, comparison.page, comparison.page.words_of(pair.page)
    traits = comparison.words.traits[words.start : words.stop]
    if any(map(model.is_formula, pair.model)) or (traits & (DOUBTFUL | FORMULA | STRUCK)).any():
        return None
    if len(model.source(pair.model)) < _LONG_WORD and comparison.is_by_formula(words):
        return None
    start, end = page.starts[pair.page.start], page.ends[pair.page[-1]]
    # A sign at either end may have been read as a letter or a digit.
    near = model.text[slice(*model.around(pair.model))]
    signs = set(_SIGNS) - set(near) if model.is_plain(pair.model) else set()
    start -= page.text[start - 1 : start] in signs
    end += page.text[end : end + 1] in signs
    written, printed = model.source(pair.model), page.written(words, start, end)
    if len(written) != len(printed) and not model.is_plain(pair.model):
        return None  # The formula may have taken a part of this word.
    if not _differ(comparison, pair, written, printed):
        return None
    finding = Finding("misread", comparison.box_of(words), written, printed)
    if not comparison.is_pdf:
        return Proposal(finding)

    ours = letter_by_letter(written)
    steps = Levenshtein.editops(ours, letter_by_letter(page.text[start:end]))
    for step in (step for step in steps if step.tag != "delete"):
        rival = written[step.src_pos] if step.tag == "replace" else ""
        if not comparison.witnesses.vouch_for(words, [start + step.dest_pos], rival):
            # The model is the likelier to be right, unless it nearly agrees about a number.
            is_number = _NUMBER.fullmatch(written) and _NUMBER.fullmatch(printed)
            return Proposal(finding) if is_number else None
    if (
        len(steps) > 2 and (traits[:-1] & BROKEN).any()
    ):  # The model's word cannot tell of the hyphen.
        halves = page.text[start:end].split(" ")
        if not (len(halves) == 2 and page.is_word(halves[1].lower())):
            return Proposal(finding)
        finding = replace(finding, reference_text=(printed := "-".join(halves)))
    block = model.segment_of(pair.model.start).block
    is_proven = (
        comparison.is_vouched_for(words).mean() > 0 or fuzz.ratio(ours, folded(printed)) > _ALIKE
    )
    if not (
        is_proven
        and comparison.is_in_place(block, words)
        and _loses_nothing(comparison, pair, written, printed)
    ):
        return Proposal(finding)
    printed = cell_html(printed) if model.blocks[block].type == "table" else printed
    span = model.starts[pair.model.start], model.ends[pair.model[-1]]
    return Proposal(finding, (Splice.at(model, block, *span, printed),))


def _differ(comparison: Comparison, pair: Pair, written: str, printed: str) -> bool:
    """Whether it is more than another way to write the same."""
    page, words = comparison.page, comparison.page.words_of(pair.page)
    ours, theirs = (_MARKUP.sub("", folded(text)) for text in (unescaped(written), printed))
    if not comparison.is_pdf:  # Tesseract's own slips are too common in anything but long numbers.
        digits = [re.sub(r"\D", "", text) for text in (ours, theirs)]
        is_number = _NUMBER.fullmatch(ours) and _NUMBER.fullmatch(theirs)
        return bool(is_number) and digits[0] != digits[1] and len(digits[0]) == len(digits[1])
    if len(words) > 1 and comparison.words.are(RAISED | LOWERED)[words.start : words.stop].any():
        # A power or a footnote's mark that runs into a number makes another number of it.
        return ours == theirs and bool(_NUMBER.fullmatch(written) or written.isdecimal())
    if ours == theirs:
        return _lacks_a_space(comparison, pair, words)
    if written in printed.split():  # The other words may be a neighbour's, in another spelling.
        return False
    if " " in printed and sorted(re.sub("[,.]", "", ours)) == sorted(re.sub("[,.]", "", theirs)):
        return False  # Another way to group digits, or the letters of a logo.
    broken = [word for word in words[:-1] if comparison.words.traits[word] & BROKEN]
    if broken and ours.replace("-", "") == theirs.replace("-", ""):
        return len(ours) < len(theirs) and page.shows_hyphen(broken[0])
    # An accent or a ligature may be drawn, and not be in the text.
    lacking = (ours[: one.start()] + ours[one.end(1) :] for one in _LIGATURE.finditer(ours))
    return theirs not in (
        unicodedata.normalize("NFC", without_accents(ours)),
        *lacking,
        re.sub("ff[il]", "", ours),
    )


def _lacks_a_space(comparison: Comparison, pair: Pair, words: range) -> bool:
    """A PDF has spaces of its own making too, so the gap must be there to see."""
    page, boxes = comparison.page, comparison.words.boxes
    if (len(pair.model), len(pair.page), len(words)) != (1, 2, 2) or page.starts_line(pair.page[1]):
        return False
    gap = boxes[words[1], 0] - boxes[words[0], 2]
    are_words = all(page.keys[t].isalpha() and len(page.keys[t]) > 1 for t in pair.page)
    is_spaced = page.joint(*words) == " " and gap > _SPACE * comparison.words.heights[words[0]]
    return are_words and bool(is_spaced)


def _loses_nothing(comparison: Comparison, pair: Pair, written: str, printed: str) -> bool:
    """The model's markup, signs and raised digits stay, and so do letters that may be printed."""
    model, words = comparison.model, comparison.page.words_of(pair.page)
    marks = {c for c in written if not (c.isalpha() or c.isdecimal() or c in _SEPARATORS)}
    if has_markup(written) or not set(folded("".join(marks))) <= set(folded(printed)):
        return False
    if any(unicodedata.category(c) == "No" and c not in printed for c in written):
        return False
    block = model.segment_of(pair.model.start).block
    if any(comparison.has_unread(block, model.keys[token]) for token in pair.model):
        return False
    lengths = [sum(map(str.isalnum, text)) for text in (written, _MARKUP.sub("", printed))]
    is_inside = len(words) == 1 and folded(written[0] + written[-1]) == folded(
        printed[0] + printed[-1]
    )
    if lengths[0] <= lengths[1] or is_inside:  # A word's glyphs leave no room between them.
        return True
    beside = range(max(0, words.start - 1), min(len(comparison.words), words.stop + 1))
    is_glued = comparison.words.traits[beside.start : words.stop] & GLUED
    is_unread = comparison.has_tokens[beside] & ~comparison.is_matched[beside]
    box = comparison.box_of(words)
    is_blank = comparison.coverage.is_blank(
        box._replace(left=box.left - box.height, right=box.right + box.height)
    )
    return model.is_plain(pair.model) and is_blank and not (is_glued.any() and is_unread.any())


def _lost_signs(comparison: Comparison, judged: set[int]) -> Iterator[Proposal]:
    """A sign that the page prints against a number or word, and the model does not."""
    model, page, alignment = comparison.model, comparison.page, comparison.alignment
    for found in _TELLING_SIGN.finditer(page.text):
        sign, place, token = found[0], found.start(), bisect_right(page.starts, found.start())
        word = bisect_right(page.offsets, place) - 1
        is_parted = (
            page.text[place + 1 : place + 2] == " " and comparison.words.traits[word] & GLUED
        )
        leads = page.starts[token : token + 1] == [place + 1 + bool(is_parted)]
        token -= not leads
        is_against = leads or (sign in _SIGNS and token >= 0 and page.ends[token] == place)
        if not is_against or token in judged or (partner := alignment.to_model[token]) < 0:
            continue
        own, words = range(partner, partner + 1), [word, page.owners[token]]
        start, end = model.around(own)
        is_maths = not model.is_plain(own) or (
            sign not in _SIGNS and comparison.is_by_formula(words)
        )
        if is_maths or folded(sign) in folded(model.text[start:end]):
            continue
        if not comparison.witnesses.vouch_for(words, [place]):
            continue
        block, written = model.segment_of(partner).block, model.source(own)
        printed = sign + written if leads else written + sign
        span = (model.starts[partner] if leads else model.ends[partner],) * 2
        gap = model.printed[start : span[0]] if leads else model.printed[span[0] : end]
        # Another sign of the model's there, or a word that the page lacks, may be this one.
        is_free = not gap.strip(" .,;:()[]\n")
        if (beside := partner + (-1 if leads else 1)) in comparison.strays.get(block, ()):
            is_free, span = (
                not gap and len(model.keys[beside]) == 1,
                (model.starts[beside], model.ends[beside]),
            )
        edits = (Splice.at(model, block, *span, sign),)
        finding = Finding("misread", comparison.box_of(words), written, printed)
        yield Proposal(finding, edits if is_free and comparison.is_in_place(block, words) else ())
