"""`index.html`: links to a run's review pages, with its doubtful pages first."""

import os
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote

from vllm_deepseek_ocr.apps.batch.report import DocumentReport, Report
from vllm_deepseek_ocr.core.schema import STATUSES, Status
from vllm_deepseek_ocr.documents.formats.catalog import REVIEW
from vllm_deepseek_ocr.documents.formats.review.page import macros, own_file, policy
from vllm_deepseek_ocr.documents.storage import earlier
from vllm_deepseek_ocr.documents.storage.directory import Directory

_WORST_FIRST = ("failed", "partial", "recovered", "ok", "blank")
_USUAL_NAME = "index.html"
_GENERATOR_TAG = b'<meta name="generator" content="vllm-ocr">'


class _Doubt(NamedTuple):
    status: Status
    name: str
    reason: str
    link: str = ""


def update_index(output: Directory, name: str, report: Report, is_wanted: bool) -> None:
    """Write the index if it is wanted, or if an earlier run wrote one."""
    is_ours = output.exists(name) and _GENERATOR_TAG in output.read(name)[:200]
    if not (is_wanted or is_ours):
        return
    query = "" if name == _USUAL_NAME else f"?from={name}"  # For the review page's way back.
    links = {one.source: _link(one) + query for one in report.documents if one.has_review}
    doubts = [
        doubt for one in report.documents for doubt in _doubts(one, links.get(one.source, ""))
    ]
    html = macros("index.html").index(
        style=own_file("common.css"),
        policy=policy(),
        doubts=sorted(doubts, key=lambda one: _WORST_FIRST.index(one.status)),
        documents=[(one, links[one.source]) for one in report.documents if one.has_review],
        statuses=STATUSES,
    )
    if output.exists(name) and not is_ours:
        earlier.keep(output, [name], f"Another {name} is")
    with output.replacing(name, is_shared=True) as file:
        file.write(str(html).encode(errors="replace"))


def _doubts(entry: DocumentReport, link: str) -> Iterator[_Doubt]:
    for problem in filter(None, (entry.error, *entry.problems)):
        yield _Doubt("failed", entry.source, problem, link)
    pages = list(entry.doubtful)
    pages += [(number, "ok", "It has findings that are not repaired.") for number in entry.flagged]
    pages += [(one.page, "partial", "A correction no longer fits.") for one in entry.unfit]
    pages += [(one.page, "partial", "Two corrections conflict.") for one in entry.conflicts]
    for number, status, reason in sorted(pages):
        anchor = link and f"{link}#page-{number}"
        yield _Doubt(status, f"{entry.source}, page {number}", reason, anchor)


def _link(entry: DocumentReport) -> str:
    return f"./{quote(os.fsencode(entry.source))}/{REVIEW.file}"
