"""Functions that each plant one kind of model error in a right reading, or return None."""

import re
import unicodedata
from dataclasses import dataclass, replace

from testkit.articles import Author
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.reading.checking.tokens import word_count

_PROSE = ("text", "caption", "footnote", "list_item")
_SENTENCE = re.compile(
    r"(?:(?<=[a-z\]\u0430-\u044f\u05d0-\u05ea\ub2e4]\. )|(?<=\u3002)|^)"
    r"[^<>\n]+?(?:\.(?: |$)|\u3002)"
)
_ITEM = re.compile(r"(?<=<br>)[^<>]+<br>|<br>[^<>]+(?=</td>)|(?<=<td>)[^<>]+<br>")
# An item of a list in a cell, or eight to twelve words from the middle of a cell's line.
_PART_OF_CELL = re.compile(_ITEM.pattern + r"|(?<=\w )(?:[^\s<>]+ ){8,12}(?=\w)")
_MARKUP = re.compile(r"[*`$\\<>]|&(?!amp;)#?\w{1,8};|~~")
_LEAST_WORDS = 8  # In a passage.
_WORD = re.compile(
    r"(?<![\w\\{&#</-])(?:[^\W\d_\u4e00-\u9fff]{4,}|\d{2,})(?![\w>;])|[\u4e00-\u9fff]"
)
_NONSENSE = "purple walruses seldom juggle seventeen frozen lanterns beneath quiet volcanoes"
_FORMULA = re.compile(r"\\\(.*?\\\)")


@dataclass(frozen=True)
class Planted:
    blocks: list[Block]
    kind: str
    text: str  # What was taken out, or put in.
    box: tuple[int, int, int, int]  # Of the block that it concerns.


def drop_block(blocks, chance):
    places = [i for i, b in enumerate(blocks) if b.type in _PROSE and b.boxes and _is_long(b.text)]
    if not places:
        return None
    index = chance.choice(places)
    rest = [*blocks[:index], *blocks[index + 1 :]]
    return Planted(rest, "omitted", blocks[index].text, blocks[index].boxes[0])


def drop_sentence(blocks, chance):
    return _change(blocks, chance, _PROSE, _SENTENCE, "omitted", lambda text: "")


def drop_from_cell(blocks, chance):
    return _change(blocks, chance, ("table",), _PART_OF_CELL, "omitted", lambda text: "")


def drop_rows(blocks, chance):
    rows = re.compile(r"(?<=</tr>)(?:<tr>.*?</tr>){2}")
    return _change(blocks, chance, ("table",), rows, "omitted", lambda text: "")


def invent_sentence(blocks, chance):
    return _invent(blocks, chance, _PROSE, _SENTENCE)


def invent_in_cell(blocks, chance):
    return _invent(blocks, chance, ("table",), _PART_OF_CELL)


def _invent(blocks, chance, types, pattern):
    words = _NONSENSE.split()
    extra = " ".join(chance.sample(words, 9)).capitalize() + ". "
    planted = _change(blocks, chance, types, pattern, "invented", lambda text: extra + text)
    return planted and replace(planted, text=extra)


def invent_block(blocks, chance):
    """Add a paragraph whose box is a strip of the left margin, where nothing is printed."""
    text, box = Author(chance.random()).paragraph(), (4, 300, 40, 700)
    index = chance.randint(0, len(blocks))
    new = [*blocks[:index], Block("text", (box,), text), *blocks[index:]]
    return Planted(new, "invented", text, box)


def double_block(blocks, chance):
    if planted := drop_block(blocks, chance):
        index = next(i for i, block in enumerate(blocks) if block.text == planted.text)
        return replace(planted, blocks=[*blocks[: index + 1], *blocks[index:]], kind="invented")
    return None


def misread(blocks, chance):
    def spoil(word):
        at = chance.randrange(len(word))
        bare = unicodedata.normalize("NFD", word).encode("ascii", "ignore").decode()
        if len(bare) == len(word) and bare != word:
            return bare
        if word.isdigit():
            return f"{word[:at]}{(int(word[at]) + chance.randint(1, 9)) % 10}{word[at + 1 :]}"
        other = chr(ord(word[at]) + (1 if chr(ord(word[at]) + 1).isalpha() else -1))
        slips = [other, other, word[at] + other, ""] if len(word) > 1 else [other]
        return word[:at] + chance.choice(slips) + word[at + 1 :]

    return _change(blocks, chance, (*_PROSE, "table", "heading"), _WORD, "misread", spoil)


def _change(blocks, chance, types, pattern, kind, new_text):
    places = [
        (index, found)
        for index, block in enumerate(blocks)
        if block.type in types and block.boxes
        for found in pattern.finditer(_FORMULA.sub(lambda f: "\\" * len(f[0]), block.text))
        if kind == "misread" or (_is_long(found[0]) and found[0] != block.text)
    ]
    if not places:
        return None
    index, found = chance.choice(places)
    old = blocks[index]
    text = (old.text[: found.start()] + new_text(found[0]) + old.text[found.end() :]).strip()
    new = [*blocks[:index], replace(old, text=text), *blocks[index + 1 :]]
    return Planted(new, kind, _plain(found[0]), old.boxes[0])


def _is_long(text):
    """Say whether this is a passage without formulas, which no PDF's text can give back."""
    text = _plain(re.sub("</?sup>", "", text))
    return word_count(text) >= _LEAST_WORDS and not _MARKUP.search(text)


def _plain(text):
    return " ".join(re.sub(r"</?t[dhr][^<>]*>|<br>", " ", text).split())
