"""An image file's pages. Only worker processes use this."""

import warnings
from contextlib import suppress
from pathlib import Path

from PIL import Image

from vllm_deepseek_ocr.imaging import files
from vllm_deepseek_ocr.imaging.page import frame_to_page
from vllm_deepseek_ocr.pages.memory import BOUND
from vllm_deepseek_ocr.pages.raw_page import RawPage
from vllm_deepseek_ocr.pages.transforms import shrunk


class ImageFile:
    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        self._frames: list[int] = []
        self._damage: str | None = None
        image = files.open_image_file(self._file)
        # Pillow only warns when a TIFF's list of pages is cut short.
        with warnings.catch_warnings(record=True, action="always") as complaints:
            try:
                self._frames.extend(files.page_frames(image))
            except Exception as error:
                self._damage = str(error)
        if complaints and image.format == "TIFF" and "Corrupt" in str(complaints[-1].message):
            self._damage = str(complaints[-1].message)
        # What follows the damage counts as one page, which fails, so that the loss is seen.
        self.page_count = len(self._frames) + (self._damage is not None)
        if not self.page_count:
            raise ValueError("This file holds only thumbnails or masks.")
        self._image, self._last_rendered = files.open_image_file(self._file), 0

    def close(self) -> None:
        self._file.close()

    def render(self, number: int, with_text: bool = True) -> RawPage:
        if number > len(self._frames):
            raise ValueError(f"The file is damaged or cut short from here on ({self._damage}).")
        if number <= self._last_rendered:  # Pillow changes a frame as it loads it.
            self._image = files.open_image_file(self._file)
        self._last_rendered = number
        if (frame := self._frames[number - 1]) != self._image.tell():
            self._image.info.clear()  # Or a page would inherit the last one's resolution.
            with files.refusing_damage():
                self._image.seek(frame)
        dpi = _dpi(self._image)
        BOUND.allow_image(self._image.width * self._image.height)
        page = frame_to_page(self._image)
        return RawPage(
            page, dpi, lambda b, zoom: shrunk(page[b.top : b.bottom, b.left : b.right], zoom)
        )


def _dpi(image: Image.Image) -> int:
    """The finer of the two, as a fax is stretched to that. Pillow says 1 for a TIFF without."""
    with suppress(KeyError, TypeError, ValueError, ArithmeticError):
        if (dpi := round(max(image.info["dpi"]))) > 1:
            return dpi
    return 72
