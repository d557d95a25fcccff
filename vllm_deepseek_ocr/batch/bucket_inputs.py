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


def is_object(url: str, store: Store) -> bool:
    """Otherwise it is a folder."""
    if not _is_path(url.removeprefix(SCHEME)):
        raise UsageError(f"{url} has an empty part, or one of only dots, which is not supported.")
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
        is_hidden = is_hidden_file(path.name) or any(map(is_hidden_folder, path.parent.parts))
        if not _is_path(name):  # Its results could land outside the output folder.
            others.append(own)
        elif is_hidden or results.intersection(path.parents):
            continue
        elif is_named_as_document(name) or _holds_document(own, copies.store):
            documents.append(copies.path_of(own))
        else:
            others.append(own)
    return documents, others


def _is_path(name: str) -> bool:
    return not {"", ".", ".."} & set(name.split("/"))


def _holds_document(url: str, store: Store) -> bool:
    """By its start alone, so that an outage cannot pass for a fault of the file."""
    try:
        start = store.do(lambda files: files.cat_file(url, end=2**20))
    except OSError:
        return True  # Reading it fails too, and so it is reported.
    return holds_document(BytesIO(start))
