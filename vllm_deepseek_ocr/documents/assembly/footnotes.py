"""Finding footnotes, and joining one that has several paragraphs or runs over a page."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, zip_longest
from statistics import median

from vllm_deepseek_ocr.core.text import roles
from vllm_deepseek_ocr.documents.assembly.continuations import (
    ITEM,
    Vocabulary,
    goes_on,
    goes_on_after_a_stop,
    starts_small,
)
from vllm_deepseek_ocr.documents.assembly.elements import (
    RUNNING,
    Element,
    PrintedWords,
    is_at_break,
    print_size,
)
from vllm_deepseek_ocr.documents.assembly.note_marks import (
    opening_mark,
    starts_raised,
    takes_number,
)
from vllm_deepseek_ocr.documents.assembly.paragraphs import joined

# A footnote starts below the first share of its page, or the second if its size is not known.
_LOW, _LOWEST = 0.4, 0.8
_BARE_NUMBER = re.compile(r"\d{1,2} ?(?=[A-Z][a-z]* |https?:)")
_PARAGRAPH_GAP = 0.02  # The most room between two paragraphs of a note, as a share of the page.
_NEAR = 60  # Characters on either side of a space that show whether a new note starts there.


def mark_footnotes(page: Sequence[Element], printed: PrintedWords) -> list[Element]:
    """Label the footnotes of a page that the model called plain text, and give each an element."""
    elements, usual, below = list(page), _usual_size(page), None
    for index, element in reversed(list(enumerate(page))):
        is_last = below is None or is_at_break(element.places[0], below.places[0])
        is_plain = element.type == "text" and not element.is_aside
        if is_plain and index and _is_footnote(element, is_last, usual, printed):
            elements[index] = replace(element, type="footnote")
        elif element.type not in ("footnote", *RUNNING) and not element.is_aside:
            # Small print between two notes is a paragraph of the first, or the rest of one.
            below = below if is_plain and is_last and _is_small_and_low(element, usual) else element
    for index, (before, element) in enumerate(pairwise(list(elements)), 1):
        is_below = elements[index - 1].is_note and element.type == "text"
        if is_below and _is_right_under(before, element) and _is_small_and_low(element, usual):
            elements[index] = replace(element, type="footnote")
    return [part for one in elements for part in (_split(one) if one.is_note else [one])]


def _is_right_under(note: Element, element: Element) -> bool:
    above, below = note.places[-1], element.places[0]
    is_near = above.page == below.page and abs(below.top - above.bottom) < _PARAGRAPH_GAP
    return is_near and above.box.shares_columns(below.box) and not element.is_aside


def _usual_size(page: Sequence[Element]) -> float | None:
    """Return the size of the body's print: that of the highest paragraphs, which are no notes."""
    prose = [one for one in page if one.type == "text" and len(one.places[0].lines) > 1]
    high = [one for one in prose if one.places[0].top < _LOW] or prose[:1]
    return median(map(print_size, high)) if high else None


def _is_small_and_low(element: Element, usual_size: float | None) -> bool:
    place = element.places[0]
    is_measured = usual_size and place.lines and place.top > _LOW
    return bool(is_measured and print_size(element) < roles.SMALL_PRINT * (usual_size or 0))


def _is_footnote(
    element: Element, is_last: bool, usual_size: float | None, printed: PrintedWords
) -> bool:
    place, text = element.places[0], element.words
    if (place.boxes and place.top < _LOW) or not roles.starts_with_note_mark(text):
        return False
    if is_last and (roles.starts_with_raised_mark(text) or _is_small_and_low(element, usual_size)):
        return True
    is_at_foot = is_last and not (usual_size and place.lines) and place.top > _LOWEST
    if is_at_foot and _BARE_NUMBER.match(text):
        return True
    return not ITEM.match(text) and starts_raised(element, printed(element.page))


def _split(note: Element) -> Iterator[Element]:
    """Split a block of several notes, each on a line of its own or with the next number."""
    text, starts, last = note.text, [0], opening_mark(note.text)[0]
    for gap in re.finditer(r"\s+", text):
        mark, rest = opening_mark(after := text[gap.end() : gap.end() + _NEAR])
        is_raised, is_line = roles.starts_with_raised_mark(after), "\n" in gap[0]
        is_next = last.isdecimal() and mark == str(int(last) + 1)
        is_next = is_next and (is_line or not takes_number(text, gap.start()))
        is_new = is_line or (
            roles.ends_sentence(text[max(0, gap.start() - _NEAR) : gap.start()])
            and rest[:1].isupper()
        )
        is_sure = is_line and (is_raised or not mark.isdecimal())
        if mark and gap.start() and (is_sure or (is_next and (is_new or is_raised))):
            starts.append(gap.end())
            last = mark
    for start, end in pairwise([*starts, len(text)]):
        yield replace(note, text=text[start:end].strip()) if len(starts) > 1 else note


def join_footnotes(
    pages: Mapping[int, Sequence[Element]], vocabulary: Vocabulary
) -> dict[int, list[Element]]:
    """Join each note with its further paragraphs, and with its rest at the next page's foot."""
    kept: dict[int, list[Element]] = {}
    parts: dict[tuple[int, int], list[Element]] = {}  # By the page and index of the first.
    note: list[Element] = []
    for number, elements in pages.items():
        kept[number], rest = [], _first_at_foot(elements)
        for element in elements:
            is_rest = bool(note) and element is rest and note[-1].page == number - 1
            is_below = bool(note) and element.is_note and _is_right_under(note[-1], element)
            if (is_rest or is_below) and not opening_mark(element.text)[0]:
                if _is_cut(note[-1], element):
                    note.append(element)
                    continue
                if is_below and opening_mark(note[0].text)[0]:
                    note.append(replace(element, text=f"\n\n{element.text}"))
                    continue
            own = replace(element, type="footnote") if is_rest else element
            if own.is_note:
                parts[number, len(kept[number])] = note = [own]
            kept[number].append(own)
    for (number, index), pieces in parts.items():
        kept[number][index] = joined(pieces, vocabulary)
    return kept


def _first_at_foot(page: Sequence[Element]) -> Element | None:
    """Return the first of the notes and small print that end a page or one of its columns."""
    body = [one for one in page if not (one.type in RUNNING or one.is_aside or one.is_warning)]
    usual = _usual_size(page)
    for element, after in zip_longest(body, body[1:]):
        is_last = not after or after.is_note or is_at_break(element.places[0], after.places[0])
        is_small = element.type == "text" and is_last and _is_small_and_low(element, usual)
        if is_small or element.is_note:
            return element
    return None


def _is_cut(note: Element, rest: Element) -> bool:
    if not roles.ends_sentence(note.words) and starts_small(rest.words):
        return True
    return goes_on(note, note, rest, None) or goes_on_after_a_stop(note, rest, is_indented=True)
