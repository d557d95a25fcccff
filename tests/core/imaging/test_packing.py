import io

import numpy as np
import pytest
from PIL import Image

from testkit.data import pattern
from vllm_deepseek_ocr.core.imaging.packing import as_png, packed, unpacked

COLOUR = np.asarray(pattern(70, 50))
GREY = np.dstack([COLOUR[..., 0]] * 3)


def tinted(channel):
    page = GREY.copy()
    page[-1, -1, channel] ^= 1
    return page


PAGES = {
    "colour": COLOUR,
    "grey": GREY,
    "one red dot": tinted(0),
    "one green dot": tinted(1),
    "one blue dot": tinted(2),
    "a crop": COLOUR[5:20, 9:30],
    "one pixel": COLOUR[3:4, 3:4],
}


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_no_pixel_changes(page):
    assert np.array_equal(unpacked(packed(page)), page)
    assert np.array_equal(Image.open(io.BytesIO(as_png(packed(page)))).convert("RGB"), page)


def test_a_grey_page_takes_a_third_of_the_memory():
    assert packed(GREY).nbytes * 3 == GREY.nbytes
