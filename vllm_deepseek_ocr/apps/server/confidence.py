"""Confidence scores for a page, its blocks and its words, from the probabilities of tokens."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from rapidfuzz.distance import Indel

from vllm_deepseek_ocr.apps.server.protocol import BlockConfidence, PageConfidence, WordConfidence
from vllm_deepseek_ocr.core.schema import PDF_TEXT, Block
from vllm_deepseek_ocr.reading.engines.engine import ScoredText

# Parsing changes markup and punctuation but not words. This skips markup; group 1 is a word.
_WORD = re.compile(
    r"<\|det\|>[^<]*+|<[|/]*+\w++\|?(?: [\w-]++=[^<>]{0,200})?/?>|&#?\w{1,8};|([^\W_]++)"
)
# This also skips a link's address, and the whole of a link to a figure or a table.
_SHOWN_WORD = re.compile(rf"\[(?:img|tbl)-\d++\.\w++(?=\]\()|\]\([^\s()]*+\)|{_WORD.pattern}")
# Punctuation or an accent, which belongs to the word beside it. Markup does not.
_SIGN = re.compile(r"[^\w\s<>|&]|_|&(?!#?\w{1,8};)")


class _Place(NamedTuple):
    """A stretch of text that is both in the Markdown and in the model's answer."""

    start: int
    end: int
    shift: int  # From its position in the Markdown to that in the answer.


class Confidence:
    def __init__(self, blocks: Sequence[Block], answer: ScoredText) -> None:
        self._blocks = blocks
        is_own_text = any(block.label == PDF_TEXT for block in blocks)
        self._answer = answer if answer.logprobs and not is_own_text else ScoredText()

    def of_page(self, words: Sequence[WordConfidence] = ()) -> PageConfidence | None:
        """Score the page by `words`, or by its tokens if there are none."""
        by_words = [word.confidence for word in words]
        if not (scores := by_words or list(map(_probability, self._answer.logprobs))):
            return None
        return PageConfidence(
            average_page_confidence_score=fmean(scores), minimum_page_confidence_score=min(scores)
        )

    def of_blocks(self) -> list[BlockConfidence]:
        scores = []
        for found, label in zip(self._words_of_blocks, self._labels_of_blocks(), strict=True):
            score = BlockConfidence()
            if words := [self._answer.over(*word.span()) for word in found]:
                tokens = {index for word in words for index in word}
                score.average_content_confidence_score = fmean(self._score([i]) for i in tokens)
                score.minimum_content_confidence_score = min(map(self._score, words))
            if label:
                score.block_type_confidence_score = self._score(label)
            scores.append(score)
        return scores

    def of_words(
        self, markdown: str, blocks: Iterable[tuple[str | None, str]], start: int = 0
    ) -> list[WordConfidence]:
        """Score the words of `markdown` from `start` on, leaving out those not by the model.

        `blocks` has the id and the Markdown of each block that the text was joined from.
        """
        read = dict(zip((block.id for block in self._blocks), self._words_of_blocks, strict=True))
        in_blocks: list[re.Match[str]] = []
        in_answer: dict[re.Match[str], re.Match[str]] = {}
        for block_id, text in blocks:
            in_blocks += (own := _shown_words(text))
            in_answer.update(_paired(own, read.get(block_id, [])))
        places: list[_Place] = []
        for word, shown in _paired(in_blocks, _shown_words(markdown, start)):
            if not (written := in_answer.get(word)):
                continue
            place = _Place(*shown.span(), written.start() - shown.start())
            place = self._with_signs(place, markdown)
            if places and places[-1].end >= place.start:  # As in 1,234.50.
                if places[-1].shift == place.shift:
                    place = place._replace(start=places.pop().start)
                else:
                    place = place._replace(start=places[-1].end)
            places.append(place)
        return [
            WordConfidence(
                text=markdown[first:end],
                confidence=self._score(self._answer.over(first + shift, end + shift)),
                start_index=first,
            )
            for first, end, shift in places
        ]

    def _with_signs(self, place: _Place, markdown: str) -> _Place:
        """Widen a word over the signs that touch it in both texts."""
        start, end, shift = place

        def is_shared(at: int) -> bool:
            sign = min(at, at + shift) >= 0 and _SIGN.match(markdown, at)
            return bool(sign and self._answer.text.startswith(sign[0], at + shift))

        while is_shared(start - 1):
            start -= 1
        while is_shared(end):
            end += 1
        return _Place(start, end, shift)

    def _score(self, tokens: Sequence[int]) -> float:
        return _probability(fmean(self._answer.logprobs[index] for index in tokens))

    @cached_property
    def _words_of_blocks(self) -> list[list[re.Match[str]]]:
        """Each block's words in the answer, at their first unused run."""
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
            blocks.append(words)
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


def _shown_words(markdown: str, start: int = 0) -> list[re.Match[str]]:
    return [word for word in _SHOWN_WORD.finditer(markdown, start) if word[1]]


def _paired(
    first: Sequence[re.Match[str]], second: Sequence[re.Match[str]]
) -> Iterator[tuple[re.Match[str], re.Match[str]]]:
    """Pair as many equal words as can be paired in order."""
    texts = ([word[1] for word in words] for words in (first, second))
    for i, j, size in Indel.editops(*texts).as_matching_blocks():
        yield from zip(first[i : i + size], second[j : j + size], strict=True)


def _probability(logprob: float) -> float:
    return math.exp(logprob) if logprob < 0 else float(logprob >= 0)  # NaN gives 0.
