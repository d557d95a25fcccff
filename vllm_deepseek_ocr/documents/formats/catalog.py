"""The formats that can be asked for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec

from vllm_deepseek_ocr.core.errors import UsageError


@dataclass(frozen=True)
class Format:
    name: str
    file: str
    modules: tuple[str, ...] = ()  # That come with the extra of its name.

    @property
    def lack(self) -> str | None:
        if all(map(find_spec, self.modules)):
            return None
        return f"--format {self.name} needs an extra: pip install 'vllm-deepseek-ocr[{self.name}]'."


JOINED = Format("joined", "joined.md")
CHUNKS = Format("chunks", "chunks.jsonl")
DOCLING = Format("docling", "docling.json")
DOCX = Format("docx", "document.docx", ("docx",))
PDF = Format("pdf", "searchable.pdf", ("pikepdf", "fontTools"))
WORDS = Format("words", "document.json")
REVIEW = Format("review", "review.html")
FORMATS = {one.name: one for one in (JOINED, CHUNKS, DOCLING, DOCX, PDF, WORDS, REVIEW)}


def formats_named(names: str | Iterable[str] | None) -> list[Format]:
    text = names if isinstance(names, str) else ",".join(map(str, names or ()))
    wanted = re.findall(r"[^,\s]+", text.lower())
    if unknown := [name for name in wanted if name not in FORMATS]:
        raise UsageError(f"{unknown[0][:50]!r} is no format. Choose from: {', '.join(FORMATS)}.")
    return [one for name, one in FORMATS.items() if name in wanted]
