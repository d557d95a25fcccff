"""Words and numbers that the model read otherwise than the page has them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cache

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from vllm_deepseek_ocr.checking.alignment import Pair, free_runs
from vllm_deepseek_ocr.checking.comparison import Comparison
from vllm_deepseek_ocr.checking.model_text import has_markup
from vllm_deepseek_ocr.checking.repair import Proposal, Splice
from vllm_deepseek_ocr.checking.tokens import folded
from vllm_deepseek_ocr.checking.trust import REORDERED
from vllm_deepseek_ocr.pages.words import BROKEN, FORMULA, LOWERED, RAISED
from vllm_deepseek_ocr.readers.tables import cell_html
from vllm_deepseek_ocr.schema.findings import Finding

_LIGATURE = re.compile("ff[il]?|f[ilt]|tt?i|t[tf]|Th")
_MARKUP = re.compile(r"</?\w+>|[*_`\\\s]")
_NUMBER = re.compile(r"\d{3,}|\d+[.,][\d.,]+")
_STROKED = str.maketrans("łøđŁØĐ", "lodLOD")
_SIGNS = "§¶©®°£€¥%‰†‡"
_NEARLY = 75  # Of 100. No garbled font comes so near to what the model read.


def find_misread(comparison: Comparison) -> Iterator[Proposal]:
    model, page = comparison.model, comparison.page
    pairs = [*comparison.alignment.pairs, *_parts_of_words(comparison), *_signs(comparison)]
    texts = {pair: (model.source(pair.model), _printed(comparison, pair)) for pair in pairs}
    pairs = [pair for pair in pairs if _is_misread(comparison, pair, *texts[pair])]
    faulty = _in_faulty_glyphs(comparison, {pair: texts[pair] for pair in pairs})
    for pair in sorted(pairs, key=lambda pair: pair.model.start):
        (written, printed), words = texts[pair], page.words_of(pair.page)
        finding = Finding("misread", comparison.box_of(words), written, printed)
        is_confirmed = comparison.trust.is_confirmed[words.start : words.stop].all()
        is_sure = is_confirmed or fuzz.ratio(folded(written), folded(printed)) >= _NEARLY
        if not (comparison.is_pdf and is_sure) or has_markup(written) or pair in faulty:
            yield Proposal(finding)
            continue
        block = model.segment_of(pair.model.start).block
        printed = cell_html(printed) if model.blocks[block].type == "table" else printed
        start, end = model.starts[pair.model.start], model.ends[pair.model[-1]]
        yield Proposal(finding, (Splice.at(model, block, start, end, printed),))


def _printed(comparison: Comparison, pair: Pair) -> str:
    """With a sign at either end that the model does not have there."""
    model, page = comparison.model, comparison.page
    start, end = page.starts[pair.page.start], page.ends[pair.page[-1]]
    near = model.text[max(0, model.starts[pair.model.start] - 3) : model.ends[pair.model[-1]] + 3]
    signs = set(_SIGNS) - set(near) if "\\" not in near else set()
    start -= page.text[start - 1 : start] in signs
    end += page.text[end : end + 1] in signs
    return page.written(page.words_of(pair.page), start, end)


def _signs(comparison: Comparison) -> Iterator[Pair]:
    """A sign that was read as a letter or a digit, with the word that it leads."""
    model, page, alignment = comparison.model, comparison.page, comparison.alignment
    for run in alignment.unmatched():
        if len(run) == 1 == len(model.keys[run.start]) and model.break_before(run.stop) == 0:
            partner = alignment.to_page[run.stop]
            is_glued = model.ends[run.start] == model.starts[run.stop]
            is_same = model.keys[run.stop] == page.keys[partner]
            if is_glued and is_same and page.text[page.starts[partner] - 1] in _SIGNS:
                yield Pair(range(run.start, run.stop + 1), range(partner, partner + 1))


def _parts_of_words(comparison: Comparison) -> Iterator[Pair]:
    """A part dropped from the middle of an identifier, with the parts on either side."""
    page, alignment = comparison.page, comparison.alignment
    paired = {token for pair in alignment.pairs for token in pair.page}
    for run in free_runs(alignment.page_taken):
        wider = range(run.start - 1, run.stop + 1)
        if not run.start or run.stop == len(page) or len(run) > 3 or paired & {wider[0], run.stop}:
            continue
        first, last = alignment.to_model[wider[0]], alignment.to_model[wider[-1]]
        is_part = {page.owners[token] for token in run} <= {
            page.owners[t] for t in (wider[0], run.stop)
        }
        if is_part and last == first + 1 and comparison.model.break_before(last) < 2:
            paired |= set(wider)
            yield Pair(range(first, last + 1), wider)


def _is_misread(comparison: Comparison, pair: Pair, written: str, printed: str) -> bool:
    words, chosen = comparison.words, comparison.page.words_of(pair.page)
    own = slice(chosen.start, chosen.stop)
    if any(token in comparison.model.formulas for token in pair.model):
        return False
    if (words.traits[own] & FORMULA).any() or not comparison.trust.is_sure[own].all():
        return False
    if len(chosen) > 1 and (words.traits[own] & (RAISED | LOWERED)).any():
        return False
    ours, theirs = (_MARKUP.sub("", folded(text)) for text in (written, printed))
    if not comparison.is_pdf:  # Tesseract's own slips are too common in anything but long numbers.
        digits = [re.sub(r"\D", "", text) for text in (ours, theirs)]
        is_number = _NUMBER.fullmatch(ours) and _NUMBER.fullmatch(theirs)
        return bool(is_number) and digits[0] != digits[1] and len(digits[0]) == len(digits[1])
    if ours == theirs:
        return _lacks_a_space(comparison, pair, chosen)
    if " " in printed and re.sub("[,.]", "", ours) == theirs:  # Another way to group digits.
        return False
    broken = [word for word in chosen[:-1] if words.traits[word] & BROKEN]
    if broken and ours.replace("-", "") == theirs.replace("-", ""):
        return len(ours) < len(theirs) and comparison.page.shows_hyphen(broken[0])
    # A PDF's text may lack a sign, an accent or a ligature that the page shows.
    lacks_accent = theirs == _without_accents(ours) or ours.lstrip("-") == theirs
    return not (lacks_accent or REORDERED.search(printed) or _lacks_ligature(written, printed))


def _lacks_a_space(comparison: Comparison, pair: Pair, words: range) -> bool:
    """A PDF has spaces of its own making too, so the gap must be there to see."""
    page, boxes = comparison.page, comparison.words.boxes
    if (len(pair.model), len(pair.page), len(words)) != (1, 2, 2) or page.starts_line(pair.page[1]):
        return False
    gap = boxes[words[1], 0] - boxes[words[0], 2]
    are_words = all(page.keys[t].isalpha() and len(page.keys[t]) > 1 for t in pair.page)
    is_spaced = page.joint(*words) == " " and gap > 0.15 * comparison.words.heights[words[0]]
    return are_words and bool(is_spaced)


def _without_accents(text: str) -> str:
    letters = unicodedata.normalize("NFD", text).translate(_STROKED)
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _lacks_ligature(written: str, printed: str) -> bool:
    if not _LIGATURE.search(written) or len(written) > 40:
        return False
    parts = _LIGATURE.split(written)
    pattern = "".join(
        f"{re.escape(part)}(?:{ligature}|{ligature}{ligature}|[^a-z]?| ?f)"
        for part, ligature in zip(parts, _LIGATURE.findall(written), strict=False)
    )
    return bool(re.fullmatch(pattern + re.escape(parts[-1]), printed))


def _in_faulty_glyphs(comparison: Comparison, texts: dict[Pair, tuple[str, str]]) -> set[Pair]:
    """A character that the model always reads as the same other one is wrong in its font."""
    page, fonts = comparison.page, comparison.words.fonts.tolist()
    swaps = {
        pair: [
            (fonts[page.owners[pair.page.start]], written[step.src_pos], printed[step.dest_pos])
            for step in Levenshtein.editops(written, printed)
            if step.tag == "replace"
            and _without_accents(printed[step.dest_pos]).lower() != written[step.src_pos].lower()
        ]
        for pair, (written, printed) in texts.items()
    }
    counts = Counter(swap for own in swaps.values() for swap in own)
    places = Counter(swap for own in swaps.values() for swap in set(own))

    @cache
    def uses(font: int) -> Counter[str]:
        is_read = (comparison.words.fonts == font) & comparison.is_matched
        return Counter("".join(page.words.texts[word] for word in is_read.nonzero()[0]))

    def is_faulty(swap: tuple[int, str, str]) -> bool:
        return places[swap] > 1 and counts[swap] > 0.6 * uses(swap[0])[swap[2]]

    return {pair for pair, own in swaps.items() if any(map(is_faulty, own))}
