"""Confidence scores for a page and its blocks, from the probabilities of the model's tokens."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from vllm_deepseek_ocr.apps.server.protocol import BlockConfidence, PageConfidence
from vllm_deepseek_ocr.core.schema import PDF_TEXT, Block
from vllm_deepseek_ocr.reading.engines.engine import ScoredText

# Parsing changes markup and punctuation but not words. This skips markup; group 1 is a word.
_WORD = re.compile(
    r"<\|det\|>[^<]*+|<[|/]*+\w++\|?(?: [\w-]++=[^<>]{0,200})?/?>|&#?\w{1,8};|([^\W_]++)"
)


class Confidence:
    def __init__(self, blocks: Sequence[Block], answer: ScoredText) -> None:
        self._blocks = blocks
        is_own_text = any(block.label == PDF_TEXT for block in blocks)
        self._answer = answer if answer.logprobs and not is_own_text else ScoredText()

    def of_page(self) -> PageConfidence | None:
        if not (scores := [_probability(logprob) for logprob in self._answer.logprobs]):
            return None
        return PageConfidence(
            average_page_confidence_score=fmean(scores), minimum_page_confidence_score=min(scores)
        )

    def of_blocks(self) -> list[BlockConfidence]:
        scores = []
        for words, label in zip(self._words_of_blocks(), self._labels_of_blocks(), strict=True):
            score = BlockConfidence()
            if words:
                tokens = {index for word in words for index in word}
                score.average_content_confidence_score = fmean(self._score([i]) for i in tokens)
                score.minimum_content_confidence_score = min(map(self._score, words))
            if label:
                score.block_type_confidence_score = self._score(label)
            scores.append(score)
        return scores

    def _score(self, tokens: Sequence[int]) -> float:
        return _probability(fmean(self._answer.logprobs[index] for index in tokens))

    def _words_of_blocks(self) -> list[list[range]]:
        """Return each block's words as token ranges, from their first unused run in the answer."""
        found = [word for word in _WORD.finditer(self._answer.text) if word[1]]
        # Each distinct word is encoded as one character, so that str.find can search for a run.
        letters: dict[str, str] = {}

        def spelled(words: Sequence[str]) -> str:
            return "".join(letters.setdefault(word, chr(len(letters) + 1)) for word in words)

        unclaimed, blocks = spelled([word[1] for word in found]), []
        for block in self._blocks:
            own = spelled(list(filter(None, _WORD.findall(block.text))))
            start = unclaimed.find(own)
            words = found[start : start + len(own)] if start >= 0 else []
            blocks.append([self._answer.over(*word.span()) for word in words])
            if words:
                unclaimed = unclaimed[:start] + "\0" * len(own) + unclaimed[start + len(own) :]
        return blocks

    def _labels_of_blocks(self) -> list[range | None]:
        """Return the tokens of each block's label, or None where their place is ambiguous."""
        places: dict[str, list[object]] = defaultdict(list)
        for block in self._blocks:
            if block.label and block.boxes not in places[block.label]:
                places[block.label].append(block.boxes)

        def tokens(block: Block) -> range | None:
            if not block.label:
                return None
            label, own = re.escape(block.label), places[block.label]
            for pattern in (f'(?<=[>"]){label}(?=[<"])', f"(?<=<){label}(?=>)"):  # Text, or a tag.
                if len(written := list(re.finditer(pattern, self._answer.text))) == len(own):
                    return self._answer.over(*written[own.index(block.boxes)].span())
            return None

        return list(map(tokens, self._blocks))


def _probability(logprob: float) -> float:
    return math.exp(logprob) if logprob < 0 else float(logprob >= 0)  # NaN gives 0.
