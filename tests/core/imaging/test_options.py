import pytest
from hypothesis import given
from hypothesis import strategies as st

from testkit.data import A4
from vllm_deepseek_ocr.core.imaging.modes import OCR, OCR2, Options


@pytest.mark.parametrize(
    ("family", "spelling", "mode"),
    [
        (OCR, {"base_size": 512, "image_size": 512, "crop_mode": False}, "tiny"),
        (OCR, {"base_size": 640, "image_size": 640, "crop_mode": False}, "small"),
        (OCR, {"base_size": 1024, "image_size": 1024, "crop_mode": False}, "base"),
        (OCR, {"base_size": 1280, "crop_mode": False}, "large"),
        (OCR, {"base_size": 1024, "image_size": 640, "crop_mode": True}, "gundam"),
        (OCR, {"crop_mode": False}, "base"),
        (OCR, {"mode": "tiny", "crop_mode": False}, "tiny"),
        (OCR2, {"image_size": 768}, "gundam"),
        (OCR2, {"crop_mode": False}, "base"),
    ],
)
def test_the_built_in_spelling_of_a_mode(family, spelling, mode):
    assert Options(family).updated(spelling) == Options(family).updated({"mode": mode})


@pytest.mark.parametrize(
    ("family", "given", "message"),
    [
        (OCR, {"moed": "tiny"}, "Unknown processor option 'moed'. The options are mode, "),
        (OCR, {"mode": "huge"}, "no mode 'huge'. Use one of: tiny, small, base, large, gundam"),
        (OCR, {"mode": ["tiny"]}, "no mode"),
        (OCR2, {"mode": "tiny"}, "DeepSeek-OCR-2 has no mode 'tiny'. Use one of: base, gundam"),
        (OCR, {"max_tiles": 1}, "from 2 to 9"),
        (OCR, {"max_crops": 10}, "max_crops must be from 2 to 9"),
        (OCR, {"max_tiles": "6"}, "whole number"),
        (OCR, {"max_tiles": True}, "whole number"),
        (OCR, {"max_tiles": 4, "max_crops": 5}, "differ"),
        (OCR, {"base_size": 0}, "not a mode"),
        (OCR, {"base_size": 512}, "not a mode"),
        (OCR2, {"image_size": 640}, "not a mode"),
        (OCR, {"crop_mode": "false"}, "must be a boolean"),
        (OCR, {"mode": "tiny", "base_size": 1024}, "contradicts"),
        (OCR, {"max_image_tokens": 72}, "at least 73"),
        (OCR2, {"max_image_tokens": 256}, "at least 257"),
    ],
)
def test_bad_options_are_named(family, given, message):
    with pytest.raises(ValueError, match=message):
        Options(family).updated(given)


def test_a_request_overrides_only_what_it_gives():
    server = Options(OCR).updated({"base_size": 512, "crop_mode": False, "max_crops": 9})
    options = server.updated({"mode": "gundam", "max_tiles": None})
    assert (options.mode.name, options.max_tiles) == ("gundam", 9)


@pytest.mark.parametrize(
    ("limit", "tokens"), [(5000, 903), (903, 903), (902, 493), (492, 421), (300, 273), (110, 73)]
)
def test_token_limit_takes_the_most_detailed_views_that_fit(limit, tokens):
    layout = Options(OCR).updated({"max_image_tokens": limit}).layout(*A4)
    assert OCR.count_tokens(layout) == tokens


@given(
    st.sampled_from([OCR, OCR2]), st.integers(257, 1600), st.integers(1, 5000), st.integers(1, 5000)
)
def test_token_limit_holds_and_never_adds_tokens(family, limit, width, height):
    free = Options(family).updated({"max_tiles": 9})
    limited = free.updated({"max_image_tokens": limit})
    most = min(limit, family.count_tokens(free.layout(width, height)))
    assert family.count_tokens(limited.layout(width, height)) <= most
