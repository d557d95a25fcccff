"""How likely each token of a draft is to be right, given that those before it are.

A small table counts hits by where the draft came from, how long its match is, and the kinds of the
token and of the one before it. It starts empty and is filled as the engine runs, so it fits any
model and language. That takes no trials: each step also shows the token after the last it checks.
"""

import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.inference.drafts.drafter import SOURCES, Proposal
from vllm_deepseek_ocr.inference.drafts.index import KINDS, Column

_RUNS = np.array([1, 2, 3, 5, 8, 13, 24])  # The lengths of match at which a new class starts.
# The rate assumed for each class at first, and for how many tokens a wider estimate counts.
_UNSEEN, _PRIOR_TOKENS = np.linspace(0.3, 0.95, len(_RUNS) + 1), 4
_MOST_TOKENS = 50_000  # All counts are halved at this many, so that the latest pages matter most.


class HitRates:
    def __init__(self, kinds: Column, slots: int, width: int) -> None:
        self._kinds = kinds
        # The hits and the tries, each as [source, class of match, kind, kind before].
        self._counts = np.zeros((2, SOURCES, len(_UNSEEN), KINDS, KINDS))
        # Each slot's latest draft, and the table's cell for each of its tokens.
        self._drafts = np.zeros((slots, width), np.int64)
        self._cells = np.zeros((slots, width), np.int64)
        self._is_open = np.zeros(slots, bool)

    def forget(self, slot: int) -> None:
        self._is_open[slot] = False

    def observe(self, slots: Column, recent: Column, new: Column) -> None:
        """Compare each slot's draft with its `new` latest tokens. `recent` has the newest first."""
        hits, tries = self._counts.reshape(2, -1)
        for slot, latest, count in zip(slots, recent, new * self._is_open[slots], strict=True):
            written = latest[:count][::-1][: self._drafts.shape[1]]
            cells = self._cells[slot, : len(written)]
            np.add.at(hits, cells, written == self._drafts[slot, : len(written)])
            np.add.at(tries, cells, 1)
        if tries.sum() > _MOST_TOKENS:
            self._counts /= 2

    def estimate(self, slots: Column, newest: Column, proposal: Proposal) -> NDArray[np.float64]:
        """Return [request, token] chances for new drafts, which follow the tokens in `newest`."""
        drafts, sources, matches = (tensor.numpy() for tensor in proposal)
        kinds = self._kinds[np.column_stack([newest, drafts])]
        runs = _RUNS.searchsorted(matches[:, None] + np.arange(drafts.shape[1]), "right")
        rates = _UNSEEN[:, None, None]
        # A cell with few tries leans on the rate for any kind before, and that on any kinds at all.
        for pooled in ((3, 4), (4,), ()):
            hits, tries = self._counts.sum(pooled, keepdims=True)
            rates = (hits + _PRIOR_TOKENS * rates) / (tries + _PRIOR_TOKENS)
        at = sources[:, None], runs, kinds[:, 1:], kinds[:, :-1]
        self._drafts[slots], self._cells[slots] = drafts, np.ravel_multi_index(at, rates.shape)
        self._is_open[slots] = True
        return rates[at]
