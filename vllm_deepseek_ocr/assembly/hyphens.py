"""Putting two pieces of a text together, where a word may be broken between them."""

import re
from collections import Counter
from collections.abc import Iterable

from vllm_deepseek_ocr.pages.words import UNSPACED

_WORD = re.compile(r"[^\W\d_]++(?:-[^\W\d_]++)*+")
_BROKEN = re.compile(r"([\w-]*\w) ?([-\u2010\xad])$")
_NO_SPACE = re.compile(f"[{UNSPACED}\uff00-\uffef]")
_COMPOUND = re.compile(
    r"(?:self|well|non|half|cross|all|long|short|high|low|full|large|small|real|open)-"
    r"(?!ish|ing|est|ness|light|ity|iz|is[et]|ov|ed|er|en|ly|ow).{4,}|\w{3,}-(?:based|specific|related)"
)
_SUSPENDED = re.compile(r"(?:and|or|und|oder) \w")  # As in "pre- and post-war".
_SHORTEST_WORD = 3


class Vocabulary:
    """The document's own spelling decides between "co-operate" and "cooperate"."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._counts: Counter[str] = Counter()
        for text in texts:
            self._counts.update(_WORD.findall(text.casefold()))

    def before(self, text: str, following: str) -> str:
        """`text` with whatever goes between the two."""
        text, following = text.rstrip(), following.lstrip()
        broken, rest = _BROKEN.search(text[-60:]), _WORD.match(following)
        if broken and " " not in broken[0]:
            if _SUSPENDED.match(following) and self._is_suspended(broken[1], following):
                return f"{text} "
            is_soft = broken[2] == "\xad" or (rest and self._is_one_word(broken[1], rest[0]))
            return text[:-1] if is_soft else text
        is_unspaced = _NO_SPACE.match(text[-1:]) or _NO_SPACE.match(following)
        return text if is_unspaced or re.search(r"\S[\u2013\u2014/]$", text[-2:]) else f"{text} "

    def _is_suspended(self, left: str, following: str) -> bool:
        conjunction, word, *_ = following.split(maxsplit=2)
        is_ending = conjunction in ("or", "and") and "-" not in word  # As of "vend-or".
        return not (is_ending or self._counts[f"{left}{conjunction}".casefold()])

    def _is_one_word(self, left: str, right: str) -> bool:
        if not left[-1].isalpha() or (right[0].isupper() and not left.isupper()):
            return False
        left, right, counts = left.casefold(), right.casefold(), self._counts
        closed, apart = counts[left + right], counts[f"{left}-{right}"]
        if closed or apart:
            return closed >= apart
        if "-" in left + right or _COMPOUND.fullmatch(f"{left}-{right}"):
            return False
        # The two pieces have been counted themselves.
        return not all(counts[one] > 1 and len(one) >= _SHORTEST_WORD for one in (left, right))
