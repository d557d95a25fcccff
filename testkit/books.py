"""Seeded documents of several pages whose text flows, with what a model would read and the truth.

As with DeepSeek-OCR, footnotes, running headers and page numbers are read as plain text.
"""

import random
from dataclasses import dataclass, field, replace

from reportlab.pdfbase.pdfmetrics import stringWidth

from testkit.articles import Author, font_for
from testkit.typesetting import HEIGHT, WIDTH, Typesetter
from vllm_deepseek_ocr.core.text import tables

SCRIPTS = ("latin",) * 6 + ("chinese", "hebrew")
_TOP, _BOTTOM = 80, HEIGHT - 80
_ROMAN = ("I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII", "XIII", "XIV")


@dataclass
class Book:
    """A block is named by its page and its box."""

    path: object
    script: str
    pages: list = field(default_factory=list)  # Each page's blocks.
    joins: set = field(default_factory=set)  # Pairs of blocks of one paragraph or table.
    running: set = field(default_factory=set)
    levels: dict = field(default_factory=dict)
    texts: list = field(default_factory=list)  # Whole paragraphs.
    tables: list = field(default_factory=list)  # Whole tables, as rows of texts.


def write_book(path, seed, pages=6, script=None):
    return _Printer(path, seed, script or SCRIPTS[seed % len(SCRIPTS)]).book_of(pages)


class _Printer(Typesetter):
    def __init__(self, path, seed, script):
        self.chance = chance = random.Random(seed)
        font, size = font_for(script, chance), chance.choice([9, 10, 11])
        super().__init__(path, font, size, chance.choice([1.2, 1.35]))
        self.author, self.book = Author(seed, script), Book(path, script)
        self.is_latin, self.right_to_left = script == "latin", script == "hebrew"
        self.hyphenates = self.is_latin and chance.random() < 0.5
        self.columns, self.at_column = chance.choice([1, 2, 2]), 0
        self.indent = chance.choice([0, 1.5 * size])
        self.is_justified = chance.random() < 0.6
        self.header = self.author.words(5) if chance.random() < 0.7 else None
        self.numbering = chance.choice(["decimal", "roman", None]) if self.is_latin else None
        self.counts, self.notes, self.bottom = [0, 0], 0, _BOTTOM

    def book_of(self, pages):
        self._start_page()
        self._heading(self.author.words(4), 1)
        while len(self.book.pages) < pages - 1:
            self._section()
        if self.is_latin:
            for number in range(1, 30):
                self._prose(f"[{number}] {self.author.sentence()} {self._text(2)}", is_item=True)
        self._end_page()
        self.canvas.save()
        return self.book

    def _text(self, most):
        """With names in it, so that a cut is not always followed by a small letter."""
        words = self.author.paragraph(most).split(" ")
        return " ".join(w.title() if self.chance.random() < 0.15 else w for w in words)

    def _section(self):
        chance = self.chance
        is_main = not self.counts[0] or chance.random() < 0.4
        main, sub = self.counts = [self.counts[0] + is_main, 0 if is_main else self.counts[1] + 1]
        numbers = {
            "decimal": (f"{main} ", f"{main}.{sub} "),
            "roman": (f"{_ROMAN[(main - 1) % len(_ROMAN)]}. ", f"{chr(64 + sub)}. "),
            None: ("", ""),
        }
        title = numbers[self.numbering][not is_main] + self.author.words(chance.randint(2, 3))
        self._heading(title, 2 if is_main else 3)
        for _ in range(chance.randint(2, 6)):
            self._prose(self._text(10))
            if (luck := chance.random()) < 0.1 and self.is_latin:
                for number in range(1, chance.randint(3, 7)):
                    item = self.author.words(chance.randint(5, 30))
                    self._prose(f"{number}. {item}" if luck < 0.05 else f"- {item}", is_item=True)
            elif luck < 0.17:
                self._long_table()

    def _name(self):
        return len(self.book.pages) + 1, self.blocks[-1].boxes[0]

    def _heading(self, text, level):
        if self.y > self.bottom - 90:
            self._next_column()
        self.y += 4
        self.paragraph(text, "heading", self.size * {1: 1.9, 2: 1.45, 3: 1.15}[level])
        self.blocks[-1] = replace(self.blocks[-1], level=self.chance.choice([1, 2, 2, 3]))
        self.book.levels[self._name()] = level

    def _prose(self, text, is_item=False):
        self.book.texts.append(text)
        indent, step, last = 0 if is_item else self.indent, self.size * self.leading, None
        first = next(self._wrapped(text, self.width - indent, self.font, self.size))
        is_broken = not text.startswith(first)
        rest = text[len(first) - is_broken :].strip()
        lines = [first, *filter(None, self._wrapped(rest, self.width, self.font, self.size))]
        while lines:
            if self.y + step > self.bottom:
                self._next_column()
            room, top = int((self.bottom - self.y) / step), self.y
            own, lines, edges = lines[:room], lines[room:], []
            for index, line in enumerate(own):
                is_last = not lines and index == len(own) - 1
                edges += self._line(line, indent, self.is_justified and not is_last)
                indent = 0
            space = " " if " " in text else ""
            read = "".join(n[:-1] if n[-1] == "-" else n + space for n in own[:-1]) + own[-1]
            self._add("text", (min(edges), top, max(edges), self.y), read)
            self.y -= 0.8 * self.size * bool(self.indent)
            self.book.joins |= {(last, self._name())} if last else set()
            last = self._name()

    def _line(self, line, indent, is_justified):
        """Gives its two ends."""
        length, room = stringWidth(line, self.font, self.size), self.width - indent
        words = line.split(" ")
        spare = (room - length) / (len(words) - 1) if is_justified and len(words) > 1 else 0
        length += spare * (len(words) - 1)
        x = start = self.left + (room - length if self.right_to_left else indent)
        for word in [one[::-1] for one in words[::-1]] if self.right_to_left else words:
            self.label(word, x, self.y + 0.8 * self.size, self.size)
            x += stringWidth(f"{word} ", self.font, self.size) + spare
        self.y += self.size * self.leading
        return [start, start + length]

    def _long_table(self):
        chance, author = self.chance, self.author
        if self.y > self.bottom - 130:
            self._next_column()
        number = len(self.book.tables) + 1
        self.paragraph(f"Table {number}: {author.words(3)}", "caption")
        head, repeats_head = [author.words(1) for _ in range(3)], chance.random() < 0.6
        body = [
            [author.words(1), f"{chance.uniform(0, 99):.1f}", author.words(chance.randint(1, 8))]
            for _ in range(chance.randint(4, 40))
        ]
        self.book.tables.append([head, *map(list, body)])
        part, y, last = [head], self.y + self._height(head), None
        for row in [*body, None]:
            if row is None or y + self._height(row) > self.bottom:
                lines = row and [*self._wrapped(row[2], self.width / 3 - 20, self.font, self.size)]
                is_split = bool(row) and len(lines) > 1 and y + self._height(["x"]) < self.bottom
                if is_split := is_split and row[2].startswith(lines[0]):
                    part.append([*row[:2], lines[0]])
                    row = ["", "", row[2][len(lines[0]) :].strip()]
                self.table(part)
                self.book.joins |= {(last, self._name())} if last else set()
                if row is None:
                    return
                last = self._name()
                self._next_column(may_float=False)
                part = [head] * repeats_head
                y = self.y + self._height(head) * repeats_head
            part.append(row)
            y += self._height(row)

    def _height(self, row):
        cells = (self._wrapped(cell, self.width / 3 - 20, self.font, self.size) for cell in row)
        return 6 + self.size * self.leading * max(len([*lines]) for lines in cells)

    def _next_column(self, may_float=True):
        self._footnote()
        if self.at_column + 1 == self.columns:
            self._end_page()
            self._start_page()
        else:
            self._start_column(self.at_column + 1)
        if may_float and self.chance.random() < 0.25:
            self.chart([self.chance.randint(10, 80) for _ in range(6)], self.author.words(3))
            self.paragraph(self.author.sentence(), "caption")

    def _start_column(self, index):
        self.at_column = index
        self.column(self.columns - 1 - index if self.right_to_left else index, self.columns, _TOP)
        self.bottom = _BOTTOM - 40 * (self.is_latin and self.chance.random() < 0.25)

    def _footnote(self):
        if self.bottom < _BOTTOM:
            self.y, self.notes = self.bottom + 15, self.notes + 1
            self.paragraph(self.author.sentence(), size=0.8 * self.size, mark=str(self.notes))
            if self.chance.random() < 0.5:
                text = self.blocks[-1].text.replace("<sup>", "").replace("</sup>", " ")
                self.blocks[-1] = replace(self.blocks[-1], text=text)

    def _start_page(self):
        self.blocks = []
        if self.header and self.book.pages:
            self._running(self.header, 40)
        self._start_column(0)

    def _end_page(self):
        self._running(str(len(self.book.pages) + 1), HEIGHT - 50)
        self.book.pages.append(self.blocks)
        self.canvas.showPage()

    def _running(self, text, y):
        self.left, self.width, self.y = 60, WIDTH - 120, y
        self.paragraph(text, size=8)
        self.book.running.add(self._name())


def rows_of(html):
    return [[cell.text for cell in row] for row in tables.from_html(html)]
