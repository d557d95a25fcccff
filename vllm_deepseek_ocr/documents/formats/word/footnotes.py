"""The part of a Word file that holds its footnotes, which python-docx does not know."""

from typing import Any

from docx.document import Document
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.parts.story import StoryPart

from vllm_deepseek_ocr.documents.formats.word.nodes import node

_SEPARATORS = {"separator": -1, "continuationSeparator": 0}  # Word's own notes, with their ids.


class Footnotes:
    def __init__(self, document: Document) -> None:
        rules = (
            node("w:footnote", node("w:p", node("w:r", node(f"w:{kind}"))), type=kind, id=number)
            for kind, number in _SEPARATORS.items()
        )
        self._root, self._document = node("w:footnotes", *rules), document
        name, package = PackURI("/word/footnotes.xml"), document.part.package
        self.part = StoryPart(name, CONTENT_TYPE.WML_FOOTNOTES, self._root, package)
        self._count = self._counted = 0  # All notes, and those that Word numbers itself.

    def add(self, mark: str, paragraphs: list[Any]) -> Any:
        """Add a note, and return the run for its mark. It always shows the mark that is printed."""
        if not self._count:
            self._attach()
        self._count += 1
        reference, own = node("w:footnoteReference", id=self._count), node("w:footnoteRef")
        if mark == str(self._counted + 1):
            self._counted += 1
            in_text, in_note = _mark(reference), _mark(own)
        else:
            reference = node("w:footnoteReference", id=self._count, customMarkFollows=1)
            in_text, in_note = _mark(reference), _mark()
            in_text.add_t(mark)
            in_note.add_t(mark)
        (space := node("w:r")).add_t(" ")
        paragraphs[0][1:1] = [in_note, space]
        self._root.append(node("w:footnote", *paragraphs, id=self._count))
        return in_text

    def _attach(self) -> None:
        self._document.part.relate_to(self.part, RELATIONSHIP_TYPE.FOOTNOTES)
        rules = (node("w:footnote", id=number) for number in _SEPARATORS.values())
        self._document.settings.element.insert_element_before(
            node("w:footnotePr", *rules), "w:compat"
        )


def _mark(*content: Any) -> Any:
    return node("w:r", node("w:rPr", node("w:rStyle", val="FootnoteReference")), *content)
