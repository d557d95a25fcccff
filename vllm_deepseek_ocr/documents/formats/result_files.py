"""`document.md` and `document.json`, the two files that every result folder has."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict

from vllm_deepseek_ocr.core.schema import (
    DocumentInfo,
    PageResult,
    WordBox,
    encoded,
    from_json,
    page_to_json,
)
from vllm_deepseek_ocr.documents.assembly.survey import Survey
from vllm_deepseek_ocr.documents.formats.markdown import paragraphs, with_warning
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.documents.storage.manifest import JSON, MARKDOWN, encoded_record

# Takes a page, and its words if they were asked for.
AddPage = Callable[[PageResult, Sequence[WordBox] | None], None]


@contextmanager
def writing_document(files: Directory, info: DocumentInfo, survey: Survey) -> Iterator[AddPage]:
    """Yield a function that adds a page to both files, so that no whole document is in memory."""

    def add(page: PageResult, words: Sequence[WordBox] | None) -> None:
        record, is_first = page_to_json(page), not markdown.tell()
        record |= {name: one for name, one in vars(survey.pages[page.number]).items() if one}
        record |= {} if words is None else {"words": [word._asdict() for word in words]}
        pages.write((b"\n" if is_first else b",\n") + encoded(record))
        markdown.write(b"\n" * (not is_first) + page_section(page).encode(errors="replace"))

    with files.replacing(MARKDOWN) as markdown, files.replacing(JSON) as pages:
        about = asdict(info) | asdict(survey.citation)
        pages.write(encoded_record(about).removesuffix(b"}") + b', "pages": [')
        yield add
        pages.write(b"\n]}\n")
        markdown.flush()  # If the disk is full, neither file is replaced.


def stored_info(files: Directory) -> DocumentInfo | None:
    with suppress(OSError, ValueError):
        return from_json(DocumentInfo, json.loads(files.read(JSON)))
    return None


def page_section(page: PageResult) -> str:
    comment = f"<!-- page {page.number}: {page.status} -->"
    return paragraphs([comment, with_warning(page, page.markdown)]) + "\n"
