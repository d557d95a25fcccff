"""The review page's HTML, made of the templates, styles and scripts beside this file."""

import base64
import hashlib
from collections import Counter
from dataclasses import asdict
from functools import cache, partial
from html import escape
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import nh3
from latex2mathml.symbols_parser import SYMBOLS
from markdown_it import MarkdownIt
from markupsafe import Markup
from mdit_py_plugins.dollarmath import dollarmath_plugin

from vllm_deepseek_ocr.core.schema import STATUSES, Block, Finding, PageResult, Status, encoded
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.words import Words
from vllm_deepseek_ocr.documents.corrections.ledger import TYPES, reading_digest
from vllm_deepseek_ocr.documents.formats.inline import escaped
from vllm_deepseek_ocr.documents.formats.latex import to_mathml
from vllm_deepseek_ocr.documents.formats.markdown import block_markdown
from vllm_deepseek_ocr.documents.formats.review.fields import listed_fields
from vllm_deepseek_ocr.documents.formats.review.findings import Spot, spot_of
from vllm_deepseek_ocr.documents.formats.writing import Order
from vllm_deepseek_ocr.documents.storage.pages import stored_page
from vllm_deepseek_ocr.reading.rendering.rendering import printed_words
from vllm_deepseek_ocr.reading.rendering.sources import Source

_TAGS = (
    "p h1 h2 h3 h4 h5 h6 ul ol li blockquote pre code em strong b i u s sub sup br hr "
    "table thead tbody tr th td math mrow mi mn mo mtext mspace mstyle mpadded mphantom menclose "
    "msub msup msubsup mfrac msqrt mroot mover munder munderover mtable mtr mtd"
)
_ATTRIBUTES = "rowspan colspan start display mathvariant stretchy accent linethickness"
_SCRIPTS = "changes marks latex tables viewer record blocks editor findings fields drawing controls"
_LAST_SYMBOL = 0x27FF  # Later signs are rare, and would only make each page larger.
_CHECKED = {
    "pdf_text": "Compared with the PDF's text.",
    "tesseract": "Compared with Tesseract.",
    "ink": "Compared with its ink.",
}


def _formula(latex: str, options: dict[str, Any]) -> str:
    return to_mathml(latex, options["display_mode"]) or f"<code>{escape(latex)}</code>"


_MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])
_MARKDOWN.use(dollarmath_plugin, renderer=_formula, double_inline=True, allow_labels=False)
_CLEANER = nh3.Cleaner(tags=set(_TAGS.split()), attributes={"*": set(_ATTRIBUTES.split())})


def block_html(block: Block) -> Markup:
    """Render a block's Markdown, with formulas as MathML and nothing that runs or loads."""
    if block.type == "table":
        rows = tables.from_html(block.text)
        return _cleaned(tables.to_html(rows, _inline))
    return _cleaned(_MARKDOWN.render(block_markdown(block)))


def _inline(text: str) -> str:
    return str(_MARKDOWN.renderInline(escaped(text)))


def _cleaned(html: str) -> Markup:
    return Markup(_CLEANER.clean(html.encode(errors="replace").decode()))  # For lone surrogates.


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
    return own_file(*(f"{name}.js" for name in _SCRIPTS.split()))


def policy(*scripts: str) -> str:
    """Return a Content-Security-Policy that loads nothing, and runs only these scripts."""
    digests = (base64.b64encode(hashlib.sha256(one.encode()).digest()).decode() for one in scripts)
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests) or "'none'"
    sources = f"img-src data:; style-src 'unsafe-inline'; script-src {allowed}"
    return f"default-src 'none'; base-uri 'none'; form-action 'none'; {sources}"


@cache
def _symbols() -> dict[str, str]:
    """Return the sign for each of LaTeX's commands, with which the page draws a typed formula."""
    signs = {name[1:]: int(code, 16) for name, code in SYMBOLS.items() if name.startswith("\\")}
    return {name: chr(code) for name, code in signs.items() if code <= _LAST_SYMBOL}


class _Entry(NamedTuple):
    """What the script knows of a page, even before that is loaded. It is as the model read it."""

    number: int
    status: Status
    is_doubtful: bool
    findings: int
    width: int
    height: int
    file: str | None
    reading: str

    @classmethod
    def of(cls, page: PageResult) -> "_Entry":
        judged = page.status, page.is_doubtful, len(page.findings)
        return cls(page.number, *judged, page.width, page.height, page.file, reading_digest(page))


def review_start(order: Order) -> bytes:
    """Return all that comes before the first page: the controls, the list of pages, the script."""
    info, material, corrections = order.info, order.material, order.material.corrections
    entries = [_Entry.of(stored_page(material.files, number)) for number in material.numbers]
    counts, script = Counter(one.status for one in entries), review_script()
    standing = {one.place: one for one in corrections.all}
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
        symbols=_symbols(),
        types=TYPES,
        unread=str((order.fields or {}).get("missing_pages", "")).strip("[]"),
        fields=listed_fields(order.fields or {}),
        unfit=order.material.unfit(),
        conflicts=[(standing[one.place], one) for one in corrections.conflicts],
        version=order.version,
    )
    return str(html).encode(errors="replace")


def review_section(page: PageResult, as_read: PageResult, picture: bytes, file: Source) -> bytes:
    """Return one page, with its corrections. This runs in a worker."""
    notes = [page.file, f"Turned by {page.rotation}°." if page.rotation else None]
    notes += [_CHECKED.get(page.checked_against or ""), page.model and f"Read by {page.model}."]
    boxes = [(box, f"b{i}", b.type) for i, b in enumerate(page.blocks) for box in b.boxes]
    boxes.sort(key=lambda item: -item[0].area)  # So that small ones on large ones can be reached.
    types = {block.id: block.type for block in as_read.blocks}
    printed = cache(partial(printed_words, file, {page.number: page.rotation}, page.number))
    html = macros("page.html").section(
        page=page,
        notes=" ".join(filter(None, notes)),
        picture=Markup(base64.b64encode(picture).decode()),
        boxes=boxes,
        blocks=[_shown_block(block, types.get(block.id)) for block in page.blocks],
        findings=[
            _shown_finding(one, spot_of(one, as_read, printed if picture else Words))
            for one in page.findings
        ],
    )
    return str(html).encode(errors="replace")


def _shown_block(block: Block, type_as_read: str | None) -> tuple[Block, dict[str, Any], Markup]:
    was = block.text if block.corrected_from is None else block.corrected_from
    data = {"text": block.text, "type": block.type, "wasType": type_as_read}
    data |= {} if was == block.text else {"was": was}
    return block, data, Markup() if block.images else block_html(block)


def _shown_finding(finding: Finding, spot: Spot) -> tuple[Finding, dict[str, Any], list[Markup]]:
    texts = [_cleaned(_inline(text)) for text in (finding.model_text, finding.reference_text)]
    return finding, asdict(spot) | {"box": finding.box, "repaired": finding.repaired}, texts
