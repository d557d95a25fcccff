"""Finding each footnote's mark in the text of its page, and hanging the note there."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from vllm_deepseek_ocr.core.text import roles, spans
from vllm_deepseek_ocr.core.words import RAISED, Flags, Word, Words
from vllm_deepseek_ocr.documents.assembly.elements import Element, Note, PrintedWords

_MOST_NOTES = 100  # On one page. It bounds the time that looking for their marks takes.
_CONTEXT = 3  # A raised mark of the PDF is looked for in the reading after so many of its words.
_BOX_SLACK = 0.015  # How far print may lie outside its block's box, as a share of the page.
_RISES = 0.2, 0.7  # How far a mark's foot is above that of its word, in heights of the word.
_BEFORE = 12  # Characters before a superscript that show whether it is a power.
_BEARERS = ("text", "list_item", "heading", "caption", "table")

_SIGN = r"(?:\\?[*\u2217\u22c6]){1,3}|[†‡]{1,2}|[§¶]{1,2}+(?! ?\d)|[\u2460-\u2473]"
_RAISED = re.compile(
    r"<sup>(?P<tag>[^<>]{1,20})</sup>"
    r"|(?:\\\(|\$) ?(?:\{ ?\})?\^ ?(?P<latex>\{(?:[^{}$]|\{[^{}$]{1,5}\}){1,30}\}|\\[a-z]+|[\w*])"
    r" ?(?:\\\)|\$)"
    r"|(?P<letters>[\xb9\xb2\xb3\u2070\u2074-\u2079]{1,3})"
)
_SUPERSCRIPTS = re.compile(r"([\xb9\xb2\xb3\u2070\u2074-\u2079]+)")
_PLAIN = re.compile(rf"(?P<sign>{_SIGN})|\[(?P<bracketed>\d{{1,3}})\]|(?P<number>\d{{1,3}})[.)]?")
_MARK = re.compile(rf"\d{{1,3}}|[a-z]|[ivx]{{2,4}}|{_SIGN}")
_COMMANDS = {"dagger": "†", "dag": "†", "ddagger": "‡", "ddag": "‡", "ast": "*", "star": "*"}
# What a power follows: a unit, a variable in Latin, Greek or Cyrillic, a sum in brackets, or ten.
_BASE = re.compile(
    r"(?:(?<![^\W\d_])(?<!\w['\u2019])"
    r"(?:[A-Za-z\u0391-\u03c9]|[cdkmn\xb5\u03bc]m|[\u0441\u043a\u043c]?\u043c|ft|yd|sin|cos|tan)"
    r"|[\d/] ?(?:in|mi|sec|厘?米|公里)|[+\u2212=] ?\w\)|(?<![\d.,])10) ?$"
)
# After these, a superscript may be a power or a mark.
_MAY_BE_BASE = re.compile(r"[\d)] ?$")
_NAMES_NUMBER = re.compile(
    r"\b(?:vols?|nos?|nr|figs?|tab|eqs?|sec|ch|chap|art|para|pp?|ed|ver)\. ?$", re.IGNORECASE
)
_CITATIONS = re.compile(r"\d ?[-\u2013] ?\d")  # In a superscript.
# Without a PDF's text, a number is a mark only right against a word's end or its punctuation.
_WORD_END = (
    r"(?:(?<=[a-z]{4})|(?<=[^\W\d_]{2}[.,;:!?)\"\u201d])|(?<=[.,][\"\u201d)])"
    r"|(?<=[\u3002\uff0c\uff1b]))"
)
_NUMBER_END = r"(?![^\W\u2e80-\u9fff]|[.,:/-]\w|[%(])"


class _Spot(NamedTuple):
    """Where marks stand in an element's text. It is empty where the model left one out."""

    element: int
    start: int
    end: int
    marks: tuple[str, ...]


def opening_mark(text: str) -> tuple[str, str]:
    """Return the mark that a note starts with, or an empty one, and the rest of its text."""
    text = text.lstrip()
    if found := _RAISED.match(text):
        marks = _marks(found)
        return (marks[0], text[found.end() :].lstrip()) if len(marks) == 1 else ("", text)
    found = _PLAIN.match(text)
    is_marked = found and (found["bracketed"] or roles.starts_with_note_mark(text) or found["sign"])
    if not (found and is_marked and (rest := text[found.end() :].lstrip())):
        return "", text
    is_emphasis = found["sign"] and re.match(r"\*+[^*\s][^*]*\*(?!\w)", text)
    return ("", text) if is_emphasis else (_plain_mark(found[found.lastgroup or 0]), rest)


def takes_number(text: str, end: int) -> bool:
    """Whether a number at `end` belongs to the text before it, as after "vol." or "km"."""
    return any(one.search(text, max(0, end - _BEFORE), end) for one in (_NAMES_NUMBER, _BASE))


def _plain_mark(mark: str) -> str:
    return re.sub("[\u2217\u22c6]", "*", mark).replace("\\", "").strip("[]() ")


def _marks(raised: re.Match[str]) -> tuple[str, ...]:
    """Return the marks in a superscript such as "1,3", or none if it holds anything else."""
    text = unicodedata.normalize("NFKC", raised["letters"] or "") or raised["tag"] or ""
    latex = re.sub(r"\\([a-z]+)", lambda name: _COMMANDS.get(name[1], ""), raised["latex"] or "")
    marks = tuple(map(_plain_mark, (text or re.sub("[{}]", "", latex)).split(",")))
    return marks if all(map(_MARK.fullmatch, marks)) else ()


class Footnotes:
    """The notes whose marks have been found, each under a label that is unique in its document."""

    def __init__(self, printed: PrintedWords) -> None:
        self._printed = printed
        self._notes: dict[str, Note] = {}

    def with_marks(self, page: Sequence[Element]) -> list[Element]:
        """Turn the marks in a page's text into links to its notes."""
        notes = [(i, *opening_mark(one.text)) for i, one in enumerate(page) if one.is_note]
        notes = [(index, mark, text) for index, mark, text in notes[:_MOST_NOTES] if mark and text]
        counts = Counter(mark for _, mark, _ in notes)
        wanted = {mark for mark, times in counts.items() if times == 1}
        spots = sorted(set(_spots(page, wanted, self._printed))) if wanted else []
        found, labels = {mark for spot in spots for mark in spot.marks} & wanted, {}
        elements = list(page)
        for index, mark, text in (note for note in notes if note[1] in found):
            element, cut = page[index], len(page[index].text) - len(text)
            labels[mark] = label = self._new_label(mark, element.page)
            places = tuple(replace(one, start=max(0, one.start - cut)) for one in element.places)
            self._notes[label] = Note(label, mark, replace(element, text=text, places=places))
            elements[index] = replace(element, note_label=label)
        for index, start, end, marks in reversed(spots):
            own = (spans.as_note(m, labels[m]) if m in labels else f"<sup>{m}</sup>" for m in marks)
            text = elements[index].text
            before, after = text[:start].rstrip(" "), re.sub(r"\A (?=[,.;:)])", "", text[end:])
            elements[index] = replace(page[index], text=before + "<sup>,</sup>".join(own) + after)
        return elements

    def hung(self, elements: Sequence[Element]) -> list[Element]:
        """Move each note from the flow of the text to the first element that has its mark."""
        bearers, free = [], dict(self._notes)
        for one in elements:
            notes = tuple(free.pop(label) for label in spans.note_labels(one.text) if label in free)
            bearers.append(replace(one, notes=notes) if notes else one)
        return [one for one in bearers if one.note_label is None or one.note_label in free]

    def _new_label(self, mark: str, page: int) -> str:
        name = mark if mark.isascii() and mark.isalnum() else "note"
        if name == mark and name not in self._notes:
            return name
        labels = (f"{name}-p{page}" + f"-{number}" * (number > 1) for number in count(1))
        return next(label for label in labels if label not in self._notes)


class _Prose:
    """An element's words without markup, formulas or addresses, in which marks are looked for."""

    def __init__(self, index: int, element: Element) -> None:
        self.index, self.element, self._links = index, element, spans.find_links(element.text)
        blanked = spans.prose_only(element)
        self._offsets = spans.outside_link_marks(element.text)
        self.text = "".join(blanked[offset] for offset in self._offsets)

    def spot(self, start: int, end: int, mark: str) -> Iterator[_Spot]:
        """Yield the spot at these positions of the prose. It is never inside a link."""
        first, last = self._offsets[min(start, end - 1)], self._offsets[end - 1] + 1
        if start == end:
            behind = next((b for a, b in self._links if a < last < b), last)
            yield _Spot(self.index, behind, behind, (mark,))
        elif not any(first < b and a < last for a, b in self._links):
            yield _Spot(self.index, first, last, (mark,))


def _spots(page: Sequence[Element], wanted: set[str], printed: PrintedWords) -> Iterator[_Spot]:
    """Find each mark by the best evidence that there is for it."""
    texts = [_Prose(index, one) for index, one in enumerate(page) if one.type in _BEARERS]
    missing = set(wanted)

    def taken(spots: Iterable[_Spot]) -> list[_Spot]:
        found = [spot for spot in spots if missing & set(spot.marks)]
        missing.difference_update(mark for spot in found for mark in spot.marks)
        return found

    yield from taken(_likeliest(page, [s for text in texts for s in _raised_spots(text)], wanted))
    yield from taken(spot for text in texts for spot in _sign_spots(text))
    words = printed(page[0].page) if missing else Words()
    yield from taken(_printed_spots(texts, words, missing))
    if not _are_raised(words, step=-1).any():
        yield from taken(_glued_spots(texts, missing))


def _raised_spots(prose: _Prose) -> Iterator[_Spot]:
    """Yield the superscripts that follow some text, and are no powers."""
    text = prose.element.text
    closed = [*spans.find_links(text), *(code.span() for code in re.finditer(spans.CODE, text))]
    closed += [
        one[:2] for one in spans.find_formulas(text) if not _RAISED.fullmatch(text, *one[:2])
    ]
    for found in _RAISED.finditer(text):
        before, marks = text[max(0, found.start() - _BEFORE) : found.start()], _marks(found)
        is_first = re.search(r"(?:\A|\n|<br>) *\Z", before)
        is_power = _BASE.search(before) and all(map(str.isdecimal, marks))
        is_closed = any(a < found.end() and found.start() < b for a, b in closed)
        if not (is_first or is_power or is_closed):
            yield _Spot(prose.index, *found.span(), marks)


def _likeliest(page: Sequence[Element], spots: list[_Spot], wanted: set[str]) -> Iterator[_Spot]:
    """Of the superscripts with a note's number, leave out those that may be something else.

    A power or an isotope's mass counts only if there is no better one. On a page that also cites
    by superscripts, a number is a note's only in the first element that has it, such as a byline.
    """

    def is_doubtful(spot: _Spot) -> bool:
        text = page[spot.element].text
        is_mass = re.match(r" [A-Z]", text[spot.start - 1] + text[spot.end : spot.end + 1])
        return bool(is_mass or _MAY_BE_BASE.search(text, max(0, spot.start - 2), spot.start))

    sure = [spot for spot in spots if not is_doubtful(spot)]
    first = {mark: spot.element for spot in reversed(sure) for mark in spot.marks}
    cites = any(mark.isdecimal() for mark in first.keys() - wanted)
    cites |= any(_CITATIONS.search(page[s.element].text, s.start, s.end) for s in sure)
    for spot in spots:
        numbers = [mark for mark in spot.marks if mark.isdecimal() and mark in first]
        is_power = spot.marks in (("2",), ("3",)) and is_doubtful(spot)
        is_citation = cites and all(first[mark] < spot.element for mark in numbers)
        if not (numbers and (is_power or is_citation)):
            yield spot


def _sign_spots(prose: _Prose) -> Iterator[_Spot]:
    """Yield the signs against the end of a word that are no emphasis, product or list's number."""
    text = prose.text
    has_emphasis = re.search(r"(?<![^\s(])\*+[^\s*]", text)
    has_list = re.search("[:\uff1a] ?\u2460", text)
    for found in re.finditer(rf"(?<=[^\s*\\])(?:{_SIGN})(?![*A-Za-z0-9])", text):
        is_item = has_list and found[0].isdigit() and not text[found.start() - 1].isalnum()
        is_product = re.compile(r"\d\\?\* \d").match(text, found.start() - 1)
        if not (is_item or is_product or (has_emphasis and "*" in found[0])):
            yield from prose.spot(*found.span(), _plain_mark(found[0]))


def _printed_spots(texts: Sequence[_Prose], words: Words, missing: set[str]) -> Iterator[_Spot]:
    """Yield the marks that are raised in the PDF, and in the reading are level or left out."""
    words = _with_superscripts_apart(words)
    for word in np.flatnonzero(_are_raised(words, step=-1)).tolist():
        mark, earlier = _plain_mark(words.texts[word]), range(max(0, word - _CONTEXT), word)
        own = [words.texts[one] for one in earlier if words.lines[one] == words.lines[word - 1]]
        before = unicodedata.normalize("NFKC", " ".join(own))
        letters = [letter for letter in before if letter.isalnum()]
        if mark not in missing or not letters or (mark.isdecimal() and _BASE.search(before)):
            continue
        # The model may space these words in another way, and write other kinds of quotes.
        stops = len(re.split(r"[^\W_]", before)[-1].replace(" ", ""))
        context = r"[\W_]{0,8}".join(letters) + rf"(?: ?[^\w\s]){{0,{stops}}}"
        written = rf"\s?(\[{re.escape(mark)}\]|{re.escape(mark)}(?!\d))"
        pattern = re.compile(rf"{context}(?:{written}|(?![A-Za-z0-9]))")
        for prose in (one for one in texts if _holds(one.element, *words.centres[:, word])):
            found = list(pattern.finditer(prose.text))
            if len(found := [one for one in found if one[1]] or found) == 1:
                end = found[0].end()
                yield from prose.spot(found[0].start(1) if found[0][1] else end, end, mark)


def starts_raised(element: Element, words: Words) -> bool:
    """Whether the PDF's text shows that the number at an element's start is raised."""
    words = _with_superscripts_apart(words)
    mark, raised = opening_mark(element.text)[0], np.flatnonzero(_are_raised(words, step=1))
    own = (one for one in raised.tolist() if words.starts_line[one] and words.texts[one] == mark)
    return any(_holds(element, *words.centres[:, one]) for one in own)


def _with_superscripts_apart(words: Words) -> Words:
    """Make a raised word of each run of Unicode's raised digits, which some fonts use."""
    if not _SUPERSCRIPTS.search("".join(words.texts)):
        return words
    return Words.of(
        [
            Word(unicodedata.normalize("NFKC", part), box, traits=traits | RAISED * (index % 2))
            for text, box, traits in zip(words.texts, words.boxes, words.traits, strict=True)
            for index, part in enumerate(_SUPERSCRIPTS.split(text))
            if part
        ]
    )


def _are_raised(words: Words, step: int) -> Flags:
    """Return which words are raised beside the next (1) or last (-1), even after a space."""
    others = np.roll(np.arange(len(words)), -step)
    rise = (words.boxes[others, 3] - words.boxes[:, 3]) / np.maximum(words.heights[others], 1)
    is_small = words.heights < roles.SMALL_PRINT * words.heights[others]
    is_beside = (words.boxes[:, 0] - words.boxes[others, 0]) * step < 0
    is_above = is_small & is_beside & (rise > _RISES[0]) & (rise < _RISES[1])
    is_in_line = words.lines == words.lines[others]
    is_raised = (words.are(RAISED) & is_in_line) | is_above
    is_second = is_raised[others] & is_in_line & (abs(rise) < _RISES[0])  # Of two marks in a row.
    return is_raised | is_second


def _holds(element: Element, x: float, y: float) -> bool:
    slack = _BOX_SLACK * max(element.places[0].size)
    return not element.boxes or any(box.grown(slack).holds(x, y) for box in element.boxes)


def _glued_spots(texts: Sequence[_Prose], missing: set[str]) -> Iterator[_Spot]:
    """Yield each number that stands against a word's end in only one place on the page."""
    for mark in filter(str.isdecimal, sorted(missing)):
        search = re.compile(_WORD_END + mark + _NUMBER_END).finditer
        found = [(prose, one) for prose in texts for one in search(prose.text)]
        found = [(prose, one) for prose, one in found if not takes_number(prose.text, one.start())]
        if len(found) == 1:
            yield from found[0][0].spot(*found[0][1].span(), mark)
