"""The one parser of a block's text: its formulas, code, markup and links.

Every span knows its offsets in the block's own text, so that an edit can go around the markup.
"""

import re
from collections.abc import Callable, Container, Iterator
from typing import Literal, NamedTuple

from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.text import tables

CODE = r"(?<![`\w])`(?P<code>[^`\s](?:[^`\n]*+(?<!\s))?)`(?![`\w])"
TAG = rf"</?(?:{tables.STYLES}|br ?/?)>"  # Any other tag is part of the text.
LIST_MARKER = r"(?:[-+*]|\d{1,9}[.)])"  # As CommonMark defines it.
LINE_BREAK = re.compile(r"\n|<br ?/?>")
_ENTITY = r"&(?:#\w{2,6}|[a-z]{2,6});"
_MARKUP = re.compile(rf"{TAG}|{_ENTITY}|(?<=\])\([^()\s]*+\)")  # The last is a link's target.
# The punctuation and markup that belong to a word, on either side of it.
BEFORE_WORD = re.compile(rf"(?:{LINE_BREAK.pattern}|{_ENTITY}|\W)*+")
AFTER_WORD = re.compile(rf"(?:</\w+>|{_ENTITY}|[^\w\s<])*")
_PART_OF_MARKUP = re.compile(rf"[*`$\\<>\n]|{_ENTITY}|(?<![^\W_])_|_(?![^\W_])|~~")
_WHOLE_MARKUP = re.compile(rf"(\*\*?)[^*]+\1|<(\w+)>[^<]*</\2>|{LINE_BREAK.pattern}|{_ENTITY}")

# After a dollar sign, a price: an amount and then a word, or an amount and then "US$ 10".
_PRICE = r"\d[\d.,]*+ (?![a-z]{2,3}(?:[$^]| [+=] ))\(?[A-Za-z]{2}|\d[^$\n]*+(?<=[A-Z])\$ \d"
# Escapes and code are matched only to be skipped. Each kind of formula stops at the next opening
# mark of its kind, which keeps the search linear.
_FORMULA = re.compile(
    rf"\\[\\$]|{CODE}"
    r"|\\\((?P<inline>(?:[^\\]|\\[^()])++)\\\)"
    r"|\\\[(?P<display>(?:[^\\]|\\[^\[\]])++)\\\]"
    r"|\$\$(?P<dollars>[^$]++)\$\$"
    rf"|(?<![A-Za-z0-9])\$(?=\S)(?!{_PRICE})(?P<dollar>[^$\n]++)"
    r"(?<![\s\\])\$(?!\d)"
)
# The text between two currency signs often starts or ends in mid-air, as "5-" in "$5-$x" does.
_BROKEN_OFF = re.compile(r"\A[)\],.;:/?]|(?<![\^_\\])[(\[/,:;=+\-\u2013]\Z")
_CLAUSE = re.compile(r"(?=.*(?:(?<![\w:.\\])\\[A-Za-z]|\^)).*[,;:]")  # As in "$\alpha,$".
_PROSE = re.compile(r"\b[^\W\d_]{2,}+[,.]? [^\W\d_]{2}| [^\W\d_]{2,}+ |[\u3040-\u9fff]")
_MATHS = re.compile(r"[\\^_=<>]")
_COMMAND = re.compile(r"\\(?:begin|end)\{[^{}]*+\}|\\[A-Za-z]+")

# On its way to an output, a link is held in the text between three of Unicode's noncharacters,
# with its address in hexadecimal. It then stays on its words when the text is joined or escaped.
LINK_START, LINK_ADDRESS, LINK_END = "\ufdd0", "\ufdd1", "\ufdd2"
_LINK_MARKS = LINK_START + LINK_ADDRESS + LINK_END
LONGEST_LINK = 9000  # Characters that hold a link with the longest address that a page may have.
_LINK = re.compile(rf"{LINK_START}([^{_LINK_MARKS}]*+){LINK_ADDRESS}([0-9a-f]*+){LINK_END}")
# A footnote's mark is a link to the note's label. No address from a PDF starts like this.
NOTE = "note:"
_NOTE_MARK = re.compile(
    rf"{LINK_START}[^{_LINK_MARKS}]*+{LINK_ADDRESS}{NOTE.encode().hex()}([0-9a-f]*+){LINK_END}"
)
_LINK_PARTS = re.compile(rf"{LINK_ADDRESS}[0-9a-f]*+{LINK_END}|[{_LINK_MARKS}]")


class Span(NamedTuple):
    """A stretch of a text that is not plain words."""

    kind: Literal["formula", "markup"]
    start: int
    end: int


class Formula(NamedTuple):
    start: int
    end: int
    latex: str  # Without the marks that open and close it.
    is_displayed: bool


class Part(NamedTuple):
    """A block's whole text, or one cell of a table. Offsets are in the block's text."""

    start: int
    end: int
    spans: tuple[Span, ...] = ()
    row: int = 0


def find_formulas(text: str) -> Iterator[Formula]:
    position = 0
    while found := _FORMULA.search(text, position):
        kind, position = found.lastgroup, found.end()
        if kind in ("dollar", "dollars") and not _is_formula(found[kind]):
            position = found.start(kind)
        elif kind and kind != "code":
            yield Formula(*found.span(), found[kind], kind in ("display", "dollars"))


def _is_formula(content: str) -> bool:
    """Whether the text between two dollar signs is a formula, and not between two prices."""
    is_prose = _PROSE.search(content) and not _MATHS.search(content)
    is_broken_off = _BROKEN_OFF.search(content) and not _CLAUSE.fullmatch(content)
    return bool(content.strip()) and not (is_prose or is_broken_off)


def parts_of(block: Block) -> list[Part]:
    """Return a part for each cell of a table, none for a figure, and one for any other block."""
    text = block.text
    match block.type:
        case "figure":
            return []
        case "code":
            return [Part(0, len(text))]
        case "formula":
            return [Part(0, len(text), (Span("formula", 0, len(text)),))]
        case "table":
            cells = tables.find_cells(text)
            return [Part(a, b, _spans(text[a:b], a), row) for row, a, b in cells]
    return [Part(0, len(text), _spans(text, 0))]


def _spans(text: str, offset: int) -> tuple[Span, ...]:
    spans, position = [], 0
    formulas = [(one.start, one.end) for one in find_formulas(text)]
    for start, end in (*formulas, (len(text), len(text))):
        for found in _MARKUP.finditer(text, position, start):
            spans.append(Span("markup", offset + found.start(), offset + found.end()))
        if start < end:
            spans.append(Span("formula", offset + start, offset + end))
        position = end
    return tuple(spans)


def printed_text(block: Block, part: Part) -> str:
    """Return a part's text with its markup and LaTeX commands blanked, which keeps its offsets."""
    pieces, position = [], part.start
    for kind, start, end in part.spans:
        source = block.text[start:end]
        if kind == "formula":
            source = _MARKUP.sub(_blanked, _COMMAND.sub(_blanked, source))
        pieces += [block.text[position:start], source if kind == "formula" else " " * len(source)]
        position = end
    return "".join([*pieces, block.text[position : part.end]])


def prose_only(block: Block) -> str:
    """Return a block's text with its tags, formulas and code blanked, which keeps its offsets."""
    letters = [" "] * len(block.text)
    for start, end, spans, _ in parts_of(block) if block.type != "code" else ():
        letters[start:end] = re.sub(CODE, _blanked, block.text[start:end])
        for span in spans:
            letters[span.start : span.end] = " " * (span.end - span.start)
    return "".join(letters)


def _blanked(found: re.Match[str]) -> str:
    return " " * len(found[0])


def without_markup(text: str) -> str:
    """Return any block's text on one line, without its tags, entities and LaTeX commands."""
    return tables.plain(_MARKUP.sub(" ", _COMMAND.sub(" ", text)))


def without_formatting(text: str) -> str:
    """Remove tags, marks of emphasis and code, and backslashes."""
    return re.sub(r"</?\w+>|[*_`\\]", "", text)


def letters_and_digits(text: str) -> str:
    """Return a key by which to compare texts, whatever their case, spaces and punctuation."""
    return "".join(filter(str.isalnum, text.casefold()))


def has_markup(text: str) -> bool:
    """Whether a piece of a text has a line break, or may have a part of markup or of a formula."""
    return bool(_PART_OF_MARKUP.search(text))


def may_cut_markup(text: str) -> bool:
    """Whether removing this piece of a text may leave half of some markup or formula behind."""
    return has_markup(_WHOLE_MARKUP.sub("", text))


def cuts_formula(text: str) -> bool:
    """Whether a piece of a text opens more inline formulas than it closes, or fewer."""
    return text.count("\\(") != text.count("\\)")


def join_tags(text: str) -> str:
    """Merge neighbours that are raised, lowered or struck alike, as in "<s>a</s> <s>b</s>"."""
    return re.sub(r"</(su[bp]|s)>( ?)<\1>", r"\2", text)


def as_link(text: str, url: str) -> str:
    return f"{LINK_START}{text}{LINK_ADDRESS}{url.encode().hex()}{LINK_END}"


def as_note(mark: str, label: str) -> str:
    """Return a footnote's mark, which every format but Markdown shows raised."""
    return as_link("<sup>" + mark.replace("*", r"\*") + "</sup>", NOTE + label)


def note_labels(text: str) -> list[str]:
    return [bytes.fromhex(label).decode() for label in _NOTE_MARK.findall(text)]


def without_notes(text: str) -> str:
    """Remove the marks of footnotes."""
    return _NOTE_MARK.sub("", text)


def unlinked_notes(text: str, labels: Container[str]) -> str:
    """Make plain superscripts of the marks of these footnotes."""

    def written(mark: re.Match[str]) -> str:
        return without_links(mark[0]) if bytes.fromhex(mark[1]).decode() in labels else mark[0]

    return _NOTE_MARK.sub(written, text)


def outside_link_marks(text: str) -> list[int]:
    """Return the offset of each character that `without_links` keeps."""
    hidden = {at for part in _LINK_PARTS.finditer(text) for at in range(*part.span())}
    return [at for at in range(len(text)) if at not in hidden]


def disarm_links(text: str) -> str:
    """Replace the characters that mark links, so that a model's text cannot forge one."""
    return re.sub(f"[{_LINK_MARKS}]", "\ufffd", text)


def find_links(text: str) -> list[tuple[int, int]]:
    """Return where each link starts and ends, with its marks."""
    return [link.span() for link in _LINK.finditer(text)]


def write_links(text: str, write: Callable[[str, str], str]) -> str:
    """Replace each link with `write(its text, its address)`. Half a link becomes plain text."""
    return without_links(_LINK.sub(lambda one: write(one[1], bytes.fromhex(one[2]).decode()), text))


def without_links(text: str) -> str:
    """Return the text with only the words of its links."""
    return _LINK_PARTS.sub("", text)
