"""Holding an assembled document, and the places of its words, against the truth."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from testkit.books import rows_of
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.reading.rendering.rendering import render

_ALONG, _ACROSS = 40, 14  # 20 and 7 points, in pixels.
_FAULTS = (
    "blocks of the body lost",
    "footnotes left loose",
    "footnotes on a wrong one",
    "other blocks hung as footnotes",
    "running headers left in",
    "running headers left in again",
    "wrong table joins",
    "wrong text joins",
)


@dataclass
class Truth:
    """What is known of a real document's blocks, each of which is named by its page and its box."""

    joins: dict = field(default_factory=dict)  # For a block that goes on from another: its kind.
    body: set = field(default_factory=set)  # Those known to be the document's own text.
    running: set = field(default_factory=set)
    levels: dict = field(default_factory=dict)
    tables: dict = field(default_factory=dict)  # Each one's `grid_of`, by its first part.
    notes: dict = field(default_factory=dict)  # The blocks of the paragraph with each one's mark.
    note_parts: dict = field(default_factory=dict)  # For each block of a footnote, which note.


def grid_of(rows):
    """Return each row's texts with their columns, less spaces, hyphens and all that is empty."""
    texts = (
        (row, column, re.sub(r"[\s\xad\u2010-]", "", cell.text))
        for row, column, cell in tables.placed(rows)
    )
    cells = [cell for cell in texts if cell[2]]
    columns = sorted({column for _, column, _ in cells})
    return [
        [(columns.index(column), text) for _, column, text in row]
        for _, row in groupby(cells, lambda cell: cell[0])
    ]


def name_of(place):
    return place.page, place.boxes[0] if place.boxes else None


def score_structure(sample, whole):
    made = {name_of(place) for one in whole.elements for place in one.places[1:]}
    counts = Counter(true_joins=len(sample.continuing), made=len(made))
    counts.update(right=len(made & sample.continuing), wrong=len(made - sample.continuing))
    if book := sample.book:
        running = {name_of(one.places[0]) for one in whole.running}
        levels = {name_of(one.places[0]): one.level for one in whole.elements}
        rows = [rows_of(one.text) for one in whole.elements if one.type == "table"]
        counts.update(
            running=len(book.running),
            running_found=len(running & book.running) + _left_once(book, whole),
            wrongly_running=len(running - book.running),
            headings=len(book.levels),
            right_levels=sum(levels.get(name) == level for name, level in book.levels.items()),
            tables=len(book.tables),
            exact_tables=sum(table in rows for table in book.tables),
        )
    return counts


def _left_once(book, whole):
    """Count the running lines that stay in the text once, and are taken out everywhere else."""
    left = Counter(one.words for one in whole.elements if name_of(one.places[0]) in book.running)
    return sum(left[words] == 1 for words in {one.words for one in whole.running})


def judge(sample, whole):
    """Yield each judgement of a real document: what is counted, if it is so, and of which block."""
    truth = sample.truth
    hung = [(one, note.element) for one in whole.elements for note in one.notes]
    elements = [*whole.elements, *(note for _, note in hung)]
    by_name = {name_of(one.places[0]): one for one in elements}
    yield from set(_judge_joins(truth, elements))
    kept = {name_of(place) for one in elements for place in one.places}
    yield from _judge_running(sample, kept)
    yield from (("blocks of the body lost", name not in kept, name) for name in truth.body)
    for name, grid in truth.tables.items():
        is_exact = name in by_name and grid_of(tables.from_html(by_name[name].text)) == grid
        yield "tables exact", is_exact, name
    yield from _judge_levels(truth, by_name)
    yield from _judge_notes(truth, hung)


def is_miss(what, is_so):
    """A loose or misplaced footnote counts once, as what it is."""
    return is_so == (what in _FAULTS) and what != "footnotes on their paragraph"


def _judge_joins(truth, elements):
    """A join is not judged if nothing is known of one of its blocks, or within a footnote."""
    made, known, notes = set(), truth.body | truth.running, truth.note_parts
    for element in elements:
        kind = "table" if element.type == "table" else "text"
        for before, after in pairwise(map(name_of, element.places)):
            is_right = after in truth.joins and before not in truth.running
            made.update([after] * is_right)
            is_in_note = after in notes and notes.get(before) == notes[after]
            if before in known and after in known and not is_in_note:
                yield f"wrong {kind} joins", not is_right, after
    for name, kind in truth.joins.items():
        yield f"true {kind} joins made", name in made, name


def _judge_running(sample, kept):
    """A line that says something may stay once, so those that stay again are also counted."""
    texts = {(page.number, b.boxes[0]): b.text for page in sample.pages for b in page.blocks}
    said = {""}
    for name in sorted(sample.truth.running):
        yield "running headers left in", name in kept, name
        letters = re.sub(r"[\W\d]", "", texts[name])
        yield "running headers left in again", name in kept and letters in said, name
        said.update([letters] * (name in kept))


def _judge_notes(truth, hung):
    bearers = defaultdict(set)
    for element, note in hung:
        bearers[name_of(note.places[0])].update(map(name_of, element.places))
    for name, true in truth.notes.items():
        is_right = bool(true & bearers.get(name, set()))
        yield "footnotes on their paragraph", is_right, name
        yield "footnotes on a wrong one", name in bearers and not is_right, name
        yield "footnotes left loose", name not in bearers, name
    for name in bearers.keys() & (truth.body | truth.running):
        yield "other blocks hung as footnotes", name not in truth.note_parts, name


def _judge_levels(truth, by_name):
    """HTML starts at any level, so all of a document's may differ from it by the same number."""
    ours = {name: by_name[name].level for name in truth.levels if name in by_name}
    shifts = Counter(level - truth.levels[name] for name, level in ours.items() if level)
    shift = max(shifts, key=shifts.get, default=0)
    for name, level in truth.levels.items():
        yield "heading levels right", ours.get(name) == level + shift, name


def score_words(source, page, words, move=lambda x, y: (x, y)):
    """Of the PDF's own words that the reading has too. `move` says where a scan has a point."""
    truth, ours = render(source, page.number, True, True).reference.words, defaultdict(list)
    for word in words:
        ours[word.text].append(((word.box[0] + word.box[2]) / 2, (word.box[1] + word.box[3]) / 2))
    counts, printed = Counter(), Counter(truth.texts)
    for text, (left, top, right, bottom) in zip(truth.texts, truth.boxes.tolist(), strict=True):
        if any(map(str.isalnum, text)) and len(ours[text]) >= printed[text]:
            x, y = move((left + right) / 2, (top + bottom) / 2)
            is_near = any(abs(x - a) <= _ALONG and abs(y - b) <= _ACROSS for a, b in ours[text])
            counts.update(words=1, near=is_near)
    return counts
