"""A faithful reading of a PDF's pages, from poppler, written as a good model would write it.

Lines are joined into paragraphs, words broken at a line's end are closed up, ligatures are
expanded, and pictures and charts are figures. Tables and formulas stay plain text, and poppler
often reads a table column by column.
"""

import re
import subprocess
import unicodedata
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from xml.etree import ElementTree

import cv2
import numpy as np
import pypdfium2
import pypdfium2.raw

from vllm_deepseek_ocr.core.schema import Block

# A running header or footer is within this share of the page's height from its edge,
_MARGIN = 0.14
# its lines are lower than this share of the page's longer side, unlike a slide's title,
_TALLEST_HEADER = 0.025
# and but for its numbers it is the same, at the same height, on this many of the pages.
_LEAST_REPEATS = 3
# A picture or an included drawing is a figure if it takes this share of the page,
_LEAST_FIGURE, _MOST_FIGURE = 0.005, 0.8
# unless it holds more characters than this, as a page included in another does.
_MOST_LABELS = 500
# Lines within this many points of each other are one drawing, which is a figure if it has this many
# segments beyond those that rules and frames would have.
_NEAR, _LEAST_SEGMENTS, _SEGMENTS_OF_A_RULE = 6, 60, 5
_PICTURES = (pypdfium2.raw.FPDF_PAGEOBJ_IMAGE, pypdfium2.raw.FPDF_PAGEOBJ_FORM)
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd-\uffff]")
# TeX's bitmap fonts have no map to Unicode, so poppler gives their codes for what a model sees.
_TEX_CODES = str.maketrans(
    "\x10\x11\x12\x13\x14\x15\x16\x1b\x1c\x1d\x1e\x1f\x88",
    "\u201c\u201d\u201e\xab\xbb\u2013\u2014\ufb00\ufb01\ufb02\ufb03\ufb04\u2022",
)
_TEX_CYRILLIC = {0xC0 + step: 0x410 + step for step in range(64)} | {0x9C: 0x401, 0xBC: 0x451}
_UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_BROKEN = re.compile(r"([^\W\d_]+)[-\xad\u2010]$")
_NUMBER = re.compile(r"\d+|\b[ivxl]+\b")


@dataclass(frozen=True)
class _Paragraph:
    box: tuple[float, float, float, float]  # In shares of the page's longer side.
    lines: list[str]
    is_in_margin: bool

    @property
    def pattern(self):
        """What stays the same from page to page, if this is a running header."""
        return _NUMBER.sub("0", " ".join(self.lines)), round(200 * self.box[1])


class Reader:
    """Reads some pages of one PDF, which together show its running headers and its spelling."""

    def __init__(self, path, numbers):
        self._path = path
        self._pages = {number: _paragraphs(path, number) for number in numbers}
        pages = self._pages.values()
        self._patterns = Counter(one for page in pages for one in {p.pattern for p in page})
        self._words = spellings(line for page in pages for one in page for line in one.lines)

    def blocks(self, number, page, with_headers=False):
        """Return the reading, with boxes in the pixels of the rendered `page`."""
        paragraphs = self._pages[number]
        if not with_headers:
            paragraphs = self._without_headers(paragraphs)
        parts = [("text", one.box, joined(one.lines, self._words)) for one in paragraphs]
        for box in figures(self._path, number):
            if sum(len(text) for _, other, text in parts if holds(box, other)) > _MOST_LABELS:
                continue
            if any(kind == "figure" and holds(other, box) for kind, other, _ in parts):
                continue
            below = (index for index, (_, other, _) in enumerate(parts) if other[1] >= box[1])
            parts.insert(next(below, len(parts)), ("figure", box, ""))
        blocks = [Block(kind, (_in_pixels(box, page),), text) for kind, box, text in parts]
        return [one for one in blocks if _has_area(one.boxes[0])]

    def _without_headers(self, paragraphs):
        """Leave out the top and the bottom row, as DeepSeek-OCR does, if they are running."""
        if not paragraphs:
            return []
        first = min(paragraphs, key=lambda one: one.box[1])
        last = max(paragraphs, key=lambda one: one.box[3])
        rows = (
            [one for one in paragraphs if one.is_in_margin and one.box[1] < first.box[3]],
            [one for one in paragraphs if one.is_in_margin and one.box[3] > last.box[1]],
        )
        for row in rows:
            if any(self._patterns[one.pattern] >= _LEAST_REPEATS for one in row):
                paragraphs = [one for one in paragraphs if one not in row]
        return paragraphs


def spellings(lines):
    """Count the words, with the hyphens inside them."""
    return Counter(re.findall(r"\w+(?:-\w+)*", " ".join(lines).lower()))


def joined(lines, words):
    """Make a paragraph of lines. `words` are the document's `spellings`."""
    text = lines[0]
    for line in lines[1:]:
        if (broken := _BROKEN.search(text[-80:])) and line[0].isalnum():
            text = text[:-1] + "-" * _keeps_hyphen(broken[1], line, words) + line
        elif _UNSPACED.match(text[-1]) and _UNSPACED.match(line[0]):
            text += line
        else:
            text += " " + line
    return text.replace("\xad", "-")


def _keeps_hyphen(start, line, words):
    """Say whether a word broken at a line's end has a hyphen of its own."""
    end = re.match(r"\w+", line)[0]
    if not end[0].islower() and not (start.isupper() and end.isupper()):
        return True
    return words[f"{start}-{end}".lower()] > words[f"{start}{end}".lower()]


def pages_of(path, *options):
    """Yield the `page` elements that pdftotext writes."""
    command = ["pdftotext", "-q", "-cropbox", *options, path, "-"]
    markup = subprocess.check_output(command, stderr=subprocess.DEVNULL).decode(errors="replace")
    for page in re.findall("(?s)<page.*?</page>", markup.translate(_TEX_CODES)):
        if re.search("[\xc0-\xff]{5}", page):
            page = page.translate(_TEX_CYRILLIC)
        yield ElementTree.fromstring(_UNPRINTABLE.sub("", page))


def _paragraphs(path, number):
    [page] = pages_of(path, "-bbox-layout", "-f", str(number), "-l", str(number))
    height = float(page.get("height"))
    side, paragraphs = max(float(page.get("width")), height), []
    for block in page.iter("block"):
        box = [float(block.get(name)) for name in ("xMin", "yMin", "xMax", "yMax")]
        if lines := [*filter(None, map(text_of, block.iter("line")))]:
            is_in_margin = box[3] < _MARGIN * height or box[1] > (1 - _MARGIN) * height
            is_in_margin &= box[3] - box[1] < _TALLEST_HEADER * side * len(lines)
            paragraphs.append(_Paragraph(tuple(edge / side for edge in box), lines, is_in_margin))
    return paragraphs


def text_of(element):
    text = " ".join("".join(element.itertext()).split())
    text = _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    # TeX puts an accent on a dotless i.
    return unicodedata.normalize("NFC", re.sub("\u0131(?=[\u0300-\u036f])", "i", text))


def figures(path, number):
    with closing(pypdfium2.PdfDocument(path)) as document:
        page = document[number - 1]
        if page.get_rotation():
            return []
        left, bottom, right, top = page.get_cropbox()
        bounds = [_bounds(one) for one in page.get_objects(_PICTURES)]
        bounds += _drawings(page, right, top)
    bounds = [(max(a, left), max(b, bottom), min(c, right), min(d, top)) for a, b, c, d in bounds]
    side, area = max(right - left, top - bottom), (right - left) * (top - bottom)
    return [
        tuple(edge / side for edge in (a - left, top - d, c - left, top - b))
        for a, b, c, d in bounds
        if _LEAST_FIGURE <= (c - a) * (d - b) / area <= _MOST_FIGURE
    ]


def _bounds(picture):
    """Return where it is on the page, though it may be inside an included drawing."""
    bounds = picture.get_bounds()
    while picture := picture.container:
        bounds = picture.get_matrix().on_rect(*bounds)
    return bounds


def _drawings(page, right, top):
    """Return the bounds of the charts and diagrams that are drawn straight on the page."""
    canvas, paths = np.zeros((int(top) + 1, int(right) + 1), np.uint8), []
    for path in page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_PATH], max_depth=1):
        a, b, c, d = map(round, path.get_bounds())
        if a > 0 and b > 0 and c < right and d < top:
            cv2.rectangle(
                canvas, (a - _NEAR // 2, b - _NEAR // 2), (c + _NEAR // 2, d + _NEAR // 2), 1, -1
            )
            paths.append((a, b, pypdfium2.raw.FPDFPath_CountSegments(path)))
    _, groups, boxes, _ = cv2.connectedComponentsWithStats(canvas)
    segments = Counter()
    for x, y, count in paths:
        segments[groups[y, x]] += max(0, count - _SEGMENTS_OF_A_RULE)
    drawn = [boxes[group].tolist() for group, count in segments.items() if count >= _LEAST_SEGMENTS]
    return [(x, y, x + width, y + height) for x, y, width, height, _ in drawn]


def _in_pixels(box, page):
    """Scale a box, turn it as the page was turned, and keep it inside the page."""
    width, height = page.size[::-1] if page.rotation % 180 else page.size
    left, top, right, bottom = (round(edge * max(page.size)) for edge in box)
    for _ in range(page.rotation // 90):
        left, top, right, bottom = height - bottom, left, height - top, right
        width, height = height, width
    return max(left, 0), max(top, 0), min(right, width), min(bottom, height)


def _has_area(box):
    return box[0] < box[2] and box[1] < box[3]


def holds(box, other):
    return (
        box[0] < (other[0] + other[2]) / 2 < box[2] and box[1] < (other[1] + other[3]) / 2 < box[3]
    )
