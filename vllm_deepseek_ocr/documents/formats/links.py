"""The links that `assembly` has marked in a text, written as Markdown."""

import re
from html import escape

from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.documents.assembly.links import LINK, url_of, without_links
from vllm_deepseek_ocr.documents.formats.block_markdown import block_markdown

# After "!" a link would be a picture, and after "]" or a backslash no link.
_LINK = re.compile(rf"{LINK.pattern}|[!\]](?={LINK.pattern})|\\.")
_BRACKET = re.compile(r"\\.|[\[\]]")
_IN_ADDRESS = str.maketrans({"(": "%28", ")": "%29", "$": "%24"})


def linked_markdown(block: Block) -> str:
    markdown = block_markdown(block)
    if block.type == "table" and markdown.startswith("<table>"):
        return html_with_links(markdown)
    return written_links(markdown)


def html_with_links(html: str) -> str:
    return without_links(LINK.sub(_as_html, html))


def written_links(markdown: str) -> str:
    return without_links(_LINK.sub(_as_markdown, markdown))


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
