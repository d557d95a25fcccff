"""A block as paragraphs and styled runs, for the formats that are not Markdown.

They are parsed from our own Markdown, so that every format shows the same text.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from markdown_it import MarkdownIt
from markdown_it.token import Token
from mdit_py_plugins.dollarmath import dollarmath_plugin

from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.text.spans import NOTE
from vllm_deepseek_ocr.documents.assembly.elements import Element
from vllm_deepseek_ocr.documents.formats.inline import escaped
from vllm_deepseek_ocr.documents.formats.markdown import linked_markdown, markdown_with_links

_MARKDOWN = MarkdownIt("commonmark", {"maxNesting": 200}).enable("strikethrough")
_MARKDOWN.disable(["html_block", "code", "reference"])
_MARKDOWN.use(dollarmath_plugin, double_inline=True, allow_labels=False)
_MARKDOWN.disable("math_block")
_LONGEST_ALT = 150
_STYLES = {"strong": "b", "em": "i"}
_UNWRITABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Run:
    text: str
    styles: frozenset[str] = frozenset()  # Of b, i, u, s, sub, sup and code.
    url: str | None = None
    is_formula: bool = False
    note: str | None = None  # If it is a footnote's mark, that note's label.


@dataclass(frozen=True)
class Paragraph:
    runs: list[Run]
    depth: int = 0  # How many lists it is in.
    marker: str = ""  # If it starts an item: "-", or its number with "." or ")".


def paragraphs_of(block: Block) -> Iterator[Paragraph]:
    """Split a block of prose into its paragraphs and list items."""
    depth, marker = 0, ""
    for token in _MARKDOWN.parse(writable(linked_markdown(block))):
        if token.tag in ("ul", "ol"):
            depth += token.nesting
        elif token.type == "list_item_open":
            marker = token.info + token.markup if token.info else "-"
        elif token.type == "inline":
            yield Paragraph(list(_runs(token)), depth, marker)
            marker = ""


def runs_of(text: str) -> list[Run]:
    """Split the text of a heading or a cell into runs, keeping its line breaks."""
    markdown = "<br>".join(markdown_with_links(escaped(writable(text))).splitlines())
    return [run for token in _MARKDOWN.parseInline(markdown) for run in _runs(token)]


def alt_text(figure: Element) -> str:
    """Return a figure's caption as plain words, cut to a length that suits a screen reader."""
    words = " ".join(plain(runs_of(figure.caption)).split())
    return words if len(words) <= _LONGEST_ALT else words[: _LONGEST_ALT - 1] + "\u2026"


def plain(runs: Iterable[Run]) -> str:
    return "".join(f"${run.text}$" if run.is_formula else run.text for run in runs)


def writable(text: str) -> str:
    """Replace the characters that XML or UTF-8 cannot hold."""
    return _UNWRITABLE.sub(lambda found: " " if found[0].isspace() else "\ufffd", text)


def _runs(inline: Token) -> Iterator[Run]:
    styles, url = frozenset[str](), None
    for token in inline.children or ():
        tag, opens = token.tag, token.nesting > 0
        if token.type == "html_inline":
            tag, opens = token.content.strip("</ >"), token.content[1] != "/"
        if tag == "a":
            url = str(token.attrs["href"]) if opens else None
        elif tag == "br":
            yield Run(" " if token.type == "softbreak" else "\n", styles, url)
        elif token.nesting or token.type == "html_inline":
            own = {_STYLES.get(tag, tag)}
            styles = styles | own if opens else styles - own
        elif token.content:
            own = {"code"} if tag == "code" else set()
            run = Run(writable(token.content), styles | own, url, is_formula=tag == "math")
            is_note = url and url.startswith(NOTE)
            yield replace(run, url=None, note=url.removeprefix(NOTE)) if url and is_note else run
