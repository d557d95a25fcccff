"""Whether a text goes on in another after a break, by its words and by the shape of its lines."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from statistics import median

from vllm_deepseek_ocr.core.text.letters import UNSPACED, ems, is_right_to_left
from vllm_deepseek_ocr.documents.assembly.elements import Element
from vllm_deepseek_ocr.documents.assembly.links import without_links

_NUMBER = re.compile(r"(?:^|(?<=[\s.]))\[(\d{1,4})\] (?=[^\W\d_]|[\"\u201c\ufdd0])")
ITEM = re.compile(
    r"(?:\(?(?:\d{1,3}|[a-zA-Z]|[ivx]{2,4}|[IVX]{2,4})[.)]|\[\d{1,4}\]|[-*+\u2013])(?: |$)"
    r"|\d{1,2}(?:\.\d{1,2})+\.? (?![a-z])|[\u2022\u00b7\u25a0-\u25ff\u2610-\u2612\u2460-\u2473]"
    r"|[\uff08(]?[\d一二三四五六七八九十]{1,3}[\uff09\u3001]"
)
_FIRST_ITEM = re.compile(r"\W{0,2}[1aAiI]\W|[^\w(\[]")
_SENTENCE_END = re.compile(
    r"[.!?\u2026\u3002\uff01\uff1f\uff0e\u061f\u06d4\u0964]"
    r"(?:[\"')\]*\u201d\u2019\u00bb\u300d\u300f\uff09 \xb9\xb2\xb3\u2070-\u2079]"
    r"|</[a-z]+>|<sup>[^<]*|\\\( ?\^[^()]*\)|\[[\d, \u2013-]+\])*+$"
)
_ABBREVIATION = re.compile(r"\b(?:e\.g|i\.e|cf|vs|Figs?|Eqs?|Sec|No|pp|Dr|Mr|Mrs|Ms|Prof)\.$")
_MAY_GO_ON = re.compile(
    r"(?:\bet al|\betc|\b[A-Z]|\.[A-Za-z]|\bInc|\bLtd|\bapprox)\.$|[\"\u201d)]$"
)
_CUT_OFF = re.compile(
    r"(?:[,(\[\u3001\uff0c\u060c\u2013\u2014]|\w[-\u2010\xad]|\b(?:an?|the|of|in|on|to|by|for|with|"
    r"from|and|or|as|at|that|is|are|was|were))$"
)
_AUTHOR = re.compile(r"[^\W\d_][\w'\u2019 -]{1,30}, [A-Z]\.")
_UNSPACED = re.compile(f"[{UNSPACED}]")
_LONG = 14  # In ems: more than a label or a line of an address.
_WORD = re.compile(r"[^\W\d_]++(?:-[^\W\d_]++)*+")
_BROKEN = re.compile(r"([\w-]*\w) ?([-\u2010\xad])$")
_NO_SPACE = re.compile(f"[{UNSPACED}\uff00-\uffef]")
_COMPOUND = re.compile(
    r"(?:self|well|non|half|cross|all|long|short|high|low|full|large|small|real|open)-"
    r"(?!ish|ing|est|ness|light|ity|iz|is[et]|ov|ed|er|en|ly|ow).{4,}|\w{3,}-(?:based|specific|related)"
)
_SUSPENDED = re.compile(r"(?:and|or|und|oder) \w")  # As in "pre- and post-war".
_SHORTEST_WORD = 3


def reference_number(text: str) -> int | None:
    return int(found[1]) if (found := _NUMBER.match(text)) else None


def parted(element: Element) -> Iterator[Element]:
    """One element for each reference. The first may be the rest of an earlier one."""
    text, starts, last = element.text, [], None
    for found in _NUMBER.finditer(text) if element.type == "text" else ():
        before = without_links(text[max(0, found.start() - 9000) : found.start()]).rstrip()
        is_next = last is None or 0 < int(found[1]) - last <= 2
        is_after_end = not before or re.search(r"[.\d/)]$|/\S*$", before[-80:])
        if is_next and is_after_end and not text[found.end()].islower():
            starts.append(found.start())
            last = int(found[1])
    if len(starts) < (2 if starts[:1] == [0] else 3):
        yield element
        return
    for start, end in pairwise(sorted({0, *starts, len(text)})):
        yield replace(element, text=text[start:end].strip())


def ends_sentence(text: str) -> bool:
    return bool(_SENTENCE_END.search(text[-80:])) and not _ABBREVIATION.search(text[-10:])


def is_cut_off(text: str) -> bool:
    """No finished text ends like this."""
    return bool(_CUT_OFF.search(text[-10:]) or _ABBREVIATION.search(text[-10:]))


def starts_small(text: str) -> bool:
    """Not as "iPhone" or "b)" do."""
    word = re.match(r"[(\[*\"\u201c]{0,2}([^\W\d_]+)", text)
    return bool(word and word[1].islower() and not ITEM.match(text))


def goes_on(first: Element, last: Element, after: Element, following: Element | None) -> bool:
    """`first` to `last` are a paragraph so far. `following` comes next after `after`."""
    end, start = last.words, after.words
    opening = last.text.rstrip().rpartition("\n")[2].lstrip() if "\n" in last.text else first.words
    is_item = last.type == "list_item" or bool(ITEM.match(opening))
    if ITEM.match(start) or after.type == "list_item":
        # "see Table" and "12. It shows", "as in" and "[7] and", or "thirty" and "(30) days".
        is_no_list = not (is_item or _FIRST_ITEM.match(start) or after.type == "list_item")
        is_inline = re.match(r"(?:\[\d+\]|\(\d\d+\)) [a-z]", start) and opening[:1] != start[0]
        is_open = not ends_sentence(end) and not end.endswith((":", ";"))
        return is_open and bool(is_inline or (is_no_list and _looks_cut(last, after, is_item)))
    number = reference_number(opening)
    if number and following and reference_number(following.words) == number + 1:
        return True
    if is_cut_off(end):
        may_be_whole = is_item and end[-1].isalpha() and bool(_lines(last))
        return starts_small(start) or (
            ems(end) > _LONG and (not may_be_whole or _fills_its_line(last, after))
        )
    if _AUTHOR.match(opening) and _AUTHOR.match(start):
        return False
    if starts_small(start) and (not ends_sentence(end) or _MAY_GO_ON.search(end[-10:])):
        return not (is_item and end.endswith(";")) and not start.startswith("http")
    if ends_sentence(end) or end.endswith((":", "\uff1a")):
        return False
    return _looks_cut(last, after, is_item)


def goes_on_after_a_stop(last: Element, after: Element, is_indented: bool) -> bool:
    """`is_indented` says whether this document's paragraphs start with an indent."""
    lines, next_lines = _lines(last), _lines(after)
    if len(lines) < 2 or not next_lines or ITEM.match(after.words) or _AUTHOR.match(after.words):
        return False
    if ITEM.match(last.words) or abs(indent(after) or 0) > 0.5 or not _fills_its_line(last, after):
        return False
    if is_indented and indent(after) is not None:
        return True
    ends = [end for _, end, _ in lines]
    return len(ends) > 2 and max(ends) - min(ends) < 0.3 * lines[-1][2]  # It is justified.


def indent(element: Element) -> float | None:
    """Of its first line, in heights of a line. None if it has no other to compare with."""
    if len(lines := _lines(element)) < 2:
        return None
    return (lines[0][0] - median(start for start, _, _ in lines[1:])) / max(1, lines[0][2])


def _looks_cut(last: Element, after: Element, is_item: bool) -> bool:
    """For a text without a full stop, before one that may as well start a sentence."""
    text, lines = last.words, _lines(last)
    if ems(after.words) < 5 * _LONG and not re.search(
        r"[.!?:\u3002\uff01\uff1f\u061f]", after.words
    ):
        return False  # A name or an address, and not the rest of a sentence.
    is_prose = len(text) > 60 and not is_item and bool(re.search(r"(?: |^)[^\W\d_]+$", text[-30:]))
    if not lines:
        return is_prose or (ems(text) > 2 * _LONG and bool(_UNSPACED.match(text[-1])))
    if (indent(after) or 0) > 0.5:
        return False
    has_sentences = is_prose and bool(re.search(r"\w[.!?] [A-Z]", text))
    return has_sentences or (ems(text) > _LONG and _fills_its_line(last, after))


def _fills_its_line(last: Element, after: Element) -> bool:
    """The next word had no room in its last line."""
    lines = _lines(last)
    (start, end, height), edge = lines[-1], max(end for _, end, _ in lines)
    if len(lines) == 1:
        edge = (
            start + max((stop - begin for begin, stop, _ in _lines(after)), default=0) - 3 * height
        )
    word = after.words[0] if _UNSPACED.match(after.words) else after.words.partition(" ")[0]
    return edge - end < height * (1.1 * ems(word) + 0.5)


def _lines(element: Element) -> list[tuple[float, float, float]]:
    """Each line's start and end in the direction of its text, and the usual height."""
    boxes = element.places[-1].lines
    height = median(bottom - top for _, top, _, bottom in boxes) if boxes else 0
    if is_right_to_left(element.words):
        return [(-right, -left, height) for left, _, right, _ in boxes]
    return [(left, right, height) for left, _, right, _ in boxes]


class Vocabulary:
    """The document's own spelling decides between "co-operate" and "cooperate"."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._counts: Counter[str] = Counter()
        for text in texts:
            self._counts.update(_WORD.findall(text.casefold()))

    def before(self, text: str, following: str) -> str:
        """`text` with whatever goes between the two."""
        text, following = text.rstrip(), following.lstrip()
        broken, rest = _BROKEN.search(text[-60:]), _WORD.match(following)
        if broken and " " not in broken[0]:
            if _SUSPENDED.match(following) and self._is_suspended(broken[1], following):
                return f"{text} "
            is_soft = broken[2] == "\xad" or (rest and self._is_one_word(broken[1], rest[0]))
            return text[:-1] if is_soft else text
        is_unspaced = _NO_SPACE.match(text[-1:]) or _NO_SPACE.match(following)
        return text if is_unspaced or re.search(r"\S[\u2013\u2014/]$", text[-2:]) else f"{text} "

    def _is_suspended(self, left: str, following: str) -> bool:
        conjunction, word, *_ = following.split(maxsplit=2)
        is_ending = conjunction in ("or", "and") and "-" not in word  # As of "vend-or".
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
        # The two pieces have been counted themselves.
        return not all(counts[one] > 1 and len(one) >= _SHORTEST_WORD for one in (left, right))
