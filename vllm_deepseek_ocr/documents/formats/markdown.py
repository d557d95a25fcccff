"""Blocks and pages as CommonMark that shows what is printed, for `convert` and `/v1/ocr`."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from html import escape
from itertools import groupby

from vllm_deepseek_ocr.core.schema import Block, PageResult
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.text.spans import (
    CODE,
    LINK_ADDRESS,
    LINK_END,
    LINK_START,
    NOTE,
    write_links,
)
from vllm_deepseek_ocr.documents.assembly.links import with_links
from vllm_deepseek_ocr.documents.formats.inline import escaped
from vllm_deepseek_ocr.documents.formats.latex import (
    harmless,
    split_at_formulas,
    without_live_commands,
)
from vllm_deepseek_ocr.documents.formats.line_breaks import laid_out

# Signs that could act at a link's edge: as a picture, an escape, or a tag or link of the page's own
# if the link was cut and is dropped. Both patterns also match escapes, in order to skip them.
_AT_LINK_EDGE = re.compile(rf"(?P<mark>[!<\]\\])(?=[{LINK_START}{LINK_ADDRESS}])|\\.")
# What would make a footnote's mark of the page's own text, or a link or definition of a real mark.
_LIKE_NOTE = re.compile(
    rf"{CODE}|\$[^$\n]+\$|\\."
    rf"|(?P<mark>(?<=[\[{LINK_START}])\^|(?<={LINK_END})[(\[]|\^(?=[\[{LINK_START}]))"
)
_BRACKET = re.compile(r"(?P<mark>[\[\]])|\\.")
_IN_ADDRESS = str.maketrans({"(": "%28", ")": "%29", "$": "%24"})
_NOT_PROSE = ("figure", "heading", "table", "formula", "code")
Written = Iterable[tuple[Block, str]]  # Blocks, each with its Markdown.


def block_markdown(block: Block) -> str:
    if block.type == "figure":
        return "\n\n".join(f"![]({path})" for path in block.images)
    if not block.text.strip():
        return ""
    match block.type:
        case "heading":
            text = re.sub(r"(?<= )(?=#++$)", r"\\", escaped(" ".join(block.text.split())))
            return f"{'#' * (block.level or 2)} {text}"
        case "table":
            return _table(tables.from_html(block.text))
        case "formula":
            return f"$$\n{harmless(block.text)}\n$$"
        case "code":
            fence = "`" * max([2, *map(len, re.findall("`+", block.text))]) + "`"
            return f"{fence}\n{block.text}\n{fence}"
        case "list_item" if not re.match(r"\d{1,9}[.)] |[-*] ", block.text):
            return laid_out(f"- {escaped(block.text.lstrip('•·●▪ '))}")
        case "list_item" if block.text.startswith("* ") and "\n* " not in block.text:
            return laid_out(f"- {escaped(block.text[2:])}")
    return laid_out(escaped(block.text))


def _table(table: tables.Table) -> str:
    """Write a pipe table, or HTML if cells span, rows differ in length or a formula has bars."""
    is_special = any(c.rows > 1 or c.columns > 1 or "\\|" in c.text for row in table for c in row)
    if is_special or len(set(map(len, table))) != 1:
        return tables.to_html([[replace(c, text=_html_cell(c.text)) for c in row] for row in table])
    head, *body = ([_pipe_cell(cell.text) for cell in row] for row in table)
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def _html_cell(text: str) -> str:
    """Make a cell's formulas harmless, including any that only a renderer would take for one."""
    parts = list(split_at_formulas(text))
    text = "".join(prose + formula for prose, formula in parts)
    # Leave a path such as C:\data alone. Apart from \let, a command needs braces to act.
    may_act = any(re.search(r"\{|let\b", prose) for prose, _ in parts)
    return without_live_commands(text) if "$" in text and may_act else text


def _pipe_cell(text: str) -> str:
    return "<br>".join(escaped(text).replace("|", "\\|").splitlines())


def linked_markdown(block: Block, with_notes: bool = False) -> str:
    """Write a block whose links are marked. `with_notes` writes a footnote's mark as "[^1]"."""
    markdown = block_markdown(block)
    if is_html(block, markdown):
        return html_with_links(markdown)
    return markdown_with_links(markdown, with_notes and block.type not in ("code", "formula"))


def is_html(block: Block, markdown: str) -> bool:
    return block.type == "table" and markdown.startswith("<table>")


def html_with_links(html: str) -> str:
    return write_links(html, lambda text, url: f'<a href="{escape(url)}">{text}</a>')


def markdown_with_links(markdown: str, with_notes: bool = False) -> str:
    def written(text: str, url: str) -> str:
        is_note = with_notes and url.startswith(NOTE)
        return f"[^{url.removeprefix(NOTE)}]" if is_note else _markdown_link(text, url)

    markdown = _AT_LINK_EDGE.sub(_as_entity, markdown)
    return write_links(_LIKE_NOTE.sub(_as_entity, markdown) if with_notes else markdown, written)


def _markdown_link(text: str, url: str) -> str:
    address = re.sub(r"&(?=#?\w+;)", "&amp;", url.translate(_IN_ADDRESS))
    return f"[{_BRACKET.sub(_as_entity, text)}]({address})"


def _as_entity(found: re.Match[str]) -> str:
    return f"&#{ord(found[0])};" if found["mark"] else found[0]


@dataclass(frozen=True)
class PageMarkdown:
    header: str
    body: str
    footer: str


def page_parts(written: Written, *, header: bool, footer: bool) -> PageMarkdown:
    """Join a page's blocks. `header` and `footer` say whether to take those out of the body."""
    parts: dict[str, list[tuple[Block, str]]] = {"page_header": [], "body": [], "page_footer": []}
    taken_out = {"page_header": header, "page_footer": footer}
    for block, text in written:
        parts[block.type if taken_out.get(block.type) else "body"].append((block, text))
    return PageMarkdown(*map(join_blocks, parts.values()))


def join_blocks(written: Written) -> str:
    """Join blocks. Neighbouring prose is laid out together, since its items may form one list."""
    runs = groupby((one for one in written if one[1]), key=lambda one: one[0].type in _NOT_PROSE)
    texts = ((is_other, paragraphs(text for _, text in run)) for is_other, run in runs)
    return paragraphs(text if is_other else laid_out(text) for is_other, text in texts)


def page_markdown(blocks: Sequence[Block], write: Callable[[Block], str] = block_markdown) -> str:
    """Write a page without its running headers and footers, unless it has nothing else."""
    written = [(block, write(block)) for block in blocks]
    return page_parts(written, header=True, footer=True).body or join_blocks(written)


def with_markdown(page: PageResult) -> PageResult:
    return replace(page, markdown=page_markdown(with_links(page), linked_markdown))


def with_warning(page: PageResult, markdown: str) -> str:
    """Put a warning above the Markdown of a page that was not read whole."""
    if page.is_whole:
        return markdown
    reason = escaped(" ".join((page.reason or "").split()))
    return paragraphs([f"> **Page {page.number}: {page.status}.** {reason}", markdown])


def paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))
