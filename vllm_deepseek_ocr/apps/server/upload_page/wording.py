"""What the page is told of a document, in words for people who do not run the server."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vllm_deepseek_ocr.core.schema import PageResult
from vllm_deepseek_ocr.documents.folder import ResultFolder
from vllm_deepseek_ocr.documents.plan import FolderOutcome
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput

# A message names the flag or variable behind a limit in brackets, and is whole without them.
_SETTING = re.compile(r" \((?:--[a-z][a-z0-9 -]*|VLLM_[A-Z_]+)\)")
_LONGEST_NOTES = 1500  # As JSON. They travel in a header, and proxies limit those.
_OWN_TEXT_STAYS = (
    "Where the original has good text of its own, the searchable PDF keeps it. Your new words are "
    "added, but those that you changed or removed can still be found and copied."
)


def plain(message: str) -> str:
    return _SETTING.sub("", message)


def with_plain_reason(output: PageOutput) -> PageOutput:
    """Reword a page before it is stored, since the review and other formats quote its reason."""
    page = output.result
    return replace(output, result=replace(page, reason=page.reason and plain(page.reason)))


def shortened(notes: Sequence[str]) -> str:
    whole = " ".join(notes)
    text = whole[:_LONGEST_NOTES]
    while len(json.dumps(text)) > _LONGEST_NOTES:
        text = text[:-1]
    return text if text == whole else f"{text}… There is more: download less at a time to see it."


def shown(page: PageResult) -> dict[str, Any]:
    fields = ("number", "status", "markdown", "checked", "is_doubtful", "is_whole")
    return {name: getattr(page, name) for name in fields} | {"reason": plain(page.reason or "")}


def problems(outcome: FolderOutcome) -> list[str]:
    kinds = {"no longer fit": outcome.unfit, "conflict with somebody else's": outcome.conflicts}
    pages = {words: sorted({one.page for one in own}) for words, own in kinds.items() if own}
    return [*map(plain, outcome.problems)] + [
        f"Corrections on page {', '.join(map(str, own))} {words}. Open the review to see them."
        for words, own in pages.items()
    ]


def pdf_notes(folder: ResultFolder) -> list[str]:
    """Return what to know before handing on the folder's searchable PDF."""
    is_corrected_pdf = folder.outcome.corrections and folder.plan.source.is_pdf
    return folder.outcome.notes + ([_OWN_TEXT_STAYS] if is_corrected_pdf else [])
