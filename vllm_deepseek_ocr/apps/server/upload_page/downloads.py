"""What can be downloaded of a result folder, and packing that into a zip."""

import mmap
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from vllm_deepseek_ocr.core.schema import FIGURES
from vllm_deepseek_ocr.documents.formats.catalog import FORMATS, REVIEW
from vllm_deepseek_ocr.documents.formats.review.page import review_script
from vllm_deepseek_ocr.documents.formats.writing import Format
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.documents.storage.manifest import JSON, MARKDOWN

# What Windows refuses in a name, drops from its end, or takes for a drive or a device.
_NOT_PORTABLE = re.compile(r'[<>:"|?*]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.I)


@dataclass(frozen=True)
class Download:
    """An entry in the page's menu of formats."""

    title: str
    files: Sequence[str]  # In a result folder.
    ending: str  # What follows the input's name in the download's, unless that is a zip.
    formats: Sequence[Format] = ()  # Those that must be made first.

    @property
    def is_installed(self) -> bool:
        return not any(one.lack for one in self.formats)

    def paths_in(self, folder: Path) -> list[Path]:
        """List its files that exist. Markdown links to the figures, so they go with it."""
        parts = [name for one in self.formats for name in one.parts_in(Directory(folder))]
        paths = [path for name in (*self.files, *parts) if (path := folder / name).exists()]
        has_markdown = any(path.suffix == ".md" for path in paths)
        return paths + sorted(folder.glob(f"{FIGURES}/*.png") if has_markdown else ())


def menu() -> dict[str, Download]:
    """Return the downloads by name. The last has every format that this server can make."""
    installed = [one for one in FORMATS.values() if not one.lack]
    files = [*dict.fromkeys([MARKDOWN, JSON, *(one.file for one in installed)])]
    return {
        "markdown": Download("Markdown", [MARKDOWN], ".md"),
        **{
            name: Download(one.title, [one.file], one.ending, [one])
            for name, one in FORMATS.items()
        },
        "json": Download("JSON", [JSON], ".json"),
        "all": Download("Every format", files, ".zip", installed),
    }


def pack(archive: Path, folder: Path, paths: Sequence[Path], name: str = "") -> None:
    """Add a result folder's files to a zip. With a `name`, they get a folder of their own there."""
    name = _NOT_PORTABLE.sub("_", unicodedata.normalize("NFC", name))
    with ZipFile(archive, "a") as packed:
        taken = {one.partition("/")[0].casefold() for one in packed.namelist()}
        names = (f"{name} ({number})" if number > 1 else name for number in count(1))
        free = next(one for one in names if one.casefold() not in taken)
        for path in paths:
            method = ZIP_STORED if path.suffix == ".png" else ZIP_DEFLATED
            packed.write(path, free / path.relative_to(folder), method)


def remove_old_review(folder: Path) -> None:
    """Delete another release's review page, whose script the upload page's policy would block."""
    if not (path := folder / REVIEW.file).exists():
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(review_script().encode()) < 0:
            path.unlink()
