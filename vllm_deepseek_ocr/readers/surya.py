"""Surya OCR 2, which writes a page as HTML, in divs that each have a label and a box."""

import re
from collections.abc import Iterator
from dataclasses import replace

from vllm_deepseek_ocr.readers.answers import tidied
from vllm_deepseek_ocr.readers.html import tags, to_markdown
from vllm_deepseek_ocr.readers.markdown import read_markdown
from vllm_deepseek_ocr.readers.reader import Reader, named_tasks
from vllm_deepseek_ocr.schema.blocks import Block, BlockType, Size, pixel_boxes

# The model was trained on these very words.
PROMPT = (
    "OCR this image to HTML. Each block is a div with data-label and data-bbox "
    "(x0 y0 x1 y1, normalized 0-1000)."
)
_SCALE = 1000
_TYPES: dict[str, BlockType] = {
    "Caption": "caption",
    "Code-Block": "code",
    "Diagram": "figure",
    "Equation-Block": "formula",
    "Figure": "figure",
    "Footnote": "footnote",
    "Image": "figure",
    "List-Group": "list_item",
    "Page-Footer": "page_footer",
    "Page-Header": "page_header",
    "Section-Header": "heading",
    "Table": "table",
}
_CUT_TAG = re.compile(r"</?[a-z][-\w =\".]{0,200}+\Z", re.ASCII)


def _parse(raw: str, size: Size, task: str) -> list[Block]:
    blocks = []
    for attributes, html in _sections(_CUT_TAG.sub("", tidied(raw))):
        label = attributes.get("data-label")
        is_bare_code = label == "Code-Block" and html.strip() and "<pre" not in html
        parts = read_markdown(to_markdown(f"<pre>{html}</pre>" if is_bare_code else html))
        numbers = re.findall(r"-?\d{1,9}(?:\.\d+)?", attributes.get("data-bbox", ""))
        boxes, kind = pixel_boxes(list(map(float, numbers)), _SCALE, size), _TYPES.get(label or "")
        if kind == "figure" or (boxes and not parts and label != "Blank-Page"):
            blocks.append(Block(kind or "text", boxes, label=label))
        blocks += [replace(_as_kind(part, kind), boxes=boxes, label=label) for part in parts]
    return blocks


def _sections(html: str) -> Iterator[tuple[dict[str, str], str]]:
    """The attributes and content of each outermost div, and what lies between those."""
    depth, start = 0, 0
    attributes: dict[str, str] = {}
    for tag in tags(html):
        if tag.name != "div" or (tag.is_end and not depth):
            continue
        depth += -1 if tag.is_end else 1
        if depth == (0 if tag.is_end else 1):
            yield attributes, html[start : tag.start]
            start, attributes = tag.end, tag.attributes
    yield attributes, html[start:]


def _as_kind(part: Block, kind: BlockType | None) -> Block:
    """Tables and formulas are known by their own tags."""
    if kind in (None, "figure", "table", "formula") or part.type not in ("text", "heading"):
        return part
    return replace(part, type=kind, level=(part.level or 2) if kind == "heading" else None)


READER = Reader(
    name="surya-ocr",
    models="surya-?(?:ocr|2)",
    architecture="Qwen3_5.*",
    shares_architecture=True,
    task=named_tasks("surya-ocr", {"markdown": PROMPT}),
    parse=_parse,
    end_tokens=(2,),
    suits_drafts=False,  # Our drafts have never run with linear attention.
)
