"""Finding where a table's columns are printed, so that its parts on two pages can be matched."""

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Block
from vllm_deepseek_ocr.core.text import tables
from vllm_deepseek_ocr.core.words import Boxes
from vllm_deepseek_ocr.reading.ink.lines import Marks, columns_of


def printed_columns(table: Block, ink: Boxes, marks: Marks) -> tuple[Box, ...]:
    """Return the box around each column's ink, from left to right."""
    count = tables.column_count(tables.placed(tables.from_html(table.text)))
    columns = columns_of(ink, marks.rules, count)
    return tuple(Box.around(ink[columns == one]) for one in sorted(set(columns.tolist())))
