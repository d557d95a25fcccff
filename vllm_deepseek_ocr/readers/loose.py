"""Blocks from Markdown with HTML tables, as models write it."""

import re
from collections.abc import Iterator

from vllm_deepseek_ocr.readers import tables
from vllm_deepseek_ocr.schema.blocks import Block

# A fenced listing or a table runs to its end, or else to the end of the text. Cells without a
# table around them run to the end of their paragraph. A tag that prose only mentions starts none.
_SET_APART = re.compile(
    r"^(?P<fence>`{3,}+)[\w+#-]{0,20} *+\n(?P<code>.*?)(?:^(?P=fence) *+$|\Z)"
    r"|(?P<table>(?:^<table>(?! )|<table(?:\s[^<>]{0,200})?>(?=\s*+(?:<|\Z)))"
    r".*?(?:</table>|(?=<table>)|\Z)"
    r"|(?:<tr>(?=\s*+<)|<t[dh](?: [^<>]{0,200})?>(?=[^<]*+</?(?:t[dhr]|br)\b)).*?(?:\n\n|\Z))",
    re.DOTALL | re.MULTILINE,
)
_STRAY_ENDS = re.compile(r"</(?:table|thead|tbody|tr|td|th)>")
_PARAGRAPH_BREAK = re.compile(r"\n[ \t]*+\n|(?=^#{1,6}[ \xa0])", re.MULTILINE)
_HEADING = re.compile(r"(#{1,6})[ \xa0]+(\S.*)")


def read_loose(text: str) -> list[Block]:
    blocks: list[Block] = []
    start = 0
    for found in _SET_APART.finditer(text):
        blocks += _paragraphs(text[start : found.start()])
        start = found.end()
        if found["table"] is None:
            blocks.append(Block("code", text=found["code"].rstrip()))
        else:
            blocks.append(Block("table", text=tables.to_html(tables.from_html(found["table"]))))
    return [*blocks, *_paragraphs(text[start:])]


def _paragraphs(text: str) -> Iterator[Block]:
    for paragraph in filter(str.strip, _PARAGRAPH_BREAK.split(_STRAY_ENDS.sub("", text))):
        lines = [line.rstrip() for line in paragraph.strip().split("\n")]
        if heading := _HEADING.fullmatch(lines[0]):
            yield Block("heading", text=heading[2], level=len(heading[1]))
            del lines[0]
        # A table of pipes may follow its caption directly.
        first = next((i for i, line in enumerate(lines) if line.startswith("|")), 0)
        if table := tables.from_pipes(lines[first:]):
            del lines[first:]
        if rest := "\n".join(lines):
            formula = _formula(rest)
            yield Block("formula", text=formula) if formula else Block("text", text=rest)
        if table:
            yield Block("table", text=tables.to_html(table))


def _formula(text: str) -> str | None:
    """The LaTeX of a paragraph that is one displayed formula."""
    for opening, closing in (("\\[", "\\]"), ("$$", "$$")):
        if text.startswith(opening) and text.endswith(closing) and closing not in text[2:-2]:
            return text[2:-2].strip()
    return None
