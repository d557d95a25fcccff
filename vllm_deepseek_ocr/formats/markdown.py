"""A page's Markdown, put together from its blocks. `convert` and `/v1/ocr` both use this."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from vllm_deepseek_ocr.assembly.running_headers import split_page
from vllm_deepseek_ocr.formats.block_markdown import block_markdown, is_prose
from vllm_deepseek_ocr.formats.inline import escaped
from vllm_deepseek_ocr.formats.lines import laid_out
from vllm_deepseek_ocr.schema.blocks import Block
from vllm_deepseek_ocr.schema.results import PageResult


@dataclass(frozen=True)
class PageMarkdown:
    header: str
    body: str
    footer: str


def assemble(
    blocks: Sequence[Block],
    *,
    header: bool = False,
    footer: bool = False,
    replacements: Mapping[int, str] | None = None,
) -> PageMarkdown:
    """`header` and `footer` take those out of the body.

    `replacements` gives, by index, the Markdown that stands for a block, such as a link to it.
    """
    given = replacements or {}
    texts = [given[i] if i in given else block_markdown(block) for i, block in enumerate(blocks)]
    parts = split_page(blocks, header=header, footer=footer)
    return PageMarkdown(*(joined((blocks[i], texts[i]) for i in part) for part in parts))


def joined(written: Iterable[tuple[Block, str]]) -> str:
    """From blocks with their Markdown. A renderer takes neighbouring items for one list."""
    runs = groupby((one for one in written if one[1]), key=lambda one: is_prose(one[0]))
    texts = ((has_lists, paragraphs(text for _, text in run)) for has_lists, run in runs)
    return paragraphs(laid_out(text) if has_lists else text for has_lists, text in texts)


def page_markdown(blocks: Sequence[Block]) -> str:
    """Running headers and footers are left out, unless the page has nothing else."""
    return assemble(blocks, header=True, footer=True).body or assemble(blocks).body


def with_markdown(page: PageResult) -> PageResult:
    return replace(page, markdown=page_markdown(page.blocks))


def with_warning(page: PageResult, markdown: str) -> str:
    """A page that was not read whole says so at its top."""
    if page.is_whole:
        return markdown
    reason = escaped(" ".join((page.reason or "").split()))
    return paragraphs([f"> **Page {page.number}: {page.status}.** {reason}", markdown])


def paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))
