"""`review.html`, in parts: one page's picture beside its text at a time. It needs no other file."""

import base64
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import STATUSES, DocumentInfo, PageResult, Status
from vllm_deepseek_ocr.documents.corrections.ledger import Correction, Corrections
from vllm_deepseek_ocr.documents.formats.block_html import block_html
from vllm_deepseek_ocr.documents.formats.review.templates import (
    macros,
    own_file,
    policy,
    review_script,
)

_CHECKED = {
    "pdf_text": "Checked against the PDF's text.",
    "tesseract": "Checked against Tesseract.",
    "ink": "Checked against its ink.",
}


@dataclass(frozen=True, slots=True)
class PageEntry:
    """A page in the list of them."""

    number: int
    status: Status
    is_doubtful: bool
    findings: int

    @classmethod
    def of(cls, page: PageResult) -> "PageEntry":
        return cls(page.number, page.status, page.is_doubtful, len(page.findings))


def review_start(
    info: DocumentInfo,
    entries: Sequence[PageEntry],
    corrections: Corrections,
    unfit: Sequence[Correction],
    version: str,
) -> bytes:
    """`version` changes with what the page shows."""
    counts, script = Counter(one.status for one in entries), review_script()
    standing = {one.place: one.text for one in corrections.all}
    saved = {
        "about": {"source": info.source, "sha256": info.sha256},
        "versions": [*(one for one in corrections.versions if one != info.sha256), info.sha256],
        "taken": corrections.ids,
        "corrections": [one.as_json() for one in corrections.all],
    }
    html = macros("page.html").start(
        name=info.source,
        style=own_file("common.css", "page.css"),
        script=script,
        policy=policy(script),
        statuses=[(status, counts[status]) for status in STATUSES if counts[status]],
        entries=entries,
        saved=saved,
        unfit=unfit,
        conflicts=[(standing[one.place], one) for one in corrections.conflicts],
        version=version,
    )
    return str(html).encode(errors="replace")


def review_section(page: PageResult, picture: bytes) -> bytes:
    notes = [page.file, f"Turned by {page.rotation}°." if page.rotation else None]
    notes += [_CHECKED.get(page.checked_against or ""), page.model and f"Read by {page.model}."]
    boxes = [(box, f"b{i}", str(b.type)) for i, b in enumerate(page.blocks) for box in b.boxes]
    for index, one in enumerate(page.findings):
        boxes.append((one.box, f"f{index}", f"finding{' repaired' * one.repaired}"))
    # Large boxes first, so that the small ones on top of them can be reached.
    boxes.sort(key=lambda item: (item[0][0] - item[0][2]) * (item[0][3] - item[0][1]))
    html = macros("page.html").section(
        page=page,
        notes=" ".join(filter(None, notes)),
        picture=Markup(base64.b64encode(picture).decode()),
        boxes=[(_place(box, page), name, kind) for box, name, kind in boxes if picture],
        blocks=[
            (block, Markup("" if block.images else block_html(block))) for block in page.blocks
        ],
    )
    return str(html).encode(errors="replace")


def _place(box: Box, page: PageResult) -> str:
    left, top, right, bottom = box
    return (
        f"left:{left / page.width:.2%};top:{top / page.height:.2%};"
        f"width:{(right - left) / page.width:.2%};height:{(bottom - top) / page.height:.2%}"
    )
