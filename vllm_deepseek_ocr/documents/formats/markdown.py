"""A page's Markdown, put together from its blocks. `convert` and `/v1/ocr` both use this."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from html import escape
from itertools import groupby

from vllm_deepseek_ocr.core.schema import Block, PageResult
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.documents.assembly.links import LINK, url_of, with_links, without_links
from vllm_deepseek_ocr.documents.formats.inline import escaped
from vllm_deepseek_ocr.documents.formats.latex import (
    harmless,
    split_at_formulas,
    without_live_commands,
)
from vllm_deepseek_ocr.documents.formats.line_breaks import laid_out

# After "!" a link would be a picture, and after "]" or a backslash no link.
_LINK_OR_SIGN = re.compile(rf"{LINK.pattern}|[!\]](?={LINK.pattern})|\\.")
_BRACKET = re.compile(r"\\.|[\[\]]")
_IN_ADDRESS = str.maketrans({"(": "%28", ")": "%29", "$": "%24"})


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


def is_prose(block: Block) -> bool:
    return block.type not in ("figure", "heading", "table", "formula", "code")


def _table(table: tables.Table) -> str:
    """With pipes, unless cells span, a formula has a norm's bars, or rows differ in length."""
    is_special = any(c.rows > 1 or c.columns > 1 or "\\|" in c.text for row in table for c in row)
    if is_special or len(set(map(len, table))) != 1:
        return tables.to_html([[replace(c, text=_html_cell(c.text)) for c in row] for row in table])
    head, *body = ([_pipe_cell(cell.text) for cell in row] for row in table)
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def _html_cell(text: str) -> str:
    """A renderer may see a formula in HTML where we see none."""
    parts = list(split_at_formulas(text))
    text = "".join(prose + formula for prose, formula in parts)
    # Only \let does anything without an argument in braces, and a path has none.
    may_act = any(re.search(r"\{|let\b", prose) for prose, _ in parts)
    return without_live_commands(text) if "$" in text and may_act else text


def _pipe_cell(text: str) -> str:
    return "<br>".join(escaped(text).replace("|", "\\|").splitlines())


def linked_markdown(block: Block) -> str:
    markdown = block_markdown(block)
    if block.type == "table" and markdown.startswith("<table>"):
        return html_with_links(markdown)
    return written_links(markdown)


def html_with_links(html: str) -> str:
    return without_links(LINK.sub(_as_html, html))


def written_links(markdown: str) -> str:
    return without_links(_LINK_OR_SIGN.sub(_as_markdown, markdown))


def _as_html(link: re.Match[str]) -> str:
    return f'<a href="{escape(url_of(link))}">{link[1]}</a>'


def _as_markdown(found: re.Match[str]) -> str:
    if found[1] is None:
        return found[0] if len(found[0]) == 2 else f"&#{ord(found[0])};"
    text = _BRACKET.sub(
        lambda mark: mark[0] if len(mark[0]) == 2 else f"&#{ord(mark[0])};", found[1]
    )
    address = re.sub(r"&(?=#?\w+;)", "&amp;", url_of(found).translate(_IN_ADDRESS))
    return f"[{text}]({address})"


@dataclass(frozen=True)
class PageMarkdown:
    header: str
    body: str
    footer: str


def assemble(written: Iterable[tuple[Block, str]], *, header: bool, footer: bool) -> PageMarkdown:
    """From blocks with their Markdown. `header` and `footer` take those out of the body."""
    parts: dict[str, list[tuple[Block, str]]] = {"page_header": [], "body": [], "page_footer": []}
    taken_out = {"page_header": header, "page_footer": footer}
    for block, text in written:
        parts[block.type if taken_out.get(block.type) else "body"].append((block, text))
    return PageMarkdown(*map(joined, parts.values()))


def joined(written: Iterable[tuple[Block, str]]) -> str:
    """From blocks with their Markdown. A renderer takes neighbouring items for one list."""
    runs = groupby((one for one in written if one[1]), key=lambda one: is_prose(one[0]))
    texts = ((has_lists, paragraphs(text for _, text in run)) for has_lists, run in runs)
    return paragraphs(laid_out(text) if has_lists else text for has_lists, text in texts)


def page_markdown(blocks: Sequence[Block], write: Callable[[Block], str] = block_markdown) -> str:
    """Running headers and footers are left out, unless the page has nothing else."""
    written = [(block, write(block)) for block in blocks]
    return assemble(written, header=True, footer=True).body or joined(written)


def with_markdown(page: PageResult) -> PageResult:
    return replace(page, markdown=page_markdown(with_links(page), linked_markdown))


def with_warning(page: PageResult, markdown: str) -> str:
    """A page that was not read whole says so at its top."""
    if page.is_whole:
        return markdown
    reason = escaped(" ".join((page.reason or "").split()))
    return paragraphs([f"> **Page {page.number}: {page.status}.** {reason}", markdown])


def paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))
