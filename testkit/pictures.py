"""One picture of some text, saved in the ways that trip image readers up."""

import io

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageDraw, ImageFont

from testkit.data import saved

pillow_heif.register_heif_opener()


def clean():
    """Black on white, and unlike itself when turned or mirrored."""
    image = Image.new("L", (320, 200), 255)
    ImageDraw.Draw(image).text((12, 12), "Invoice 42\nTotal: 7.50", font=ImageFont.load_default(40))
    return image


def rgb(image):
    return np.asarray(image.convert("RGB"))


def ink(colour):
    image = Image.new("RGBA", clean().size, colour)
    image.putalpha(clean().point(lambda value: 255 - value))
    return image


def with_orientation(image, orientation, kind, **settings):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return saved(image, kind, exif=exif, **settings)


def frames(kind, **settings):
    others = [clean().rotate(180), clean().rotate(90)]
    return saved(clean(), kind, save_all=True, append_images=others, **settings)


def lossless_files():
    """Files by name, each with the page that it must give."""
    grey, page = np.asarray(clean()), rgb(clean())
    sideways = clean().transpose(Image.Transpose.ROTATE_90)
    squashed = clean().resize((320, 100))
    return {
        "grey16.png": (saved(Image.fromarray(grey.astype(np.uint16) * 257)), page),
        "float.tif": (saved(Image.fromarray(grey / np.float32(255)), "TIFF"), page),
        "black_ink.png": (saved(ink("black")), page),
        "white_ink.png": (saved(ink("white")), 255 - page),
        "exif6.png": (with_orientation(sideways, 6, "PNG"), page),
        "fax.tif": (saved(squashed, "TIFF", dpi=(200, 100)), rgb(squashed.resize((320, 200)))),
        "animated.gif": (frames("GIF"), page),
        "lossless.webp": (saved(clean(), "WEBP", lossless=True), page),
    }


def lossy_files():
    files = {kind: saved(clean().convert("RGB"), kind, quality=95) for kind in ("HEIF", "AVIF")}
    return {kind: (file, rgb(Image.open(io.BytesIO(file)))) for kind, file in files.items()}


def claiming_size(width, height):
    """A BMP whose header alone is there to read."""
    file = bytearray(saved(Image.new("1", (8, 8)), "BMP"))
    file[18:26] = width.to_bytes(4, "little") + height.to_bytes(4, "little")
    return bytes(file)


def bad_files():
    """Files by name, each with what its refusal must say."""
    jpeg = saved(clean(), "JPEG")
    return {
        "three_pages.tif": (frames("TIFF"), "several pages.*vllm-ocr convert"),
        "document.pdf": (saved(clean(), "PDF"), "is a PDF.*vllm-ocr convert"),
        "empty": (b"", "empty"),
        "error_page.html": (b"<html>Not found</html>", "not an image.*<html>.*Send PNG"),
        "truncated.jpg": (jpeg[: len(jpeg) // 2], "damaged or cut short.*again"),
        "bomb.bmp": (claiming_size(20000, 20000), "VLLM_MAX_IMAGE_PIXELS.*Scale it down"),
        "ribbon.bmp": (claiming_size(70000, 8), "no side may be over 65,535"),
        "program.eps": (saved(clean(), "EPS"), "not an image"),
    }
