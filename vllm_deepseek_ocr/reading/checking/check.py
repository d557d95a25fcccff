"""Checks one page: compares its blocks with its reference text and its ink."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vllm_deepseek_ocr.core.schema import Block, Evidence
from vllm_deepseek_ocr.reading.checking.comparison import Comparison
from vllm_deepseek_ocr.reading.checking.invented import find_invented
from vllm_deepseek_ocr.reading.checking.margins import find_margins
from vllm_deepseek_ocr.reading.checking.misread import find_misread
from vllm_deepseek_ocr.reading.checking.omitted import find_omitted
from vllm_deepseek_ocr.reading.checking.other_columns import find_in_other_columns
from vllm_deepseek_ocr.reading.checking.repair import Proposal
from vllm_deepseek_ocr.reading.checking.unread import find_by_word_lengths, find_unread
from vllm_deepseek_ocr.reading.rendering.rendering import RenderedPage

_LEAST_KNOWN = 0.5  # If the reference text covers less of the print, the ink is the main evidence.


@dataclass(frozen=True)
class Verdict:
    checked_against: Evidence
    proposals: tuple[Proposal, ...]
    margins: tuple[Block, ...] = ()


def check(blocks: Sequence[Block], page: RenderedPage) -> Verdict:
    """Find what a reading omits, invents or misreads. Word lengths need the page's pixels."""
    comparison = Comparison(blocks, page)
    invented = list(find_invented(comparison))
    removed = {token for tokens, proposal in invented if proposal.edits for token in tokens}
    proposals = [
        *find_omitted(comparison, removed),
        *(proposal for _, proposal in invented),
        *find_misread(comparison),
        *find_in_other_columns(comparison),
        *find_unread(comparison),
    ]
    is_known = _is_known(comparison)
    if page.pixels is not None and (page.is_scan or not is_known):
        proposals += find_by_word_lengths(comparison, page.pixels, proposals)
    margins = find_margins(comparison, [one.finding.box for one in proposals])
    return Verdict(page.reference.source if is_known else "ink", tuple(proposals), margins)


def _is_known(comparison: Comparison) -> bool:
    """Whether the reference text accounts for most of the print. A garbled font's does not."""
    words, coverage = comparison.words, comparison.coverage
    total = words.lengths.sum() + coverage.letters[~coverage.is_drawn].sum()
    is_known = comparison.is_matched | ~comparison.has_tokens
    if words.lengths[is_known].sum() <= _LEAST_KNOWN * total:
        unread = np.flatnonzero(~is_known).tolist()
        is_known[unread] = comparison.is_vouched_for(unread)
    return bool(words.lengths[is_known].sum() > _LEAST_KNOWN * total)
