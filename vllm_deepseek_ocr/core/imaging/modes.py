"""The models' resolution modes, and the views and tokens that each makes of a page.

A view is a square image that the encoder reads. Every page has a global view, or overview, of its
whole. In a tiled mode, a large page is also cut into a grid of views called tiles.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

DENSE_PAGE_TOKENS = 2500  # A dense page's prompt and answer, for sizing a KV cache in pages.
PIXELS_PER_TOKEN = 64  # Along one side: SAM's 16-pixel patches, then two stride-2 convolutions.
MIN_TILES = 2
MAX_TILES = 9
_SIZE_OPTIONS = ("base_size", "image_size", "crop_mode")  # How the authors' scripts name a mode.
_OPTIONS = ("mode", "max_tiles", "max_image_tokens", *_SIZE_OPTIONS, "max_crops")


def view_tokens(side: int) -> int:
    return (side // PIXELS_PER_TOKEN) ** 2


@dataclass(frozen=True)
class Mode:
    name: str
    global_side: int
    letterbox: bool
    tiled: bool = False


TINY = Mode("tiny", 512, letterbox=False)
SMALL = Mode("small", 640, letterbox=False)
BASE = Mode("base", 1024, letterbox=True)
LARGE = Mode("large", 1280, letterbox=True)
GUNDAM = Mode("gundam", 1024, letterbox=True, tiled=True)


@dataclass(frozen=True)
class Layout:
    """How one page is shown to the encoder. A page without tiles has 0 columns and rows."""

    global_side: int
    letterbox: bool
    tile_side: int
    columns: int = 0
    rows: int = 0


@dataclass(frozen=True)
class FamilyGeometry:
    """The image geometry of one model: its modes, its tiles and how it counts their tokens."""

    name: str
    architecture: str
    modes: tuple[Mode, ...]
    tile_side: int
    newlines: bool
    most_tiles: int = MAX_TILES
    usual_tiles: int = 6
    tiles_several_images: bool = True  # If not, a request's several images get no tiles.

    def layout(self, mode: Mode, max_tiles: int, width: int, height: int) -> Layout:
        grid = (0, 0)
        if mode.tiled and max(width, height) > self.tile_side:
            grid = _nearest_grid(width, height, self.tile_side, max_tiles)
        return Layout(mode.global_side, mode.letterbox, self.tile_side, *grid)

    def count_tokens(self, layout: Layout) -> int:
        side = layout.global_side // PIXELS_PER_TOKEN
        tile = layout.tile_side // PIXELS_PER_TOKEN
        overview = side * (side + self.newlines)
        tiles = layout.rows * tile * (layout.columns * tile + self.newlines)
        return tiles + overview + 1  # The separator comes last.

    @property
    def view_sides(self) -> list[int]:
        return sorted({self.tile_side, *(mode.global_side for mode in self.modes)})

    @property
    def largest_page(self) -> tuple[int, int]:
        """The page size with the most tokens: one column of tiles, which has the most newlines."""
        return self.tile_side, self.tile_side * self.most_tiles

    @property
    def max_tokens(self) -> int:
        return self.token_counts[-1]

    @cached_property
    def token_counts(self) -> list[int]:
        """Every number of tokens that an image can take, in ascending order."""
        layouts = [self.layout(mode, self.most_tiles, 1, 1) for mode in self.modes]
        untiled = self.layout(GUNDAM, self.most_tiles, 1, 1)
        layouts += [replace(untiled, columns=c, rows=r) for c, r in _grids(self.most_tiles)]
        return sorted(set(map(self.count_tokens, layouts)))


OCR = FamilyGeometry(
    "DeepSeek-OCR",
    "DeepseekOCRForCausalLM",
    modes=(TINY, SMALL, BASE, LARGE, GUNDAM),
    tile_side=640,
    newlines=True,
)
OCR2 = FamilyGeometry(
    "DeepSeek-OCR-2",
    "DeepseekOCR2ForCausalLM",
    modes=(BASE, GUNDAM),
    tile_side=768,
    newlines=False,
)
UNLIMITED = replace(
    OCR,
    name="Unlimited-OCR",
    architecture="UnlimitedOCRForCausalLM",
    most_tiles=32,
    usual_tiles=32,
    tiles_several_images=False,
)
UNLIMITED2 = replace(
    UNLIMITED,
    name="Unlimited-OCR-2",
    modes=(BASE, GUNDAM),
    most_tiles=16,
    usual_tiles=16,
    tiles_several_images=True,
)
_FAMILIES = {family.architecture: family for family in (OCR, OCR2, UNLIMITED)}
_FAMILIES["DeepseekOcr2ForConditionalGeneration"] = OCR2  # The name that transformers gives it.


def family_of(config: Mapping[str, Any]) -> FamilyGeometry:
    """Return the model family of a checkpoint, given the content of its config.json."""
    names = list(config.get("architectures") or ())
    if not (family := next(filter(None, map(_FAMILIES.get, names)), None)):
        raise ValueError(f"Not a DeepSeek-OCR checkpoint: its architectures are {names}.")
    return UNLIMITED2 if family is UNLIMITED and config.get("sparse_attention_config") else family


def _grids(max_tiles: int) -> list[tuple[int, int]]:
    """Return every grid of up to `max_tiles` tiles as (columns, rows), the smallest first."""
    return [
        (columns, count // columns)
        for count in range(MIN_TILES, max_tiles + 1)
        for columns in range(1, count + 1)
        if count % columns == 0
    ]


def _nearest_grid(width: int, height: int, tile_side: int, max_tiles: int) -> tuple[int, int]:
    """Return the grid, as (columns, rows), whose shape is nearest to the page's.

    Floats are compared for equality, as the authors do, so that ties fall the same way.
    """
    misfits = {(c, r): abs(width / height - c / r) for c, r in _grids(max_tiles)}
    least = min(misfits.values())
    tied = [grid for grid, misfit in misfits.items() if misfit == least]
    half_covered = [(c, r) for c, r in tied if 2 * width * height > c * r * tile_side**2]
    return half_covered[-1] if half_covered else tied[0]


@dataclass(frozen=True)
class Options:
    family: FamilyGeometry
    mode: Mode = GUNDAM
    max_tiles: int = 0  # 0 means the family's usual number.
    max_image_tokens: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "max_tiles", self.max_tiles or self.family.usual_tiles)

    def updated(self, given: Mapping[str, object] | None) -> "Options":
        """Return these options with a server's or a request's applied. None means not given."""
        given = given or {}
        if unknown := [name for name in given if name not in _OPTIONS]:
            raise ValueError(
                f"Unknown processor option {unknown[0]!r}. The options are {', '.join(_OPTIONS)}."
            )
        given = {name: value for name, value in given.items() if value is not None}
        return replace(
            self,
            mode=_read_mode(given, self.family) or self.mode,
            max_tiles=_read_max_tiles(given, self.family.most_tiles) or self.max_tiles,
            max_image_tokens=_read_token_limit(given, self.family) or self.max_image_tokens,
        )

    def layout(self, width: int, height: int) -> Layout:
        """Return the mode's layout for a page, or the most detailed one within the token limit."""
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


def _read_token_limit(given: Mapping[str, object], family: FamilyGeometry) -> int | None:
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


def _read_mode(given: Mapping[str, object], family: FamilyGeometry) -> Mode | None:
    names = ", ".join(mode.name for mode in family.modes)
    sizes = _read_size_options(given)
    if "mode" in given:
        mode = next((mode for mode in family.modes if mode.name == given["mode"]), None)
        if mode is None:
            raise ValueError(f"{family.name} has no mode {given['mode']!r}. Use one of: {names}.")
        if not sizes.items() <= _as_size_options(mode, family).items():
            raise ValueError(f"{sizes} contradicts mode={mode.name!r}. Give only the mode.")
        return mode
    if not sizes:
        return None
    # An option that is left out has the built-in model's default, except that a mode without tiles
    # has only one size.
    full = _as_size_options(GUNDAM, family) | sizes
    if not full["crop_mode"] and "image_size" not in sizes:
        full["image_size"] = full["base_size"]
    for mode in family.modes:
        if _as_size_options(mode, family) == full:
            return mode
    raise ValueError(f"{full} is not a mode of {family.name}. Set mode to one of: {names}.")


def _read_size_options(given: Mapping[str, object]) -> dict[str, int]:
    sizes = {n: _read_integer(given, n) for n in ("base_size", "image_size") if n in given}
    if "crop_mode" in given:
        crop = given["crop_mode"]
        if not isinstance(crop, bool):
            raise ValueError(f"Processor option crop_mode must be a boolean, not {crop!r}.")
        sizes["crop_mode"] = crop
    return sizes


def _as_size_options(mode: Mode, family: FamilyGeometry) -> dict[str, int]:
    """Return a mode as the options of the authors' scripts and of vLLM's built-in model."""
    image_size = family.tile_side if mode.tiled else mode.global_side
    return dict(zip(_SIZE_OPTIONS, (mode.global_side, image_size, mode.tiled), strict=True))
