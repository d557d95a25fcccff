"""Holding an assembled document, and the places of its words, against the truth."""

from collections import Counter, defaultdict

from testkit.books import rows_of
from vllm_deepseek_ocr.reading.rendering.rendering import render

_ALONG, _ACROSS = 40, 14  # 20 and 7 points, in pixels.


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
            running_found=len(running & book.running),
            wrongly_running=len(running - book.running),
            headings=len(book.levels),
            right_levels=sum(levels.get(name) == level for name, level in book.levels.items()),
            tables=len(book.tables),
            exact_tables=sum(table in rows for table in book.tables),
        )
    return counts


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
