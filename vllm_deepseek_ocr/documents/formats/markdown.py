"""A page's Markdown, put together from its blocks. `convert` and `/v1/ocr` both use this."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from vllm_deepseek_ocr.core.schema import Block, PageResult
from vllm_deepseek_ocr.documents.assembly.links import with_links
from vllm_deepseek_ocr.documents.formats.block_markdown import block_markdown, is_prose
from vllm_deepseek_ocr.documents.formats.inline import escaped
from vllm_deepseek_ocr.documents.formats.line_breaks import laid_out
from vllm_deepseek_ocr.documents.formats.links import linked_markdown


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
