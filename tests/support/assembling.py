"""Whole documents from blocks. Without a file, no lines are measured."""

from functools import partial

from vllm_deepseek_ocr.core.schema import (
    Block,
    DocumentInfo,
    Outline,
    PageLayout,
    PageResult,
    with_ids,
)
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.documents.assembly.whole import assemble
from vllm_deepseek_ocr.documents.formats.measuring import measure
from vllm_deepseek_ocr.reading.rendering.rendering import printed_words
from vllm_deepseek_ocr.reading.rendering.sources import inspect, read_outline

INFO = DocumentInfo("in/a.pdf", "a model", "deepseek", "markdown", "ab" * 32, 2)


def at(top, text, kind="text", height=60, left=100, right=900, **fields):
    """On a page of 1000 by 1000."""
    return Block(kind, ((left, top, right, top + height),), text, **fields)


def table_at(top, rows, height=300):
    cells = [
        [c if isinstance(c, tables.Cell) else tables.Cell(str(c)) for c in row] for row in rows
    ]
    return at(top, tables.to_html(cells), "table", height)


def page_of(number, blocks, status="ok", **fields):
    return with_ids(PageResult(number, 1000, 1000, status, blocks=tuple(blocks), **fields))


def whole(*pages, **outline):
    """Each page is a result, or a list of blocks."""
    pages = (p if isinstance(p, PageResult) else page_of(n, p) for n, p in enumerate(pages, 1))
    return assemble(((page, PageLayout()) for page in pages), Outline(**outline))


def typeset_whole(path, *pages):
    """Assemble readings of a PDF's pages, with measured lines and the PDF's own words."""
    source = inspect(path, None)
    read = [
        with_ids(PageResult(n, 1191, 1684, "ok", blocks=tuple(p))) for n, p in enumerate(pages, 1)
    ]
    measured = ((page, measure(source, page, with_words=False)) for page in read)
    return assemble(measured, read_outline(source), partial(printed_words, source, {}))


def texts(document):
    return [element.text for element in document.elements]
