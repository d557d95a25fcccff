"""Telling whether a text continues after a break, by its words and the shape of its lines."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from vllm_deepseek_ocr.core.text.letters import UNSPACED, UNSPACED_LETTER, ems, is_right_to_left
from vllm_deepseek_ocr.core.text.roles import ends_in_abbreviation, ends_sentence
from vllm_deepseek_ocr.core.text.spans import LINK_START, LONGEST_LINK, without_links
from vllm_deepseek_ocr.documents.assembly.elements import Element

# Lengths of text, in ems.
_LONG = 14  # More than a label or a line of an address.
_FULL_LINE = 28  # About one line of a column.
_PARAGRAPH = 70  # More than a name with its address.
# Lengths along a line, in heights of its print.
INDENTED = 0.5  # A first line that starts further in than this has an indent.
_FLUSH, _FEWEST_FLUSH = 0.3, 3  # Justified lines end this close together. Two may do so by chance.
_RAGGED = 3  # A column's lines may differ by this much, and all be full.
_EM, _SPACE = 1.1, 0.5  # Generous widths of an em and a space, to tell if a word would have fitted.
# Numbers of characters.
_SENTENCE = 60  # A shorter text without a full stop may well be a label.
_TAIL = 80  # Patterns for the end of a text search only this much of it, to be quick.
_SHORTEST_WORD = 3  # Shorter pieces, such as "in" and "to", are too often syllables as well.
# So many numbers in brackets make a list of references: fewer if the text starts with one.
_FEWEST_REFERENCES, _FEWEST_FROM_START = 3, 2
_LONGEST_STEP = 2  # Between their numbers, since the model may have missed one reference.

_NUMBER = re.compile(rf"(?:^|(?<=[\s.]))\[(\d{{1,4}})\] (?=[^\W\d_]|[\"\u201c{LINK_START}])")
ITEM = re.compile(
    r"(?:\(?(?:\d{1,3}|[a-zA-Z]|[ivx]{2,4}|[IVX]{2,4})[.)]|\[\d{1,4}\]|[-*+\u2013])(?: |$)"
    r"|\d{1,2}(?:\.\d{1,2})+\.? (?![a-z])|[\u2022\u00b7\u25a0-\u25ff\u2610-\u2612\u2460-\u2473]"
    r"|[\uff08(]?[\d一二三四五六七八九十]{1,3}[\uff09\u3001]"
)
_FIRST_ITEM = re.compile(r"\W{0,2}[1aAiI]\W|[^\w(\[]")
_MAY_GO_ON = re.compile(
    r"(?:\bet al|\betc|\b[A-Z]|\.[A-Za-z]|\bInc|\bLtd|\bapprox)\.$|[\"\u201d)]$"
)
_CUT_OFF = re.compile(
    r"(?:[,(\[\u3001\uff0c\u060c\u2013\u2014]|\w[-\u2010\xad]|\b(?:an?|the|of|in|on|to|by|for|with|"
    r"from|and|or|as|at|that|is|are|was|were))$"
)
_AUTHOR = re.compile(r"[^\W\d_][\w'\u2019 -]{1,30}, [A-Z]\.")
_WORD = re.compile(r"[^\W\d_]++(?:-[^\W\d_]++)*+")
_BROKEN = re.compile(r"([\w-]*\w) ?([-\u2010\xad])$")
_NO_SPACE = re.compile(f"[{UNSPACED}\uff00-\uffef]")
_COMPOUND = re.compile(
    r"(?:self|well|non|half|cross|all|long|short|high|low|full|large|small|real|open)-"
    r"(?!ish|ing|est|ness|light|ity|iz|is[et]|ov|ed|er|en|ly|ow).{4,}|\w{3,}-(?:based|specific|related)"
)
_SUSPENDED = re.compile(r"(?:and|or|und|oder) \w")  # As in "pre- and post-war".


class _Line(NamedTuple):
    """A printed line, measured in the direction in which it is read."""

    start: float
    end: float
    height: float  # The median of its block's lines.


def _reference_number(text: str) -> int | None:
    return int(found[1]) if (found := _NUMBER.match(text)) else None


def split_references(element: Element) -> Iterator[Element]:
    """Split a list of references into an element for each. Text before the first is one too."""
    text, starts, last = element.text, [], None
    for found in _NUMBER.finditer(text) if element.type == "text" else ():
        before = without_links(text[max(0, found.start() - LONGEST_LINK) : found.start()]).rstrip()
        is_next = last is None or 0 < int(found[1]) - last <= _LONGEST_STEP
        is_after_end = not before or re.search(r"[.\d/)]$|/\S*$", before[-_TAIL:])
        if is_next and is_after_end and not text[found.end()].islower():
            starts.append(found.start())
            last = int(found[1])
    if len(starts) < (_FEWEST_FROM_START if starts[:1] == [0] else _FEWEST_REFERENCES):
        yield element
        return
    for start, end in pairwise(sorted({0, *starts, len(text)})):
        yield replace(element, text=text[start:end].strip())


def is_cut_off(text: str) -> bool:
    """Whether a text ends as no finished one does: in a comma, a hyphen or a word such as "the"."""
    return bool(_CUT_OFF.search(text[-_TAIL:])) or ends_in_abbreviation(text)


def starts_small(text: str) -> bool:
    """Whether a text starts with a word in lower case. "iPhone" and "b)" do not count."""
    word = re.match(r"[(\[*\"\u201c]{0,2}([^\W\d_]+)", text)
    return bool(word and word[1].islower() and not ITEM.match(text))


def goes_on(first: Element, last: Element, after: Element, following: Element | None) -> bool:
    """Whether `after` continues the paragraph from `first` to `last`. `following` comes next."""
    end, start = last.words, after.words
    opening = last.text.rstrip().rpartition("\n")[2].lstrip() if "\n" in last.text else first.words
    is_item = last.type == "list_item" or bool(ITEM.match(opening))
    if ITEM.match(start) or after.type == "list_item":
        # It may only look like an item: "see Table | 12. It shows", or "thirty | (30) days".
        is_no_list = not (is_item or _FIRST_ITEM.match(start) or after.type == "list_item")
        is_inline = re.match(r"(?:\[\d+\]|\(\d\d+\)) [a-z]", start) and opening[:1] != start[0]
        is_open = not ends_sentence(end) and not end.endswith((":", ";"))
        return is_open and bool(is_inline or (is_no_list and _looks_cut(last, after, is_item)))
    number = _reference_number(opening)
    if number and following and _reference_number(following.words) == number + 1:
        return True
    if is_cut_off(end):
        may_be_whole = is_item and end[-1].isalpha() and bool(_lines(last))
        return starts_small(start) or (
            ems(end) > _LONG and (not may_be_whole or _fills_its_line(last, after))
        )
    if _AUTHOR.match(opening) and _AUTHOR.match(start):
        return False
    if starts_small(start) and (not ends_sentence(end) or _MAY_GO_ON.search(end[-_TAIL:])):
        return not (is_item and end.endswith(";")) and not start.startswith("http")
    if ends_sentence(end) or end.endswith((":", "\uff1a")):
        return False
    return _looks_cut(last, after, is_item)


def goes_on_after_a_stop(last: Element, after: Element, is_indented: bool) -> bool:
    """Whether a paragraph continues although the break came just at the end of a sentence.

    `is_indented` says whether this document's paragraphs start with an indent.
    """
    lines, depth = _lines(last), indent(after)
    if len(lines) <= 1 or not _lines(after) or _AUTHOR.match(after.words):
        return False
    if ITEM.match(last.words) or ITEM.match(after.words) or abs(depth or 0) > INDENTED:
        return False
    ends = [line.end for line in lines]
    is_justified = len(ends) >= _FEWEST_FLUSH and max(ends) - min(ends) < _FLUSH * lines[-1].height
    return _fills_its_line(last, after) and (is_justified or (is_indented and depth is not None))


def indent(element: Element) -> float | None:
    """Return the first line's indent in heights of a line, or None if there is no second line."""
    if len(lines := _lines(element)) <= 1:
        return None
    return (lines[0].start - median(line.start for line in lines[1:])) / max(1, lines[0].height)


def _looks_cut(last: Element, after: Element, is_item: bool) -> bool:
    """Whether a text without a full stop continues in one that could also start a sentence."""
    text, rest = last.words, after.words
    if ems(rest) < _PARAGRAPH and not re.search(r"[.!?:\u3002\uff01\uff1f\u061f]", rest):
        return False  # A name or an address, and not the rest of a sentence.
    ends_in_word = bool(re.search(r"(?: |^)[^\W\d_]+$", text[-_TAIL:]))
    is_prose = len(text) > _SENTENCE and not is_item and ends_in_word
    if not _lines(last):
        return is_prose or (ems(text) > _FULL_LINE and bool(UNSPACED_LETTER.match(text[-1])))
    if (indent(after) or 0) > INDENTED:
        return False
    has_sentences = is_prose and bool(re.search(r"\w[.!?] [A-Z]", text))
    return has_sentences or (ems(text) > _LONG and _fills_its_line(last, after))


def _fills_its_line(last: Element, after: Element) -> bool:
    """Whether the last line of `last` had no room for the first word of `after`."""
    lines = _lines(last)
    (start, end, height), edge = lines[-1], max(line.end for line in lines)
    if len(lines) == 1:  # Only the next block shows how wide a column is.
        width = max((line.end - line.start for line in _lines(after)), default=0)
        edge = start + width - _RAGGED * height
    word = after.words[0] if UNSPACED_LETTER.match(after.words) else after.words.partition(" ")[0]
    return edge - end < height * (_EM * ems(word) + _SPACE)


def _lines(element: Element) -> list[_Line]:
    boxes = element.places[-1].lines
    height = median(box.height for box in boxes) if boxes else 0
    if is_right_to_left(element.words):
        return [_Line(-box.right, -box.left, height) for box in boxes]
    return [_Line(box.left, box.right, height) for box in boxes]


class Vocabulary:
    """The document's words, whose spelling decides between "co-operate" and "cooperate"."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._counts: Counter[str] = Counter()
        for text in texts:
            self._counts.update(_WORD.findall(text.casefold()))

    def count(self, word: str) -> int:
        """Count a word in lower case, also where it is a part of a longer compound."""
        return self._counts[word] + self._parts[word]

    def closed_compounds(self) -> set[str]:
        """Return the words that the document also has with a hyphen inside."""
        pairs = (word for word in (*self._counts, *self._parts) if word.count("-") == 1)
        return {closed for pair in pairs if self.count(closed := pair.replace("-", ""))}

    @cached_property
    def _parts(self) -> Counter[str]:
        """The words, and the pairs of words, within the compounds."""
        parts: Counter[str] = Counter()
        for compound, times in self._counts.items():
            words = compound.split("-") if "-" in compound else []
            pairs = map("-".join, pairwise(words)) if compound.count("-") > 1 else ()
            parts.update(dict.fromkeys((*words, *pairs), times))
        return parts

    def prepare_join(self, text: str, following: str) -> str:
        """Return `text` as it must end before `following`: with a space, or without its hyphen."""
        text, following = text.rstrip(), following.lstrip()
        broken, rest = _BROKEN.search(text[-_TAIL:]), _WORD.match(following)
        if broken and " " not in broken[0]:
            if _SUSPENDED.match(following) and self._is_suspended(broken[1], following):
                return f"{text} "
            is_soft = broken[2] == "\xad" or (rest and self._is_one_word(broken[1], rest[0]))
            return text[:-1] if is_soft else text
        is_unspaced = _NO_SPACE.match(text[-1:]) or _NO_SPACE.match(following)
        return text if is_unspaced or re.search(r"\S[\u2013\u2014/]$", text[-2:]) else f"{text} "

    def _is_suspended(self, left: str, following: str) -> bool:
        conjunction, word, *_ = following.split(maxsplit=2)
        is_ending = conjunction in ("or", "and") and "-" not in word  # As in "vend-or".
        return not (is_ending or self._counts[f"{left}{conjunction}".casefold()])

    def _is_one_word(self, left: str, right: str) -> bool:
        if not left[-1].isalpha() or (right[0].isupper() and not left.isupper()):
            return False
        left, right, counts = left.casefold(), right.casefold(), self._counts
        closed, apart = counts[left + right], counts[f"{left}-{right}"]
        if closed or apart:
            return closed >= apart
        if "-" in left + right or _COMPOUND.fullmatch(f"{left}-{right}"):
            return False
        # The hyphen stays if both pieces are words elsewhere too. Each was counted once here.
        return not all(counts[one] > 1 and len(one) >= _SHORTEST_WORD for one in (left, right))
