"""Word's own numbering, set up so that it counts as the page does."""

from typing import Any

from docx.document import Document

from vllm_deepseek_ocr.documents.formats.word.xml import node

DEEPEST, INDENT = 9, 360  # Word's limit, and twentieths of a point.
_FIRST_ID = 100  # The template has some of its own.


class Lists:
    def __init__(self, document: Document) -> None:
        self._numbering = document.part.numbering_part.element
        self._open: list[tuple[int, str]] = []  # For each depth, its list and its next marker.
        self._last_id = _FIRST_ID
        self._kinds = {sign: _FIRST_ID + index for index, sign in enumerate("-.)")}
        first = self._numbering.xpath("w:num")[0]
        for sign, kind in self._kinds.items():
            levels = (_level(depth, sign) for depth in range(DEEPEST))
            first.addprevious(node("w:abstractNum", *levels, abstractNumId=kind))

    def close(self, depth: int = 0) -> None:
        """Those that are deeper than this."""
        del self._open[depth:]

    def item(self, depth: int, marker: str) -> Any:
        """What makes a paragraph an item. `depth` is from 1."""
        level = min(depth, DEEPEST) - 1
        number, expected = self._open[level] if level < len(self._open) else (0, "")
        if marker != expected:
            number = self._new_list(level, marker)
        following = marker if marker == "-" else f"{int(marker[:-1]) + 1}{marker[-1]}"
        self._open[level:] = [(number, following)]
        return node("w:numPr", node("w:ilvl", val=level), node("w:numId", val=number))

    def _new_list(self, level: int, marker: str) -> int:
        self._last_id += 1
        start = node("w:lvlOverride", node("w:startOverride", val=marker[:-1] or 1), ilvl=level)
        kind = node("w:abstractNumId", val=self._kinds[marker[-1]])
        self._numbering.append(node("w:num", kind, start, numId=self._last_id))
        return self._last_id


def _level(depth: int, sign: str) -> Any:
    is_bullet = sign == "-"
    return node(
        "w:lvl",
        node("w:start", val=1),
        node("w:numFmt", val="bullet" if is_bullet else "decimal"),
        node("w:lvlText", val="\u2022" if is_bullet else f"%{depth + 1}{sign}"),
        node("w:pPr", node("w:ind", left=INDENT * (depth + 1), hanging=INDENT)),
        ilvl=depth,
    )
