"""One page's check: from its blocks, its reference text and its ink to findings."""

from collections.abc import Sequence
from dataclasses import dataclass

from vllm_deepseek_ocr.checking.comparison import Comparison
from vllm_deepseek_ocr.checking.invented import find_invented
from vllm_deepseek_ocr.checking.misread import find_misread
from vllm_deepseek_ocr.checking.omitted import find_omitted
from vllm_deepseek_ocr.checking.repair import Proposal
from vllm_deepseek_ocr.checking.unread import find_unread
from vllm_deepseek_ocr.pages.rendering import RenderedPage
from vllm_deepseek_ocr.schema.blocks import Block
from vllm_deepseek_ocr.schema.findings import Evidence

# A reference text that accounts for less of the print than this was not what the page was held to.
_LEAST_KNOWN = 0.5


@dataclass(frozen=True)
class Verdict:
    checked_against: Evidence
    proposals: tuple[Proposal, ...]


def check(blocks: Sequence[Block], page: RenderedPage) -> Verdict:
    comparison = Comparison(blocks, page)
    invented = list(find_invented(comparison))
    removed = {token for tokens, proposal in invented if proposal.edits for token in tokens}
    proposals = (
        *find_omitted(comparison, removed),
        *(proposal for _, proposal in invented),
        *find_misread(comparison),
        *find_unread(comparison),
    )
    coverage = comparison.coverage
    unknown = coverage.letters[~coverage.is_drawn].sum()
    is_known = coverage.known_letters > _LEAST_KNOWN * (coverage.known_letters + unknown)
    return Verdict(page.reference.source if is_known else "ink", proposals)
