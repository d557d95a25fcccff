"""A block as CommonMark that shows what the page does."""

import re
from dataclasses import replace

from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.documents.formats.inline import escaped
from vllm_deepseek_ocr.documents.formats.latex import (
    harmless,
    split_at_formulas,
    without_live_commands,
)
from vllm_deepseek_ocr.documents.formats.line_breaks import laid_out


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
