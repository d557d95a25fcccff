"""Peak memory in turning a large file into views, in bytes a pixel, beyond the file itself."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from PIL import Image

from benchmarks.memory import working_memory
from benchmarks.report import argument_parser, report
from testkit.data import saved
from testkit.pictures import clean, ink, with_orientation
from vllm_deepseek_ocr.core.imaging.modes import GUNDAM, MAX_TILES, OCR2
from vllm_deepseek_ocr.core.imaging.pictures import to_page
from vllm_deepseek_ocr.core.imaging.views import cut_views


def files(side):
    def large(mode, image=None):
        return (image or clean()).resize((side, side), Image.Resampling.NEAREST).convert(mode)

    yield "png_1_bit", saved(large("1"))
    yield "png_rgb", saved(large("RGB"))
    yield "png_rgba", saved(large("RGBA", ink("white")))
    yield "png_16_bit", saved(large("I;16"))
    yield "jpeg_turned", with_orientation(large("RGB"), 6, "JPEG")
    yield "jpeg_cmyk", saved(large("CMYK"), "JPEG")
    yield "jpeg_progressive", saved(large("RGB"), "JPEG", progressive=True)
    yield "tiff_float", saved(large("F"), "TIFF", compression="tiff_deflate")
    yield "tiff_turned", with_orientation(large("RGB"), 6, "TIFF", compression="tiff_deflate")
    yield "tiff_fax", saved(large("1").resize((side, side // 2)), "TIFF", dpi=(200, 100))
    yield "webp", saved(large("RGB"), "WEBP", method=0)
    yield "avif", saved(large("RGB"), "AVIF", speed=10)
    yield "heic", saved(large("RGB"), "HEIF", enc_params={"preset": "ultrafast"})


def bytes_a_pixel(file):
    def cut():
        page = to_page(file)
        height, width, _ = page.shape
        cut_views(page, OCR2.layout(GUNDAM, MAX_TILES, width, height))
        return width * height

    peak, pixels = working_memory(cut)
    return round(peak / pixels, 1)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--side", type=int, default=9000)
    args = parser.parse_args()
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        figures = {name: pool.submit(bytes_a_pixel, f).result() for name, f in files(args.side)}
    report(figures, weights="none", as_json=args.json)


if __name__ == "__main__":
    main()
