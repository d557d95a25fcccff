"""The review page's HTML, made of the templates, styles and scripts beside this file."""

import base64
import hashlib
from collections import Counter
from functools import cache
from html import escape
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import nh3
from markdown_it import MarkdownIt
from markupsafe import Markup
from mdit_py_plugins.dollarmath import dollarmath_plugin

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import STATUSES, Block, PageResult, Status, encoded
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.documents.formats.inline import escaped
from vllm_deepseek_ocr.documents.formats.latex import to_mathml
from vllm_deepseek_ocr.documents.formats.markdown import block_markdown
from vllm_deepseek_ocr.documents.formats.writing import Order

_TAGS = (
    "p h1 h2 h3 h4 h5 h6 ul ol li blockquote pre code em strong b i u s sub sup br hr "
    "table thead tbody tr th td math mrow mi mn mo mtext mspace mstyle mpadded mphantom menclose "
    "msub msup msubsup mfrac msqrt mroot mover munder munderover mtable mtr mtd"
)
_ATTRIBUTES = "rowspan colspan start display mathvariant stretchy accent linethickness"
_CHECKED = {
    "pdf_text": "Checked against the PDF's text.",
    "tesseract": "Checked against Tesseract.",
    "ink": "Checked against its ink.",
}


def _formula(latex: str, options: dict[str, Any]) -> str:
    return to_mathml(latex, options["display_mode"]) or f"<code>{escape(latex)}</code>"


_MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])
_MARKDOWN.use(dollarmath_plugin, renderer=_formula, double_inline=True, allow_labels=False)
_CLEANER = nh3.Cleaner(tags=set(_TAGS.split()), attributes={"*": set(_ATTRIBUTES.split())})


def block_html(block: Block) -> str:
    """Render a block's Markdown, with formulas as MathML and nothing that runs or loads."""
    if block.type == "table":
        rows = tables.from_html(block.text)
        html = tables.to_html(rows, lambda text: _MARKDOWN.renderInline(escaped(text)))
    else:
        html = _MARKDOWN.render(block_markdown(block))
    return _CLEANER.clean(html.encode(errors="replace").decode())  # Replaces lone surrogates.


@cache
def macros(name: str) -> Any:
    """Return the macros of a template, which escape all that they are given."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(str(__package__), "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["json"] = lambda value: encoded(value).decode()
    return environment.get_template(name).module


def own_file(*names: str) -> Markup:
    files = resources.files(__package__)
    return Markup("\n".join(files.joinpath(name).read_text("utf-8") for name in names))


def review_script() -> Markup:
    return own_file("changes.js", "viewer.js", "editor.js")


def policy(*scripts: str) -> str:
    """Return a Content-Security-Policy that loads nothing, and runs only these scripts."""
    digests = (base64.b64encode(hashlib.sha256(one.encode()).digest()).decode() for one in scripts)
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests) or "'none'"
    sources = f"img-src data:; style-src 'unsafe-inline'; script-src {allowed}"
    return f"default-src 'none'; base-uri 'none'; form-action 'none'; {sources}"


class _Entry(NamedTuple):
    """What the list of pages shows of one page."""

    number: int
    status: Status
    is_doubtful: bool
    findings: int


def review_start(order: Order) -> bytes:
    """Return all that comes before the first page: the controls, the list of pages, the script."""
    info, corrections = order.info, order.material.corrections
    pages = order.material.pages()
    entries = [_Entry(one.number, one.status, one.is_doubtful, len(one.findings)) for one in pages]
    counts, script = Counter(one.status for one in entries), review_script()
    standing = {one.place: one.text for one in corrections.all}
    saved = {
        "about": {"source": info.source, "sha256": info.sha256},
        "versions": [*(one for one in corrections.versions if one != info.sha256), info.sha256],
        "taken": corrections.ids,
        "corrections": [one.as_json() for one in corrections.all],
    }
    html = macros("page.html").start(
        name=info.source,
        style=own_file("common.css", "page.css"),
        script=script,
        policy=policy(script),
        statuses=[(status, counts[status]) for status in STATUSES if counts[status]],
        entries=entries,
        saved=saved,
        unfit=order.material.unfit(),
        conflicts=[(standing[one.place], one) for one in corrections.conflicts],
        version=order.version,
    )
    return str(html).encode(errors="replace")


def review_section(page: PageResult, picture: bytes) -> bytes:
    notes = [page.file, f"Turned by {page.rotation}°." if page.rotation else None]
    notes += [_CHECKED.get(page.checked_against or ""), page.model and f"Read by {page.model}."]
    boxes = [(box, f"b{i}", str(b.type)) for i, b in enumerate(page.blocks) for box in b.boxes]
    for index, one in enumerate(page.findings):
        boxes.append((one.box, f"f{index}", f"finding{' repaired' * one.repaired}"))
    # Large boxes first, so that the small ones on top of them can be reached.
    boxes.sort(key=lambda item: -item[0].area)
    html = macros("page.html").section(
        page=page,
        notes=" ".join(filter(None, notes)),
        picture=Markup(base64.b64encode(picture).decode()),
        boxes=[(_place(box, page), name, kind) for box, name, kind in boxes if picture],
        blocks=[(one, Markup("" if one.images else block_html(one))) for one in page.blocks],
    )
    return str(html).encode(errors="replace")


def _place(box: Box, page: PageResult) -> str:
    """Return the CSS that puts a box on the page's picture."""
    return (
        f"left:{box.left / page.width:.2%};top:{box.top / page.height:.2%};"
        f"width:{box.width / page.width:.2%};height:{box.height / page.height:.2%}"
    )
