import hashlib
import json

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from vllm.transformers_utils.processors.deepseek_ocr import count_tiles

from testkit.data import A4, pattern
from tests.support.real_data import real_data
from vllm_deepseek_ocr.core.imaging.modes import BASE, GUNDAM, OCR, OCR2, Options
from vllm_deepseek_ocr.core.imaging.pictures import to_page
from vllm_deepseek_ocr.core.imaging.pixels import picture_threads
from vllm_deepseek_ocr.core.imaging.views import cut_views

families = st.sampled_from([OCR, OCR2])
# Round sizes make the ties between grids that arbitrary ones almost never do.
sides = st.integers(1, 9000) | st.integers(1, 40).map(lambda n: 100 * n)


def digest(pixels):
    return hashlib.sha256(pixels.tobytes()).hexdigest()[:16] if pixels.size else None


@pytest.mark.full
def test_every_reference_view():
    rows = [
        json.loads(line) for line in real_data("reference-views.jsonl").read_text().splitlines()
    ]
    assert len(rows) == 62
    for row in rows:
        family = {OCR.name: OCR, OCR2.name: OCR2}[row["model"]]
        options = Options(family).updated({"mode": row["mode"], "max_tiles": row["max_tiles"]})
        layout = options.layout(row["width"], row["height"])
        views = cut_views(to_page(pattern(row["width"], row["height"])), layout)
        assert row == row | {
            "columns_rows": [layout.columns, layout.rows] if layout.rows else None,
            "image_tokens": family.count_tokens(layout),
            "global_sha256": digest(views.overview),
            "tiles_sha256": digest(views.tiles),
        }


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        (OCR, {"tiny": 73, "small": 111, "base": 273, "large": 421, "gundam": 903}),
        (OCR2, {"base": 257, "gundam": 1121}),
    ],
)
def test_published_token_counts_for_a4(family, expected):
    assert {m.name: family.count_tokens(family.layout(m, 6, *A4)) for m in family.modes} == expected


@given(families, sides, sides, st.integers(2, 9))
@example(OCR, 1280, 1024, 2)
@example(OCR, 1280, 1024, 3)
@example(OCR, 700, 560, 2)
@example(OCR, 700, 560, 3)
@example(OCR, 1280, 1024, 6)
@example(OCR, 1280, 1024, 9)
def test_grids_equal_the_built_in_models(family, width, height, max_tiles):
    layout = family.layout(GUNDAM, max_tiles, width, height)
    expected = (0, 0)
    if max(width, height) > family.tile_side:
        expected = count_tiles(width, height, max_num=max_tiles, image_size=family.tile_side)
    assert (layout.columns, layout.rows) == tuple(expected)


@given(families, sides, sides, st.integers(2, 9))
def test_no_page_takes_more_tokens_than_the_largest(family, width, height, max_tiles):
    for mode in family.modes:
        assert (
            family.count_tokens(family.layout(mode, max_tiles, width, height)) <= family.max_tokens
        )


@pytest.mark.parametrize("size", [(1191, 1684), (333, 1001), (1001, 335), (64, 64), (2047, 3)])
def test_letterbox_equals_pillows(size):
    page = pattern(*size)
    expected = ImageOps.pad(page, (1024, 1024), color=(127, 127, 127))
    assert np.array_equal(cut_views(to_page(page), OCR.layout(BASE, 6, *size)).overview, expected)


@pytest.mark.parametrize("size", [A4, (1191, 1500), (1684, 1191), (700, 2900), (40, 9000), (9, 9)])
@pytest.mark.parametrize("mode", ["small", "gundam"])
def test_threads_cut_the_same_bytes(size, mode):
    page = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    layout = Options(OCR).updated({"mode": mode}).layout(*size)
    with picture_threads() as pool:
        shared, alone = cut_views(page, layout, pool), cut_views(page, layout)
    assert np.array_equal(shared.overview, alone.overview)
    assert np.array_equal(shared.tiles, alone.tiles)


def test_tiles_are_cut_row_by_row():
    page = pattern(1280, 1920)
    tiles = cut_views(to_page(page), OCR.layout(GUNDAM, 6, *page.size)).tiles
    assert tiles.shape == (3, 2, 640, 640, 3)
    assert np.array_equal(tiles[2, 1], page.crop((640, 1280, 1280, 1920)))
    assert np.array_equal(tiles[1, 0], page.crop((0, 640, 640, 1280)))


@pytest.mark.parametrize("size", [(1, 5000), (5000, 1)])
def test_a_hairline_keeps_one_line_of_pixels(size):
    overview = cut_views(to_page(Image.new("RGB", size)), OCR.layout(GUNDAM, 6, *size)).overview
    assert (overview == 0).sum() == 1024 * 3
