"""Which of a folder's files are documents."""

import os
import re
import warnings
from pathlib import Path
from typing import BinaryIO

from vllm_deepseek_ocr.imaging.files import NoImageError, open_image_file

_DOCUMENT_NAME = re.compile(
    r".*\.(pdf|png|jpe?g|jp2|tiff?|webp|avif|hei[cf]|gif|bmp|safetensors)", re.I | re.S
)


def is_named_as_document(name: str) -> bool:
    """Such a file is expected to be read, so it is never skipped, whatever it holds."""
    return bool(_DOCUMENT_NAME.fullmatch(name))


def is_hidden_folder(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def is_hidden_file(name: str) -> bool:
    return is_hidden_folder(name) and not (is_named_as_document(name) and name[1] != "_")


def is_document(path: Path) -> bool:
    if is_named_as_document(path.name) or os.path.isdir(path):
        return True
    if not os.path.isfile(path):
        return False
    try:
        with path.open("rb") as file:
            return holds_document(file)
    except OSError:
        return True  # Reading it fails too, and so it is reported.


def holds_document(file: BinaryIO) -> bool:
    head = file.read(1024)
    try:
        with warnings.catch_warnings(action="ignore"):
            return head.lstrip().startswith(b"%PDF-") or bool(open_image_file(file))
    except NoImageError:
        return False
    except (OSError, ValueError):  # A damaged image, unless it is text that starts like one.
        return not head or b"\0" in head
