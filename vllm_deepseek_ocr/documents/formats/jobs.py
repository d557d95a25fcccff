"""Assembling a document and writing it in a format, as jobs for a worker process.

What is large comes and goes through files. Only a worker imports the heavy libraries.
"""

import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_deepseek_ocr.core.schema import Outline
from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument, assemble
from vllm_deepseek_ocr.documents.formats.chunks import chunk_lines
from vllm_deepseek_ocr.documents.formats.joined import joined_markdown
from vllm_deepseek_ocr.reading.rendering.worker_memory import BOUND

Figures = Mapping[str, Path]  # For each one's name in the results, a copy on this machine.


@dataclass(frozen=True)
class Assembled:
    """A whole document, which the main process only passes on, and what that must know of it."""

    title: str | None
    figures: tuple[str, ...]
    pickled: bytes

    def opened(self) -> WholeDocument:
        document: WholeDocument = pickle.loads(self.pickled)
        return document


def unpickled(path: Path) -> Iterator[Any]:
    """Give the values that were pickled into a file, one after the other."""
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def assemble_pages(pages: Path, outline: Outline) -> Assembled:
    """Assemble a file of pickled pairs, each of a page and its layout."""
    document = assemble(unpickled(pages), outline)
    figures = tuple(name for element in document.elements for name in element.images)
    return Assembled(document.title, figures, pickle.dumps(document))


def write_joined(whole: Assembled, path: Path) -> None:
    path.write_bytes(joined_markdown(whole.opened()))


def write_chunks(whole: Assembled, source: str, size: int, path: Path) -> None:
    path.write_bytes(chunk_lines(whole.opened(), source, size))


def write_docling(whole: Assembled, name: str, figures: Figures, path: Path) -> None:
    from vllm_deepseek_ocr.documents.formats.docling_json import docling_json

    path.write_bytes(docling_json(whole.opened(), name, lambda one: figures[one].read_bytes()))


def write_docx(whole: Assembled, name: str, figures: Figures, path: Path) -> None:
    from vllm_deepseek_ocr.documents.formats.word.docx import word_document

    BOUND.allow_more(sum(one.stat().st_size for one in figures.values()))
    path.write_bytes(word_document(whole.opened(), name, lambda one: figures[one].read_bytes()))
