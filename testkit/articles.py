"""Seeded pages in many layouts and scripts, each with its right reading."""

import random
import re

from testkit.data import ROOT
from testkit.typesetting import HEIGHT, WIDTH, Typesetter, font_with

# Ordinary English, with the repeated phrases of real prose.
_WORDS = re.findall(r"\b[a-z]{2,}\b", (ROOT / "LICENSE").read_text())
_NAMES = ("Müller", "Dvorák", "Françoise", "Núñez", "Okafor", "Søren", "Lindqvist", "Tanaka")
_CHINESE = "".join(map(chr, range(0x4E00, 0x4E00 + 400)))
_HEBREW = "".join(map(chr, range(0x5D0, 0x5EB)))
SCRIPTS = ("latin", "latin", "latin", "ligatures", "chinese", "hebrew")


class Author:
    def __init__(self, seed, script="latin"):
        self.chance, self.script = random.Random(seed), script

    def words(self, count):
        chance = self.chance
        if self.script == "chinese":
            return "".join(chance.choices(_CHINESE, k=2 * count))
        if self.script == "hebrew":
            words = ("".join(chance.choices(_HEBREW, k=chance.randint(2, 7))) for _ in range(count))
            return " ".join(words)
        starts = (chance.randrange(len(_WORDS) - 3) for _ in range(count))
        words = [word for start in starts for word in _WORDS[start : start + 3]][:count]
        return " ".join([words[0].capitalize(), *words[1:]])

    def sentence(self):
        chance, text = self.chance, self.words(self.chance.randint(9, 18))
        if self.script in ("chinese", "hebrew"):
            return text + ("\u3002" if self.script == "chinese" else ".")
        number = chance.randint(10, 99)
        endings = [f" [{number}]", f" by {chance.choice(_NAMES)}", f" at {number}.5 mm", "", ""]
        return f"{text}{chance.choice([*endings, f' in doi:10.1145/{number}437.3{number}'])}."

    def paragraph(self, most=5):
        sentences = (self.sentence() for _ in range(self.chance.randint(1, most)))
        return ("" if self.script == "chinese" else " ").join(sentences)

    def table(self, columns):
        chance = self.chance
        head = [self.words(1) for _ in range(columns)]
        if chance.random() < 0.5 or self.script == "hebrew":
            cells = [[[self.sentence() for _ in range(2)] for _ in range(2)] for _ in range(2)]
            return [head[:2], *cells]
        numbers = ([f"{chance.uniform(0, 99):.1f}" for _ in head[1:]] for _ in range(5))
        return [head, *([self.words(2), *row] for row in numbers)]


def write_article(path, seed, script=None):
    """One page. Gives its blocks, which leave out its running header and its number."""
    chance = random.Random(seed)
    author = Author(seed, script or SCRIPTS[seed % len(SCRIPTS)])
    page = Typesetter(
        path,
        font_for(author.script, chance),
        size=chance.choice([9, 10, 11]),
        leading=chance.choice([1.2, 1.3, 1.5]),
        turn=chance.choice([0, 0, 0, 0, 0, 90, 180, 270]),
    )
    page.hyphenates = author.script in ("latin", "ligatures") and chance.random() < 0.5
    page.right_to_left = author.script == "hebrew"
    if chance.random() < 0.7:
        page.label(author.words(chance.randint(3, 10)).title(), 60, chance.choice([35, 48]))
    page.label(str(seed + 1), WIDTH / 2, HEIGHT - 35, 9)
    page.paragraph(author.words(5), "heading", 1.5 * page.size)
    columns, top = chance.choice([1, 1, 2, 2, 3]), page.y
    for column in range(columns)[:: -1 if page.right_to_left else 1]:
        page.column(column, columns, top)
        _fill(page, author, has_room=columns < 3)
    for number in range(1, chance.choice([0, 1, 2]) + 1):
        page.y = max(page.y, HEIGHT - 140)
        mark = str(number) * (not page.right_to_left)
        page.paragraph(author.words(10) + ".", "footnote", 0.8 * page.size, mark=mark)
    page.save()
    return page.blocks


def _fill(page, author, has_room):
    while (room := HEIGHT - 150 - page.y) > 25_000 / page.width:
        is_roomy, luck = has_room and room > 70_000 / page.width + 100, author.chance.random()
        if is_roomy and luck < 0.2:
            page.table(author.table(5 if page.width > 300 else 3), author.chance.random() < 0.6)
        elif is_roomy and luck < 0.3:
            page.chart([author.chance.randint(10, 80) for _ in range(6)], author.words(4))
            page.paragraph(author.sentence(), "caption")
        else:
            text = author.paragraph(most=max(1, min(5, int(room * page.width / 13_000))))
            has_ligatures = author.script == "ligatures"
            printed = (
                text.replace("fi", "\ufb01").replace("fl", "\ufb02") if has_ligatures else text
            )
            page.paragraph(text, printed=printed)


def font_for(script, chance):
    if script == "latin":
        return chance.choice(["Times-Roman", "Helvetica"])
    letters = {"ligatures": "", "chinese": _CHINESE + "\u3002", "hebrew": _HEBREW}[script]
    shapes = "MW@%" if script == "chinese" else "abdeghknopqsu"
    return font_with(script, {one: shapes[ord(one) % len(shapes)] for one in letters})
