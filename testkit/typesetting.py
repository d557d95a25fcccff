"""PDF pages whose right reading is known: each thing that is printed also gives its block."""

from pathlib import Path

import reportlab
from reportlab.lib.pagesizes import A4
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas

from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.text import tables

WIDTH, HEIGHT = A4
_VERA = Path(reportlab.__file__).parent / "fonts" / "Vera.ttf"


def font_with(name, shapes):
    """A font that prints each key as its value. So any script, right or garbled, needs no file."""
    font = TTFont(name, str(_VERA))
    face, glyphs, widths = font.face, dict(font.face.charToGlyph), dict(font.face.charWidths)
    for letter, shape in shapes.items():
        face.charToGlyph[ord(letter)] = glyphs[ord(shape)]
        face.charWidths[ord(letter)] = widths[ord(shape)]
    face.name = name.encode()  # Or reportlab would take it for the last such font.
    pdfmetrics.registerFont(font)
    return name


class Typesetter:
    """Positions are in points from the top left. Boxes are in pixels, at 144 dpi."""

    def __init__(self, path, font="Times-Roman", size=10, leading=1.25, turn=0):
        """The page is printed so that it needs `turn` to be upright."""
        self.canvas = Canvas(str(path), A4[::-1] if turn % 180 else A4, invariant=True)
        self.path, self.font, self.size, self.leading = path, font, size, leading
        self.left, self.width, self.y, self.blocks = 60, WIDTH - 120, 70, []
        self.hyphenates, self.right_to_left = False, False
        corners = {0: (0, 0), 90: (HEIGHT, 0), 180: (WIDTH, HEIGHT), 270: (0, WIDTH)}
        self.canvas.translate(*corners[turn])
        self.canvas.rotate(turn)

    def save(self):
        self.canvas.save()
        return self.path

    def column(self, index, count, top):
        self.width = (WIDTH - 120 - 20 * (count - 1)) / count
        self.left, self.y = 60 + index * (self.width + 20), top

    def label(self, text, x, y, size=8, font=None):
        """Print that is no block, such as a running header."""
        self.canvas.setFont(font or self.font, size)
        self.canvas.drawString(x, HEIGHT - y, text)

    def paragraph(self, text, kind="text", size=None, font=None, mark="", printed=None):
        """`mark` is raised before it. `printed` is what goes into the PDF, if not the text."""
        size, top = size or self.size, self.y
        if mark:
            self.label(mark, self.left, top + 0.45 * size, 0.7 * size)
        indent = pdfmetrics.stringWidth(mark, self.font, 0.7 * size)
        self.y, right = self._lines(printed or text, self.left, top, self.width, size, font, indent)
        text = f"<sup>{mark}</sup>{text}" if mark else text
        self._add(
            kind, (self.left, top, right, self.y), text, level=2 if kind == "heading" else None
        )

    def table(self, rows, ruled=True):
        """A cell may be a list of items. Its text is printed cell by cell."""
        top, width = self.y, self.width / len(rows[0])
        rows = [[[cell] if isinstance(cell, str) else cell for cell in row] for row in rows]
        for row in rows:
            ends = []
            for index, items in enumerate(row):
                y = self.y + 3
                for item in items:
                    y, _ = self._lines(
                        item, self.left + index * width + 5, y, width - 20, self.size
                    )
                ends.append(y + 3)
            for index in range(len(row)) if ruled else ():
                x, height = self.left + index * width, max(ends) - self.y
                self.canvas.rect(x, HEIGHT - max(ends), width, height)
            self.y = max(ends)
        cells = [[tables.Cell("\n".join(items)) for items in row] for row in rows]
        self._add("table", (self.left, top, self.left + self.width, self.y), tables.to_html(cells))

    def chart(self, values, title):
        top, left, step = self.y, self.left + 25, (self.width - 40) / len(values)
        self.label(title, left, top + 8)
        for index, value in enumerate(values):
            self.canvas.rect(left + index * step, HEIGHT - top - 100, 0.6 * step, value, fill=1)
            self.label(str(2010 + index), left + index * step, top + 110, 7)
        for tick in range(0, 81, 20):
            self.label(str(tick), self.left, top + 102 - tick, 7)
        self.y = top + 112
        self._add("figure", (self.left, top, self.left + self.width, self.y), "")

    def _add(self, kind, box, text, level=None):
        self.blocks.append(
            Block(kind, (tuple(round(2 * edge) for edge in box),), text, level=level)
        )
        self.y += 0.8 * self.size

    def _lines(self, text, left, y, width, size, font=None, indent=0):
        font, right = font or self.font, left
        for line in self._wrapped(text, width - indent, font, size):
            length = pdfmetrics.stringWidth(line, font, size)
            x = left + width - length if self.right_to_left else left + indent
            self.label(line[::-1] if self.right_to_left else line, x, y + 0.8 * size, size, font)
            y, right, indent = y + self.leading * size, max(right, x + length), 0
        return y, right

    def _wrapped(self, text, width, font, size):
        def fits(line):
            return pdfmetrics.stringWidth(line, font, size) <= width

        line, space = "", " " if " " in text else ""
        for word in text.split() if space else text:
            if not line or fits(line + space + word):
                line += space * bool(line) + word
            elif (
                self.hyphenates and len(word) > 7 and word.isalpha() and fits(f"{line} {word[:4]}-")
            ):
                yield f"{line} {word[:4]}-"
                line = word[4:]
            else:
                yield line
                line = word
        yield line
