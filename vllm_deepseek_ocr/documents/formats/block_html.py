"""A block as HTML: its Markdown rendered, formulas as MathML, and nothing that runs or loads."""

from html import escape
from typing import Any

import nh3
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin

from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.documents.formats.block_markdown import block_markdown
from vllm_deepseek_ocr.documents.formats.inline import escaped
from vllm_deepseek_ocr.documents.formats.mathml import to_mathml

_TAGS = (
    "p h1 h2 h3 h4 h5 h6 ul ol li blockquote pre code em strong b i u s sub sup br hr "
    "table thead tbody tr th td math mrow mi mn mo mtext mspace mstyle mpadded mphantom menclose "
    "msub msup msubsup mfrac msqrt mroot mover munder munderover mtable mtr mtd"
)
_ATTRIBUTES = "rowspan colspan start display mathvariant stretchy accent linethickness"


def _formula(latex: str, options: dict[str, Any]) -> str:
    return to_mathml(latex, options["display_mode"]) or f"<code>{escape(latex)}</code>"


_MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])
_MARKDOWN.use(dollarmath_plugin, renderer=_formula, double_inline=True, allow_labels=False)
_CLEANER = nh3.Cleaner(tags=set(_TAGS.split()), attributes={"*": set(_ATTRIBUTES.split())})


def block_html(block: Block) -> str:
    if block.type != "table":
        return _cleaned(_MARKDOWN.render(block_markdown(block)))
    rendered = tables.to_html(
        tables.from_html(block.text), lambda text: _MARKDOWN.renderInline(escaped(text))
    )
    return _cleaned(rendered)


def _cleaned(html: str) -> str:
    return _CLEANER.clean(html.encode(errors="replace").decode())  # A lone surrogate is no UTF-8.
