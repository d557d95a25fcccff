"""The repeat guard's options, under the authors' names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

MAX_NGRAM = 256
MAX_WINDOW = 8192
MAX_WHITELIST = 256
USUAL = (30, 90)  # DeepSeek's n-gram size and window for a page.


@dataclass(frozen=True)
class GuardOptions:
    ngram_size: int  # 0 when the guard is off.
    window_size: int
    whitelist: tuple[int, ...] | None  # None for the tokenizer's table cell tags.


def read_guard_options(
    extra_args: Mapping[str, Any] | None, usual: tuple[int, int] = USUAL
) -> GuardOptions:
    """Other keys of `extra_args` belong to other plugins."""
    given = {name: value for name, value in (extra_args or {}).items() if value is not None}
    ngram = _integer("ngram_size", given.get("ngram_size", usual[0]), MAX_NGRAM)
    window = _integer("window_size", given.get("window_size", usual[1]), MAX_WINDOW)
    if window < ngram:
        raise ValueError(
            f"window_size ({window}) must be at least ngram_size ({ngram}), or no repeat could be "
            "seen. Raise window_size, or set ngram_size to 0 to turn the repeat guard off."
        )
    whitelist = given.get("whitelist_token_ids")
    if whitelist is not None:
        if not isinstance(whitelist, list | tuple | set | frozenset):
            raise ValueError(f"whitelist_token_ids must be a list of token ids, not {whitelist!r}.")
        if len(whitelist) > MAX_WHITELIST:
            raise ValueError(f"whitelist_token_ids may hold at most {MAX_WHITELIST} ids.")
        whitelist = tuple(_integer("each of whitelist_token_ids", i, 2**31 - 1) for i in whitelist)
    return GuardOptions(ngram, window, whitelist)


def _integer(name: str, value: object, most: int) -> int:
    if type(value) is not int or not 0 <= value <= most:
        raise ValueError(f"{name} must be an integer from 0 to {most}, not {value!r}.")
    return value
