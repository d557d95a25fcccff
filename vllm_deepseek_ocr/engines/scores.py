"""An answer's text and, if they were asked for, its tokens' logprobs."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class ScoredText:
    text: str = ""
    starts: list[int] = field(default_factory=list)  # Of each token, in the text.
    logprobs: list[float] = field(default_factory=list)

    @classmethod
    def joined(cls, parts: Iterable["ScoredText"]) -> "ScoredText":
        """With a blank line between them, which no token wrote."""
        whole = cls()
        for index, part in enumerate(parts):
            whole.text += "\n\n" * bool(index)
            whole.starts += [len(whole.text) + start for start in part.starts]
            whole.logprobs += part.logprobs
            whole.text += part.text
        return whole

    def add(self, text: str, tokens: Iterable[tuple[str, float]]) -> None:
        """A token that is part of a character has no text, and starts where that does."""
        start = len(self.text)
        self.text += text
        for piece, logprob in tokens:
            self.starts.append(min(start, len(self.text)))
            self.logprobs.append(logprob)
            start += len(piece)

    def up_to(self, end: int) -> "ScoredText":
        count = bisect_left(self.starts, end) if end < len(self.text) else len(self.starts)
        return ScoredText(self.text[:end], self.starts[:count], self.logprobs[:count])

    def over(self, start: int, end: int) -> range:
        """The indices of the tokens that wrote this part of the text."""
        first_start = self.starts[bisect_right(self.starts, start) - 1]
        return range(bisect_left(self.starts, first_start), bisect_left(self.starts, end))
