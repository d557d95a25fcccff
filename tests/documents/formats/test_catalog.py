"""What it takes to add a format."""

import pytest

from testkit.pdfs import page_text, write_pdf
from vllm_deepseek_ocr.documents.formats.catalog import FORMATS
from vllm_deepseek_ocr.documents.formats.writing import Format, from_document


def plain_text(document):
    return " ".join(element.words for element in document.elements).encode()


@pytest.mark.usefixtures("inline_workers")
def test_a_new_format_is_a_function_and_its_entry_in_the_catalog(run, tmp_path, out, monkeypatch):
    text = Format("text", "plain.txt", "Plain text", from_document(plain_text))
    monkeypatch.setitem(FORMATS, text.name, text)
    run(write_pdf(tmp_path / "a.pdf", [1]), format="text")
    assert (out / "a.pdf/plain.txt").read_text().split() == page_text(1).split()


def test_a_downloads_ending_tells_its_format():
    endings = [FORMATS[name].ending for name in ("joined", "docx", "pdf", "words")]
    assert endings == [".joined.md", ".docx", ".searchable.pdf", ".words.json"]
