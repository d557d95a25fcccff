"""The authors' modes, and the views and tokens that each makes of a page of a given size."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

# SAM's 16-pixel patches, halved twice by its last two convolutions.
DENSE_PAGE_TOKENS = 2500  # A prompt and its answer, by which a KV cache is counted in pages.
PIXELS_PER_TOKEN = 64
MIN_TILES = 2
MAX_TILES = 9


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
class Family:
    """What sets a model's geometry apart."""

    name: str
    architecture: str
    modes: tuple[Mode, ...]
    tile_side: int
    newlines: bool
    most_tiles: int = MAX_TILES
    usual_tiles: int = 6
    tiles_several_images: bool = True  # Otherwise those of one request get only a global view.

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
        """The size that takes the most tokens: one column of tiles has the most newlines."""
        return self.tile_side, self.tile_side * self.most_tiles

    @property
    def max_tokens(self) -> int:
        return self.token_counts[-1]

    @cached_property
    def token_counts(self) -> list[int]:
        """Every number of tokens that an image can take, in order."""
        layouts = [self.layout(mode, self.most_tiles, 1, 1) for mode in self.modes]
        untiled = self.layout(GUNDAM, self.most_tiles, 1, 1)
        layouts += [replace(untiled, columns=c, rows=r) for c, r in _grids(self.most_tiles)]
        return sorted(set(map(self.count_tokens, layouts)))


OCR = Family(
    "DeepSeek-OCR",
    "DeepseekOCRForCausalLM",
    modes=(TINY, SMALL, BASE, LARGE, GUNDAM),
    tile_side=640,
    newlines=True,
)
OCR2 = Family(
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
_FAMILIES["DeepseekOcr2ForConditionalGeneration"] = OCR2  # As transformers names it.


def family_of(config: Mapping[str, Any]) -> Family:
    """From the content of config.json."""
    names = list(config.get("architectures") or ())
    if not (family := next(filter(None, map(_FAMILIES.get, names)), None)):
        raise ValueError(f"Not a DeepSeek-OCR checkpoint: its architectures are {names}.")
    return UNLIMITED2 if family is UNLIMITED and config.get("sparse_attention_config") else family


def _grids(max_tiles: int) -> list[tuple[int, int]]:
    """Columns and rows, the smaller grids first."""
    return [
        (columns, count // columns)
        for count in range(MIN_TILES, max_tiles + 1)
        for columns in range(1, count + 1)
        if count % columns == 0
    ]


def _nearest_grid(width: int, height: int, tile_side: int, max_tiles: int) -> tuple[int, int]:
    """The columns and rows nearest the page's shape.

    Floats are compared for equality because the authors do so: their ties must be ours.
    """
    misfits = {(c, r): abs(width / height - c / r) for c, r in _grids(max_tiles)}
    least = min(misfits.values())
    tied = [grid for grid, misfit in misfits.items() if misfit == least]
    half_covered = [(c, r) for c, r in tied if 2 * width * height > c * r * tile_side**2]
    return half_covered[-1] if half_covered else tied[0]
