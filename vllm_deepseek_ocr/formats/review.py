"""`review.html`: each page and its boxes beside its text. It has no script, and loads nothing."""

import asyncio
import base64
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from html import escape
from importlib import resources

from vllm_deepseek_ocr.formats.block_html import block_html
from vllm_deepseek_ocr.pages import previews
from vllm_deepseek_ocr.pages.sources import Source
from vllm_deepseek_ocr.pages.workers import WorkerError, WorkerPool
from vllm_deepseek_ocr.schema.blocks import Box
from vllm_deepseek_ocr.schema.findings import Finding
from vllm_deepseek_ocr.schema.results import STATUSES, PageResult
from vllm_deepseek_ocr.storage.directory import Directory

REVIEW = "review.html"
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CHECKED = {
    "pdf_text": "Checked against the PDF's text.",
    "tesseract": "Checked against Tesseract.",
    "ink": "Checked against its ink.",
}


async def write_review(
    files: Directory,
    name: str,
    source: Source,
    pages: Callable[[], Iterable[PageResult]],
    workers: WorkerPool,
) -> bool:
    """Says whether each page got its picture.

    `pages` is called twice, so that they need not all be in memory.
    """
    most_blocks, is_whole = 0, True
    with files.replacing(REVIEW) as file:
        file.write((await asyncio.to_thread(_head, name, pages())).encode(errors="replace"))
        for page in pages():
            picture = b""
            with suppress(WorkerError):
                if page.width:
                    picture = await workers.run(
                        previews.preview, source, page.number, page.rotation
                    )
            file.write(_section(page, picture).encode(errors="replace"))
            is_whole &= bool(picture or not page.width)
            most_blocks = max(most_blocks, len(page.blocks) + len(page.findings))
        # Hovering over a block's box or its text marks both.
        marked = ",".join(f".page:has(.b{i}:hover) .b{i}" for i in range(most_blocks or 1))
        file.write(f"</main><style>{marked}{{--mark:var(--lit)}}</style></html>\n".encode())
    return is_whole


def _head(name: str, pages: Iterable[PageResult]) -> str:
    name, style = escape(name), resources.files(__package__).joinpath("review.css").read_text()
    rows = [(page.number, page.status, _doubt(page)) for page in pages]
    statuses = Counter(status for _, status, _ in rows)
    counts = "".join(
        f'<span class="status {status}">{statuses[status]} {status}</span>'
        for status in STATUSES
        if statuses[status]
    )
    links = "".join(
        f'<a class="status {status}" href="#page-{number}" title="{escape(reason)}">{number}</a>'
        for number, status, reason in rows
        if reason
    )
    doubtful = (
        '<label><input type="checkbox" id="only-doubtful"> Only doubtful pages</label>'
        f"<nav>{links}</nav>"
    )
    return (
        f'<!doctype html>\n<html><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width"><title>{name}</title>'
        f"<style>{style}</style>"
        f"<header><h1>{name}</h1>{counts}{doubtful if links else ''}</header><main>\n"
    )


def _doubt(page: PageResult) -> str:
    return page.reason or ("It has findings." if page.findings else "")


def _section(page: PageResult, picture: bytes) -> str:
    notes = [page.reason, f"Turned by {page.rotation}°." if page.rotation else None]
    notes.append(_CHECKED.get(page.checked_against or ""))
    title = (
        f'<h2>Page {page.number} <span class="status {page.status}">{page.status}</span>'
        f"<small>{escape(' '.join(filter(None, notes)))}</small></h2>"
    )
    findings = list(enumerate(page.findings, len(page.blocks)))
    figure = '<p class="missing">This page could not be rendered.</p>'
    if picture:
        # Large boxes first, so that the small ones on top of them can be reached.
        boxes = [(box, i, str(b.type)) for i, b in enumerate(page.blocks) for box in b.boxes]
        boxes += [(one.box, i, _style(one)) for i, one in findings]
        boxes.sort(key=lambda item: (item[0][0] - item[0][2]) * (item[0][3] - item[0][1]))
        figure = (
            f'<div class="picture" style="--shape:{page.width / page.height:.4f}">'
            f'<img alt="Page {page.number}" '
            f'src="data:image/webp;base64,{base64.b64encode(picture).decode()}">'
            f"{''.join(_box(page, *item) for item in boxes)}</div>"
        )
    text = "".join(
        f'<div class="block b{i} {block.type}" dir="auto">{block_html(block)}</div>'
        for i, block in enumerate(page.blocks)
    )
    if findings:
        text = f'<ul class="findings">{"".join(_finding(*item) for item in findings)}</ul>{text}'
    kind = "page doubtful" if _doubt(page) else "page"
    return (
        f'<section class="{kind}" id="page-{page.number}">{title}{figure}'
        f'<div class="reading">{text}</div></section>\n'
    )


def _style(finding: Finding) -> str:
    return f"finding {finding.kind}{' repaired' * finding.repaired}"


def _finding(index: int, finding: Finding) -> str:
    sides = {"Model": finding.model_text, "Page": finding.reference_text}
    texts = "".join(f" {who}: <q><bdi>{escape(t)}</bdi></q>" for who, t in sides.items() if t)
    title = f"{finding.kind.capitalize()}{', repaired' * finding.repaired}."
    return f'<li class="b{index} {_style(finding)}"><b>{title}</b>{texts}</li>'


def _box(page: PageResult, box: Box, index: int, kind: str) -> str:
    left, top, right, bottom = box
    place = (
        f"left:{left / page.width:.2%};top:{top / page.height:.2%};"
        f"width:{(right - left) / page.width:.2%};height:{(bottom - top) / page.height:.2%}"
    )
    return f'<div class="box b{index} {kind}" style="{place}" title="{kind}"></div>'
