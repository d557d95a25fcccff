import io

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps, TiffImagePlugin

from testkit.data import pattern, saved
from testkit.pictures import (
    bad_files,
    claiming_size,
    clean,
    frames,
    ink,
    lossless_files,
    lossy_files,
    rgb,
    with_orientation,
)
from tests.support.real_data import real_data
from vllm_deepseek_ocr.core.imaging.pictures import to_page
from vllm_deepseek_ocr.core.imaging.pixels import resized

GREY, PAGE = np.array(clean()), rgb(clean())
COLOUR = np.array(pattern(50, 30))
FILES = lossless_files() | lossy_files()


def distance(page, expected):
    assert (page.shape, page.dtype) == (expected.shape, np.uint8)
    return np.abs(page.astype(int) - expected).mean()


@pytest.mark.parametrize("name", FILES)
def test_files_as_bytes_and_as_pil_images(name):
    file, expected = FILES[name]
    assert np.array_equal(to_page(file), expected)
    assert np.array_equal(to_page(Image.open(io.BytesIO(file))), expected)
    assert distance(expected, 255 - PAGE if name == "white_ink.png" else PAGE) < 5


@pytest.mark.parametrize("name", bad_files())
def test_bad_files(name):
    file, message = bad_files()[name]
    with pytest.raises(ValueError, match=message):
        to_page(file)


@pytest.mark.parametrize("mode", Image.MODES)
def test_every_pil_mode(mode):
    if mode.startswith("I;16"):
        words = (GREY.astype(np.uint16) * 257).astype(">u2" if mode == "I;16B" else "<u2")
        image = Image.frombytes(mode, clean().size, words.tobytes())
    else:
        via = {"La": "LA", "RGBa": "RGBA", "LAB": "RGB", "HSV": "RGB", "PA": "P"}.get(mode, "L")
        image = clean().convert(via).convert(mode, dither=Image.Dither.NONE)
    assert image.mode == mode
    assert distance(to_page(image), PAGE) < (4 if mode == "1" else 1)


def with_hot_pixel(scan):
    scan[0, 0] = 65535
    return scan.astype(np.int32)


OPAQUE = np.full((*COLOUR.shape[:2], 1), 255, np.uint8)
ARRAYS = {
    "grey": (GREY, PAGE),
    "grey, channel last": (GREY[..., None], PAGE),
    "grey, channel first": (GREY[None], PAGE),
    "HWC": (COLOUR, COLOUR),
    "CHW": (COLOUR.transpose(2, 0, 1), COLOUR),
    "batch of one": (COLOUR[None], COLOUR),
    "RGBA": (np.dstack([COLOUR, OPAQUE]), COLOUR),
    "RGBA, channel first": (np.array(ink("black")).transpose(2, 0, 1), PAGE),
    "grey and alpha": (np.array(ink("black").convert("LA")), PAGE),
    "bool": (GREY > 127, (PAGE > 127) * 255),
    "mask": ((GREY > 127).astype(np.int64), (PAGE > 127) * 255),
    "8-bit mask": ((GREY > 127).astype(np.uint8), (PAGE > 127) * 255),
    "12 bits and a hot pixel": (with_hot_pixel((GREY * (4095 / 255)).round()), PAGE),
    "int64": (COLOUR.astype(np.int64), COLOUR),
    "12 bits": ((GREY * (4095 / 255)).round().astype(np.int16), PAGE),
    "16 bits": (COLOUR.astype(np.int32) * 257, COLOUR),
    "signed": ((GREY.astype(np.int16) - 128).astype(np.int8), PAGE),
    "float to 1": (COLOUR / 255, COLOUR),
    "float to 255": (COLOUR.astype(np.float32), COLOUR),
    "float to 3": (GREY / 85, PAGE),
    "float from -1": (GREY / 127.5 - 1, PAGE),
    "float that overshoots": (np.where(GREY == 255, 1.1, GREY / 255), PAGE),
    "float RGBA": (np.array(ink("black")) / 255, PAGE),
    "white floats": (np.ones((9, 9)), np.full((9, 9, 3), 255)),
}


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
@pytest.mark.parametrize("name", ARRAYS)
def test_arrays_and_tensors(name, kind):
    array, expected = ARRAYS[name]
    assert distance(to_page(kind(array)), expected) == 0


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (np.zeros(9, np.uint8), "shape \\[9\\] is not a picture"),
        (np.zeros((9, 9, 9), np.uint8), "1 to 4 channels"),
        (np.zeros((2, 9, 9, 3), np.uint8), "as a list"),
        (np.zeros((9, 9), complex), "not a picture"),
        (np.zeros((0, 9, 3), np.uint8), "nothing to read"),
        (Image.new("RGB", (9, 0)), "nothing to read"),
        (np.full((9, 9), np.nan), "NaN"),
        ("page.png", "cannot be a str.*prepare"),
    ],
)
def test_what_is_no_picture(picture, message):
    with pytest.raises(ValueError, match=message):
        to_page(picture)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation(orientation, kind):
    file = with_orientation(pattern(50, 30), orientation, kind)
    expected = rgb(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    assert expected.shape[0] == (50 if orientation > 4 else 30)
    assert np.array_equal(to_page(file), expected)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF"])
@pytest.mark.parametrize(
    ("dpi", "orientation", "shape"),
    [
        ((200, 100), 1, (60, 50)),
        ((100, 200), 1, (30, 100)),
        ((200, 100), 6, (50, 60)),
        ((300, 301), 1, (30, 50)),
        ((300, 1), 1, (30, 50)),
    ],
)
def test_pixels_are_made_square(kind, dpi, orientation, shape):
    assert to_page(with_orientation(pattern(50, 30), orientation, kind, dpi=dpi)).shape[:2] == shape


def test_a_turned_fax_opened_from_a_path_reads_the_same_twice(tmp_path):
    file = with_orientation(clean(), 6, "TIFF", dpi=(200, 100))
    (tmp_path / "fax.tif").write_bytes(file)
    with Image.open(tmp_path / "fax.tif") as image:
        for _ in range(2):
            assert np.array_equal(to_page(image), to_page(file))


def test_narrow_data_in_16_bit_colour():
    def png(white):
        return cv2.imencode(".png", (PAGE * (white / 255)).astype(np.uint16))[1].tobytes()

    assert distance(to_page(png(4095)), PAGE) < 1
    with pytest.raises(ValueError, match="black in its upper 8 bits"):
        to_page(png(255))


def test_an_unsigned_32_bit_tiff():
    signed = saved(Image.fromarray((GREY * np.uint32(0x01010101)).view(np.int32)), "TIFF")
    sample_format = b"\x53\x01\x03\x00\x01\x00\x00\x00"
    unsigned = signed.replace(sample_format + b"\x02", sample_format + b"\x01")
    assert np.array_equal(to_page(unsigned), PAGE)


def test_a_white_is_zero_scan_of_16_bits():
    negative = Image.fromarray((255 - GREY).astype(np.uint16) * 257)
    assert np.array_equal(to_page(saved(negative, "TIFF", tiffinfo={262: 0})), PAGE)


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "AVIF", "MPO"])
def test_an_animation_gives_its_first_frame(kind):
    assert distance(to_page(frames(kind)), PAGE) < 2


@pytest.mark.parametrize("order", [1, -1])
def test_a_tiffs_thumbnail_is_not_a_page(order):
    file = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(file) as tiff:
        for image, kind in [(clean(), 0), (clean().resize((32, 20)), 1)][::order]:
            image.save(tiff, "TIFF", tiffinfo={254: kind})
            tiff.newFrame()
    assert Image.open(file).n_frames == 2
    assert np.array_equal(to_page(file.getvalue()), PAGE)


def test_an_open_tiff_of_several_pages_is_refused_but_a_copy_of_one_is_not():
    image = Image.open(io.BytesIO(frames("TIFF")))
    with pytest.raises(ValueError, match="several pages"):
        to_page(image)
    assert np.array_equal(to_page(image.copy()), PAGE)


def test_paper_suits_the_ink():
    both = Image.new("RGBA", (320, 400))
    both.paste(ink("black"))
    both.paste(ink("white"), (0, 200))
    sheet = Image.new("RGBA", (340, 220))
    sheet.paste(clean(), (10, 10))
    keyed = Image.open(io.BytesIO(saved(clean().point(lambda v: v // 2), transparency=127)))
    pictures = [both, sheet, keyed, ink("yellow"), ink("navy"), Image.new("RGBA", (9, 9))]
    assert [to_page(picture)[0, 0, 0] for picture in pictures] == [127, 255, 255, 0, 255, 255]
    banner = Image.new("RGBA", (320, 500), "navy")
    banner.paste(ink("white"))
    assert to_page(banner)[0, 0, 0] == 0
    assert to_page(ink("white"), (1, 2, 3))[0, 0].tolist() == [1, 2, 3]


def test_the_pixel_limit_is_read_from_the_header(monkeypatch):
    monkeypatch.setenv("VLLM_MAX_IMAGE_PIXELS", "1000000")
    stretched = saved(Image.new("1", (1000, 600)), "TIFF", dpi=(200, 100))
    for picture in (claiming_size(1001, 1000), stretched, np.zeros((1001, 1000), bool)):
        with pytest.raises(ValueError, match="over the limit of 1,000,000"):
            to_page(picture)
    assert to_page(Image.new("1", (1000, 1000))).shape == (1000, 1000, 3)


@pytest.mark.parametrize("size", [(1280, 1920), (2100, 3000), (300, 2100)])
def test_large_pages_resize_in_strips_to_the_same_bytes(size):
    image = pattern(2100, 2100)
    assert np.array_equal(resized(to_page(image), *size), image.resize(size))


@settings(max_examples=300)
@given(st.sampled_from(sorted(FILES)), st.integers(0, 400), st.binary(min_size=1, max_size=4))
@pytest.mark.filterwarnings("ignore")
def test_a_corrupted_file_is_a_page_or_a_value_error(name, at, noise):
    file = FILES[name][0]
    try:
        page = to_page(file[:at] + noise + file[at + len(noise) :])
    except ValueError:
        return
    assert (page.ndim, page.shape[2], page.dtype) == (3, 3, np.uint8)


@pytest.mark.parametrize(
    "name", ["exif6.jpg", "float32.tif", "grey16_scan.png", "photo.heic", "rgba_white_text.png"]
)
def test_real_files_show_the_clean_text(name):
    made = real_data("files/made")
    page, expected = to_page((made / name).read_bytes()), rgb(Image.open(made / "clean.png"))
    page = 255 - page if "white" in name else page
    assert ((page > 127) != (expected > 127)).mean() < 0.005


def test_a_real_fax_is_shaped_like_its_control():
    made = real_data("files/made")
    page = to_page((made / "fax204x98.tif").read_bytes())
    assert distance(page, rgb(Image.open(made / "fax_squarepixel_control.png"))) < 5
