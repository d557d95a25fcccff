"""Which objects below a URL are documents, by the rules for a folder."""

from io import BytesIO
from pathlib import Path, PurePosixPath

from vllm_deepseek_ocr.batch.copies import Copies
from vllm_deepseek_ocr.batch.file_kinds import (
    holds_document,
    is_hidden_file,
    is_hidden_folder,
    is_named_as_document,
)
from vllm_deepseek_ocr.errors import UsageError
from vllm_deepseek_ocr.storage.results import LOCK
from vllm_deepseek_ocr.storage.store import SCHEME, Store

# A TIFF may say what it holds only at its end.
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def is_object(url: str, store: Store) -> bool:
    """Otherwise it is a folder."""
    _check_key(url)
    try:
        info = store.info(url)
    except OSError as error:
        raise UsageError(f"Cannot read {url}: {error}") from None
    if info is None:
        raise UsageError(f"{url} does not exist.")
    return bool(info["type"] == "file")


def objects_below(url: str, copies: Copies) -> tuple[list[Path], list[str]]:
    """Where the documents' copies will be, and the URLs of other objects."""
    try:
        names = copies.store.objects(url)
    except OSError as error:
        raise UsageError(f"Cannot list {url}: {error}") from None
    results = {PurePosixPath(n.removesuffix(LOCK)) for n in names if n.endswith(f"/{LOCK}")}
    documents, others = [], []
    for name in sorted(names):
        path, own = PurePosixPath(name), f"{url}/{name}"
        folders = [part for part in path.parent.parts if part != ".."]
        is_hidden = is_hidden_file(path.name) or any(map(is_hidden_folder, folders))
        if is_hidden or results.intersection(path.parents):
            continue
        if is_named_as_document(name) or (names[name] and _holds_document(own, copies.store)):
            _check_key(own)
            documents.append(copies.path_of(own))
        else:
            others.append(own)
    return documents, others


def _check_key(url: str) -> None:
    """The results of such an object could land outside the output folder."""
    if {"", ".", ".."} & set(url.removeprefix(SCHEME).split("/")):
        raise UsageError(f"{url} has an empty part, or one of only dots. Rename it.")


def _holds_document(url: str, store: Store) -> bool:
    """By its start alone, so that an outage cannot pass for a fault of the file."""
    try:
        start = store.do(url, lambda files: files.cat_file(url, end=2**20))
    except OSError:
        return True  # Reading it fails too, and so it is reported.
    return start.startswith(_TIFF_STARTS) or holds_document(BytesIO(start))
