"""`document.md` and `document.json`."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields

from vllm_deepseek_ocr.core.schema import (
    FORMAT_VERSION,
    DocumentInfo,
    PageResult,
    WordBox,
    encoded,
    page_from_json,
    page_to_json,
)
from vllm_deepseek_ocr.documents.formats.markdown import paragraphs, with_warning
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.documents.storage.results import stored_pages

MARKDOWN, JSON = "document.md", "document.json"

# Takes a page, the ids of its running headers and footers, and its words if they were asked for.
AddPage = Callable[[PageResult, Sequence[str], Sequence[WordBox] | None], None]


@contextmanager
def writing_document(files: Directory, info: DocumentInfo) -> Iterator[AddPage]:
    """A page at a time, so that a document of any length fits in memory."""

    def add(page: PageResult, running: Sequence[str], words: Sequence[WordBox] | None) -> None:
        record, is_first = page_to_json(page), not markdown.tell()
        record |= {"running": running} if running else {}
        record |= {} if words is None else {"words": [word._asdict() for word in words]}
        pages.write((b"\n" if is_first else b",\n") + encoded(record))
        markdown.write(b"\n" * (not is_first) + _section(page).encode(errors="replace"))

    with files.replacing(MARKDOWN) as markdown, files.replacing(JSON) as pages:
        pages.write(
            encoded({"format_version": FORMAT_VERSION, **asdict(info)})[:-1] + b', "pages": ['
        )
        yield add
        pages.write(b"\n]}\n")
        markdown.flush()  # If the disk is full, neither file is replaced.


def stored_info(files: Directory) -> DocumentInfo | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads(files.read(JSON))
        return DocumentInfo(**{field.name: record[field.name] for field in fields(DocumentInfo)})
    return None


def unedited_files(files: Directory) -> list[str]:
    """Name those of the two files that hold just what the stored pages do."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        written = [*map(page_from_json, json.loads(files.read(JSON))["pages"])]
        pages = [*stored_pages(files, [page.number for page in written])]
        markdown = "\n".join(map(_section, pages)).encode(errors="replace")
        is_ours = files.exists(MARKDOWN) and files.read(MARKDOWN) == markdown
        return [JSON] * (written == pages) + [MARKDOWN] * is_ours
    return []


def _section(page: PageResult) -> str:
    comment = f"<!-- page {page.number}: {page.status} -->"
    return paragraphs([comment, with_warning(page, page.markdown)]) + "\n"
