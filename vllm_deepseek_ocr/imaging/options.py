"""Processor options: checking them, and choosing a page's layout under them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral

from vllm_deepseek_ocr.imaging.geometry import (
    GUNDAM,
    MIN_TILES,
    Family,
    Layout,
    Mode,
)

_SPELLING = ("base_size", "image_size", "crop_mode")
_NAMES = ("mode", "max_tiles", "max_image_tokens", *_SPELLING, "max_crops")


@dataclass(frozen=True)
class Options:
    family: Family
    mode: Mode = GUNDAM
    max_tiles: int = 0  # For the family's usual number.
    max_image_tokens: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "max_tiles", self.max_tiles or self.family.usual_tiles)

    def updated(self, given: Mapping[str, object] | None) -> "Options":
        """These options, overridden by a server's or a request's. None means not given."""
        given = given or {}
        if unknown := [name for name in given if name not in _NAMES]:
            raise ValueError(
                f"Unknown processor option {unknown[0]!r}. The options are {', '.join(_NAMES)}."
            )
        given = {name: value for name, value in given.items() if value is not None}
        return replace(
            self,
            mode=_read_mode(given, self.family) or self.mode,
            max_tiles=_read_max_tiles(given, self.family.most_tiles) or self.max_tiles,
            max_image_tokens=_read_token_limit(given, self.family) or self.max_image_tokens,
        )

    def layout(self, width: int, height: int) -> Layout:
        """The mode's views or, if they are over the token limit, the most detailed that fit."""
        family, limit = self.family, self.max_image_tokens
        wanted = family.layout(self.mode, self.max_tiles, width, height)
        if limit is None or family.count_tokens(wanted) <= limit:
            return wanted
        layouts = [
            family.layout(mode, max_tiles, width, height)
            for mode in family.modes
            for max_tiles in range(MIN_TILES, self.max_tiles + 1)
        ]
        fitting = [layout for layout in layouts if family.count_tokens(layout) <= limit]
        return max(fitting, key=family.count_tokens)


def _read_integer(given: Mapping[str, object], name: str) -> int:
    value = given[name]
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ValueError(f"Processor option {name} must be a whole number, not {value!r}.")
    return int(value)


def _read_max_tiles(given: Mapping[str, object], most: int) -> int | None:
    counts = {n: _read_integer(given, n) for n in ("max_tiles", "max_crops") if n in given}
    for name, count in counts.items():
        if not MIN_TILES <= count <= most:
            raise ValueError(
                f"Processor option {name} must be from {MIN_TILES} to {most}, not {count}. "
                "For no tiles, use mode='base'."
            )
    if len(set(counts.values())) > 1:
        raise ValueError("max_tiles and max_crops are one option, and differ. Give only max_tiles.")
    return next(iter(counts.values()), None)


def _read_token_limit(given: Mapping[str, object], family: Family) -> int | None:
    if "max_image_tokens" not in given:
        return None
    limit = _read_integer(given, "max_image_tokens")
    least = family.token_counts[0]
    if limit < least:
        raise ValueError(
            f"max_image_tokens must be at least {least}, the smallest view of {family.name}, "
            f"not {limit}."
        )
    return limit


def _read_mode(given: Mapping[str, object], family: Family) -> Mode | None:
    names = ", ".join(mode.name for mode in family.modes)
    spelled = _read_spelling(given)
    if "mode" in given:
        mode = next((mode for mode in family.modes if mode.name == given["mode"]), None)
        if mode is None:
            raise ValueError(f"{family.name} has no mode {given['mode']!r}. Use one of: {names}.")
        if not spelled.items() <= _spell(mode, family).items():
            raise ValueError(f"{spelled} contradicts mode={mode.name!r}. Give only the mode.")
        return mode
    if not spelled:
        return None
    # What is left out has the built-in model's default, except that without tiles
    # there is no second size.
    full = _spell(GUNDAM, family) | spelled
    if not full["crop_mode"] and "image_size" not in spelled:
        full["image_size"] = full["base_size"]
    for mode in family.modes:
        if _spell(mode, family) == full:
            return mode
    raise ValueError(f"{full} is not a mode of {family.name}. Set mode to one of: {names}.")


def _read_spelling(given: Mapping[str, object]) -> dict[str, int]:
    spelled = {n: _read_integer(given, n) for n in ("base_size", "image_size") if n in given}
    if "crop_mode" in given:
        crop = given["crop_mode"]
        if not isinstance(crop, bool):
            raise ValueError(f"Processor option crop_mode must be a boolean, not {crop!r}.")
        spelled["crop_mode"] = crop
    return spelled


def _spell(mode: Mode, family: Family) -> dict[str, int]:
    """A mode in the words of the authors' scripts and of vLLM's built-in model."""
    image_size = family.tile_side if mode.tiled else mode.global_side
    return dict(zip(_SPELLING, (mode.global_side, image_size, mode.tiled), strict=True))
