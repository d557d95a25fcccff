"""The formats that can be asked for.

Every command imports these modules, even for `--help`. A format with a heavy library is therefore
a package, whose `__init__.py` imports the rest only when the file is written.
"""

import re
from collections.abc import Iterable

from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.documents.formats.chunks import CHUNKS
from vllm_deepseek_ocr.documents.formats.docling import DOCLING
from vllm_deepseek_ocr.documents.formats.joined import JOINED
from vllm_deepseek_ocr.documents.formats.review import REVIEW
from vllm_deepseek_ocr.documents.formats.searchable import PDF
from vllm_deepseek_ocr.documents.formats.sheets import CSV, XLSX
from vllm_deepseek_ocr.documents.formats.word import DOCX
from vllm_deepseek_ocr.documents.formats.writing import Format

WORDS = Format("words", "document.json", "JSON with word boxes", None, needs_words=True)
FORMATS = {one.name: one for one in (JOINED, CHUNKS, DOCLING, DOCX, CSV, XLSX, PDF, WORDS, REVIEW)}


def formats_named(names: str | Iterable[str] | None) -> list[Format]:
    """Return the formats in one or several comma-separated lists of names."""
    text = names if isinstance(names, str) else ",".join(map(str, names or ()))
    wanted = re.findall(r"[^,\s]+", text.lower())
    if unknown := [name for name in wanted if name not in FORMATS]:
        raise UsageError(f"{unknown[0][:50]!r} is no format. Choose from: {', '.join(FORMATS)}.")
    return [one for name, one in FORMATS.items() if name in wanted]
