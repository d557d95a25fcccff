"""Finding the inputs in the user's files and folders, and naming the result folder of each."""

import hashlib
import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from itertools import count
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from natsort import natsorted, ns

from vllm_deepseek_ocr.apps.batch.copies import Copies
from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.core.imaging.files import NoImageError, open_image_file
from vllm_deepseek_ocr.documents.storage.bucket import SCHEME, Location, Store
from vllm_deepseek_ocr.documents.storage.directory import Directory
from vllm_deepseek_ocr.documents.storage.holdings import REPORT
from vllm_deepseek_ocr.documents.storage.manifest import LOCK
from vllm_deepseek_ocr.documents.storage.pages import stored_files
from vllm_deepseek_ocr.reading.rendering.sources import Input

_DOCUMENT_NAME = re.compile(
    r".*\.(pdf|png|jpe?g|jp2|tiff?|webp|avif|hei[cf]|gif|bmp|safetensors)", re.I | re.S
)
# A TIFF's directory may be at its end, so it is recognised by these first bytes.
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_REPORT_NAME = re.compile(r"report(-\d+-of-\d+)?\.json|index(-\d+-of-\d+)?\.html")
PIPED_NAME = re.compile(r"stdin-[0-9a-f]{12}(\.safetensors)?")


@dataclass(frozen=True)
class Shard:
    """One of `count` shares of a corpus, for runs that know nothing of each other."""

    number: int
    count: int

    def holds(self, name: str) -> bool:
        """Whether an input is in this shard. Only its name counts, so a new file moves no other.

        This rule is part of the public interface: shards of one corpus may run different releases.
        """
        digest = hashlib.sha256(os.fsencode(unicodedata.normalize("NFC", name))).digest()
        return int.from_bytes(digest) % self.count == self.number - 1


def read_shard(text: str | None) -> Shard | None:
    if text is None:
        return None
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", str(text))
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise UsageError(f"{text!r} is not a shard. Count from 1, as in 1/4 to 4/4.")
    return Shard(int(found[1]), int(found[2]))


def report_name(shard: Shard | None) -> str:
    return f"report-{shard.number}-of-{shard.count}.json" if shard else REPORT


def index_name(shard: Shard | None) -> str:
    return f"index-{shard.number}-of-{shard.count}.html" if shard else "index.html"


def piped_name(sha256: str) -> str:
    """Return the name of a document that came from standard input."""
    return f"stdin-{sha256[:12]}"


def find_inputs(
    arguments: Iterable[Location],
    output: Location,
    as_one_document: bool = False,
    copies: Copies | None = None,
) -> tuple[list[Input], list[Location]]:
    """Return the inputs in order, and the files in folders that are neither PDFs nor images.

    An input in a bucket gets the path that it will have among `copies`.
    """
    copies = copies or Copies()
    found: list[Input] = []
    skipped: list[Location] = []
    loose = []
    for argument in arguments:
        path, files, others = _listed(argument, copies)
        skipped += [other for other in others if not _is_our_report(other, output)]
        if files is None and as_one_document:
            loose.append(Path(os.path.abspath(path)))
        elif files is None:
            found.append(Input(path, path.name))
        elif as_one_document:
            found += [_one_document(path, files)] if files else []
        else:
            found += [Input(file, file.relative_to(path).as_posix()) for file in files]
    if len(set(loose)) > 1:
        selection = _one_document(Path(os.path.commonpath(loose)), set(loose))
        found.append(replace(selection, is_selection=True))
    elif loose:
        found.append(Input(loose[0], loose[0].name))
    if not found:
        raise UsageError("Found no PDF and no image to convert.")
    try:
        # In a bucket, places are compared by where their copies would be.
        place = copies.path_of(output) if isinstance(output, str) else Path(output)
        return _each_once(found, place), skipped
    except UsageError as error:
        raise UsageError(copies.with_urls(str(error))) from None


def with_own_folders(
    inputs: Iterable[Input], found: Iterable[Input], output: Directory
) -> list[Input]:
    """Rename the inputs that are a selection of a folder's files, so that no two share results.

    A selection gets whichever of `scans`, `scans-2` and so on already holds its document, or else
    the first that is free. `found` has the inputs of all shards.
    """
    taken = {one.name for one in found}

    def named(one: Input) -> Input:
        numbered = re.compile(rf"{re.escape(one.name)}-\d+").fullmatch
        names = [one.name, *natsorted(set(filter(numbered, output.names())) - taken)]
        stored = {name: set(stored_files(output / name)) for name in names}
        if own := next((name for name in names if _is_same_document(one, stored[name])), None):
            return replace(one, name=own)
        name, numbers = one.name, count(2)
        while stored.get(name) or name in taken - {one.name}:
            name = f"{one.name}-{next(numbers)}"
        return replace(one, name=name)

    return [named(one) if one.is_selection else one for one in inputs]


def _is_same_document(one: Input, stored: set[str]) -> bool:
    """Whether an input has most of the stored files, or half while the others no longer exist."""
    missing = stored - {str(part.relative_to(one.path)) for part in one.parts}
    if stored and 2 * len(missing) == len(stored):
        return not any((one.path / name).exists() for name in missing)
    return 2 * len(missing) < len(stored)


def _each_once(found: Iterable[Input], output: Path) -> list[Input]:
    """Drop repeated inputs, and refuse any whose results would take another file's place."""
    inputs: dict[str, Input] = {}
    for new in found:
        old = inputs.setdefault(new.name, new)
        if os.path.realpath(old.path) != os.path.realpath(new.path):
            raise _collision(old, new)
    for one in inputs.values():
        for parent in Path(one.name).parents:
            if other := inputs.get(parent.as_posix()):
                raise _collision(other, one)
        if _REPORT_NAME.fullmatch(Path(one.name).parts[0]):
            raise UsageError(f"The results of {one.path} would take the report's name. Rename it.")
        if os.path.realpath(output / one.name) == os.path.realpath(one.path):
            raise UsageError(
                f"The results of {one.path} would take that file's own place. "
                "Choose another output folder."
            )
    return list(inputs.values())


def _one_document(folder: Path, files: Iterable[Path]) -> Input:
    """Make one input of several files, in natural order: "page 2" comes before "Page 10"."""
    parts = natsorted(sorted(files), alg=ns.PATH | ns.IGNORECASE)
    return Input(folder, Path(os.path.abspath(folder)).name or "document", tuple(parts))


def _is_our_report(file: Location, output: Location) -> bool:
    is_named_so = bool(_REPORT_NAME.fullmatch(Path(file).name))
    return is_named_so and Path(file).parent.resolve() == Path(output).resolve()


def _collision(one: Input, other: Input) -> UsageError:
    return UsageError(
        f"{one.path} and {other.path} would share the output folder {one.name}. Pass a folder "
        "that holds both, or convert them into different output folders."
    )


# Listing folders, on a disk and in a bucket.


def _listed(
    argument: Location, copies: Copies
) -> tuple[Path, list[Path] | None, Sequence[Location]]:
    """Return an argument's path, its documents (None unless it is a folder) and its other files."""
    if isinstance(argument, str):
        if _is_object(argument, copies.store):
            return copies.path_of(argument), None, []
        return copies.path_of(argument), *objects_below(argument, copies)
    if os.path.isfile(argument):
        return argument, None, []
    if not os.path.isdir(argument):
        problem = "is not a file or a folder" if os.path.exists(argument) else "does not exist"
        raise UsageError(f"{argument} {problem}.")
    if not os.access(argument, os.R_OK):
        raise UsageError(f"Cannot list the folder {argument}: permission denied.")
    documents: list[Path] = []
    others: list[Path] = []
    for path in _walk(argument, set()):
        (documents if _is_document(path) else others).append(path)
    return argument, documents, others


def _walk(folder: Path, avoided: set[str]) -> Iterator[Path]:
    """Yield the files below a folder. It follows links, but enters no parent and no results."""
    avoided = avoided | {os.path.realpath(folder)}
    try:
        paths = sorted(folder.iterdir())
    except OSError:
        yield folder  # It will fail to be read, and be reported then.
        return
    for path in paths:
        if not os.path.isdir(path):
            if not _is_hidden_file(path.name):
                yield path
        elif (
            not _is_hidden_folder(path.name)
            and os.path.realpath(path) not in avoided
            and not os.path.exists(path / LOCK)
        ):
            yield from _walk(path, avoided)


def _is_object(url: str, store: Store) -> bool:
    """Whether a URL names an object, and not a folder. Raises UsageError if it names neither."""
    _check_key(url)
    try:
        info = store.info(url)
    except OSError as error:
        raise UsageError(f"Cannot read {url}: {error}") from None
    if info is None:
        raise UsageError(f"{url} does not exist.")
    return bool(info["type"] == "file")


def objects_below(url: str, copies: Copies) -> tuple[list[Path], list[str]]:
    """List a bucket's folder: the paths that its documents' copies will have, and other URLs."""
    try:
        names = copies.store.objects(url)
    except OSError as error:
        raise UsageError(f"Cannot list {url}: {error}") from None
    results = {PurePosixPath(n.removesuffix(LOCK)) for n in names if n.endswith(f"/{LOCK}")}
    documents, others = [], []
    for name in sorted(names):
        path, own = PurePosixPath(name), f"{url}/{name}"
        folders = [part for part in path.parent.parts if part != ".."]
        is_hidden = _is_hidden_file(path.name) or any(map(_is_hidden_folder, folders))
        if is_hidden or results.intersection(path.parents):
            continue
        if _is_named_as_document(name) or (
            names[name] and _object_holds_document(own, copies.store)
        ):
            _check_key(own)
            documents.append(copies.path_of(own))
        else:
            others.append(own)
    return documents, others


def _check_key(url: str) -> None:
    """Refuse an object whose name could put its results outside the output folder."""
    if {"", ".", ".."} & set(url.removeprefix(SCHEME).split("/")):
        raise UsageError(f"{url} has an empty part, or one of only dots. Rename it.")


def _object_holds_document(url: str, store: Store) -> bool:
    """Judge an object by its start, read first so that an outage cannot pass for a bad file."""
    try:
        start = store.do(url, lambda files: files.cat_file(url, end=2**20))
    except OSError:
        return True  # It will fail to be read, and be reported then.
    return start.startswith(_TIFF_STARTS) or _holds_document(BytesIO(start))


# Telling documents from other files.


def _is_named_as_document(name: str) -> bool:
    """Whether a file has a document's suffix. Such a file is never skipped, whatever it holds."""
    return bool(_DOCUMENT_NAME.fullmatch(name))


def _is_hidden_folder(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _is_hidden_file(name: str) -> bool:
    return _is_hidden_folder(name) and not (_is_named_as_document(name) and name[1] != "_")


def _is_document(path: Path) -> bool:
    if _is_named_as_document(path.name) or os.path.isdir(path):
        return True
    if not os.path.isfile(path):
        return False
    try:
        with path.open("rb") as file:
            return _holds_document(file)
    except OSError:
        return True  # It will fail to be read, and be reported then.


def _holds_document(file: BinaryIO) -> bool:
    head = file.read(1024)
    try:
        with warnings.catch_warnings(action="ignore"):
            return head.lstrip().startswith(b"%PDF-") or bool(open_image_file(file))
    except NoImageError:
        return False
    except (OSError, ValueError):  # A damaged image, unless it is text that starts like one.
        return not head or b"\0" in head
