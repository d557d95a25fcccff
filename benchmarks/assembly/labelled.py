"""The documents of the shared corpus that have several pages or columns.

They are model-labelled, from the printed pages. A block is given by its page and its first words.
"""

import re
from dataclasses import dataclass, field, replace

from benchmarks.assembly.corpus import read_pages
from benchmarks.assembly.scores import Truth
from vllm_deepseek_ocr.core.text.tables import plain


@dataclass(frozen=True)
class Labels:
    running: str = ""  # A pattern for the whole text of the running headers and page numbers.
    joins: dict = field(default_factory=dict)  # The blocks that go on from an earlier one.
    notes: tuple = ()  # Each footnote's page, its start, and that of the block with its mark.
    unclear: tuple = ()  # Blocks that are not judged.


_TRADING = r"\d+|TradingAgents: Multi-Agents LLM .{27}"
LABELS = {
    "acm-survey": Labels(
        r"\d|Zhang et al\.|Manuscript submitted to ACM|Document Parsing Unveiled.*",
        notes=tuple((2, rf"\( ^{{{mark}}}", "3.1.1 Search") for mark in range(1, 7)),
    ),
    "chinese-english-typst-note": Labels(
        r"PaddleOCR JSON S.*|March 31.*|Confidential D.*|Page p.*"
    ),
    "chinese-standard-picture": Labels(),
    "japanese-magazine-picture": Labels(r"\d|.*TELEWORK|.*LEWORK|特集|.*Vol\.287.*"),
    "latex-boxed-transcripts": Labels(
        _TRADING,
        {
            3: "indicators, here",
            4: "volatility.",
            13: "regarding stock",
            15: "not just theor",
            16: "momentum. Now",
            17: "unnecessary exp",
            18: "too long.",
        },
        unclear=((8, "start_date"),),
    ),
    "latex-finance-paper": Labels(
        _TRADING,
        {
            2: "reasoning (Li",
            3: "finance-specific",
            4: "sentiment analysis",
            7: "assess the",
            9: "and debates.",
            13: "manageable limit",
            16: "S. Wu, J. Wu",
        },
        notes=((1, r"\(^{*}", r"\(^{3}"), (12, r"\(^{†}", "The Sharpe Ratio")),
        unclear=(
            (1, "arXiv:"),
            (1, "TAURIC"),
            (1, "TradingAgents: Multi"),
            (1, r"\(^{1}"),
            (1, r"\(^{3}"),
        ),
    ),
    "latex-technical-report": Labels(joins={3: "Sampling (RLCS)"}),
    "maths-solutions-picture": Labels(joins={1: "in characteristic"}),
    "specimen-form": Labels(),
}


def sample(folder):
    read, labels = read_pages(folder), LABELS[folder.name]
    blocks = [
        ((p.number, b.boxes[0]), plain(b.text)) for p in read.pages for b in p.blocks if b.text
    ]

    def named(page, words):
        return next(name for name, text in blocks if name[0] == page and text.startswith(words))

    clear = {name for name, _ in blocks} - {named(*one) for one in labels.unclear}
    running = {name for name, text in blocks if re.fullmatch(labels.running, text)} & clear
    notes = {named(page, note): {named(page, bearer)} for page, note, bearer in labels.notes}
    joins = {named(*one): "paragraph" for one in labels.joins.items()}
    truth = Truth(joins, clear - running, running, notes=notes, note_parts={n: n for n in notes})
    return replace(read, continuing={*joins}, truth=truth)
