"""`document.md` and `document.json`."""

from collections.abc import Iterable
from dataclasses import asdict

from vllm_deepseek_ocr.formats.markdown import paragraphs, with_warning
from vllm_deepseek_ocr.schema.results import DocumentInfo, PageResult
from vllm_deepseek_ocr.schema.serialize import FORMAT_VERSION, encoded, page_to_json
from vllm_deepseek_ocr.storage.directory import Directory

MARKDOWN, JSON = "document.md", "document.json"


def write_document(files: Directory, info: DocumentInfo, pages: Iterable[PageResult]) -> None:
    """A page at a time, so that a document of any length fits in memory."""
    head = encoded({"format_version": FORMAT_VERSION, **asdict(info)})
    with files.replacing(MARKDOWN) as markdown, files.replacing(JSON) as json:
        json.write(head[:-1] + b', "pages": [')
        for index, page in enumerate(pages):
            json.write((b",\n" if index else b"\n") + encoded(page_to_json(page)))
            markdown.write(b"\n" * bool(index) + _section(page).encode(errors="replace"))
        json.write(b"\n]}\n")
        markdown.flush()  # If the disk is full, neither file is replaced.


def _section(page: PageResult) -> str:
    comment = f"<!-- page {page.number}: {page.status} -->"
    return paragraphs([comment, with_warning(page, page.markdown)]) + "\n"
