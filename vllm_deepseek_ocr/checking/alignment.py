"""Which of the model's tokens are which of the page's. The two may be in any order."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from vllm_deepseek_ocr.checking.model_text import ModelText
from vllm_deepseek_ocr.checking.page_text import PageText

_FREE = re.compile(rb"\0+")


class Pair(NamedTuple):
    """Tokens that stand for each other, and are not the same."""

    model: range
    page: range


class Alignment:
    def __init__(self, model: ModelText, page: PageText) -> None:
        self.model, self.page = model, page
        # Each token's partner, or -1.
        self.to_page, self.to_model = [-1] * len(model), [-1] * len(page)
        # The same as bytes, which can be searched quickly.
        self.model_taken, self.page_taken = bytearray(len(model)), bytearray(len(page))
        self.pairs: list[Pair] = []

    def match(self, written: range, printed: range) -> None:
        _set(self.to_page, self.model_taken, written, printed)
        _set(self.to_model, self.page_taken, printed, written)

    def pair(self, written: range, printed: range) -> None:
        self.match(written, printed)
        keys = self.model.keys[written.start : written.stop]
        if keys != self.page.keys[printed.start : printed.stop]:
            self.pairs.append(Pair(written, printed))

    def unmatched(self) -> list[range]:
        """The runs of the model's tokens that have no partner."""
        return list(free_runs(self.model_taken))

    def after(self, run: range) -> range:
        """The page's free tokens that follow the partner of the token before this run."""
        start = self.to_page[run.start - 1] + 1 if run.start else 0
        if run.start and not start:
            return range(0)
        stop = self.page_taken.find(1, start)
        return range(start, len(self.page) if stop < 0 else stop)

    def before(self, run: range) -> range:
        """Likewise, those that lead up to the partner of the token after it."""
        stop = self.to_page[run.stop] if run.stop < len(self.model) else len(self.page)
        return range(self.page_taken.rfind(1, 0, stop) + 1, stop) if stop >= 0 else range(0)

    def between(self, run: range) -> range:
        """The free tokens in this run's very place, if it has the same neighbours on the page."""
        after = self.after(run)
        return after if after == self.before(run) else range(0)


def free_runs(taken: bytes | bytearray) -> Iterator[range]:
    return (range(*run.span()) for run in _FREE.finditer(taken))


def _set(partners: list[int], taken: bytearray, own: range, others: range) -> None:
    """Where the two differ in length, their first tokens are partners, and so are their last."""
    head = others[: len(own) - 1]
    partners[own.start : own.stop] = [*head, *[others[-1]] * (len(own) - len(head))]
    taken[own.start : own.stop] = b"\1" * len(own)
