"""From the user's files and folders to inputs, each with an output folder of its own."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from natsort import natsorted, ns

from vllm_deepseek_ocr.errors import UsageError
from vllm_deepseek_ocr.imaging.files import NoImageError, open_image_file
from vllm_deepseek_ocr.pages.sources import Input
from vllm_deepseek_ocr.storage.results import LOCK

# A file with such a name is expected to be read, so it is never skipped, whatever it holds.
_DOCUMENT_NAME = re.compile(
    r".*\.(pdf|png|jpe?g|jp2|tiff?|webp|avif|hei[cf]|gif|bmp|safetensors)", re.I | re.S
)
_REPORT_NAME = re.compile(r"report(-\d+-of-\d+)?\.json|index(-\d+-of-\d+)?\.html")


def find_inputs(
    arguments: Iterable[Path], output: Path, as_one_document: bool = False
) -> tuple[list[Input], list[Path]]:
    """The inputs in order, and the files in folders that are neither PDFs nor images."""
    found: list[Input] = []
    skipped, loose = [], []
    for argument in arguments:
        if os.path.isdir(argument):
            if not os.access(argument, os.R_OK):
                raise UsageError(f"Cannot list the folder {argument}: permission denied.")
            files = []
            for path in _walk(argument, set()):
                if _is_document(path):
                    files.append(path)
                elif not _is_our_report(path, output):
                    skipped.append(path)
            if as_one_document:
                found += [_one_document(argument, files)] if files else []
            else:
                found += [Input(path, path.relative_to(argument).as_posix()) for path in files]
        elif not os.path.isfile(argument):
            problem = "is not a file or a folder" if os.path.exists(argument) else "does not exist"
            raise UsageError(f"{argument} {problem}.")
        elif as_one_document:
            loose.append(Path(os.path.abspath(argument)))
        else:
            found.append(Input(argument, argument.name))
    if len(set(loose)) > 1:
        found.append(_one_document(Path(os.path.commonpath(loose)), set(loose)))
    elif loose:
        found.append(Input(loose[0], loose[0].name))
    inputs: dict[str, Input] = {}
    for new in found:
        old = inputs.setdefault(new.name, new)
        if os.path.realpath(old.path) != os.path.realpath(new.path):
            raise _collision(old, new)
    if not inputs:
        raise UsageError("Found no PDF and no image to convert.")
    _check_names(inputs, output)
    return list(inputs.values()), skipped


def _one_document(folder: Path, files: Iterable[Path]) -> Input:
    """In natural order: "page 2" comes before "Page 10"."""
    parts = natsorted(sorted(files), alg=ns.PATH | ns.IGNORECASE)
    return Input(folder, Path(os.path.abspath(folder)).name or "document", tuple(parts))


def _walk(folder: Path, avoided: set[str]) -> Iterator[Path]:
    """Follows links, but not into a folder above or earlier results."""
    avoided = avoided | {os.path.realpath(folder)}
    try:
        paths = sorted(folder.iterdir())
    except OSError:
        yield folder  # Reading it fails, and so it is reported.
        return
    for path in paths:
        is_hidden = path.name.startswith(".") or path.name == "__MACOSX"
        if not os.path.isdir(path):
            if not is_hidden or (_DOCUMENT_NAME.fullmatch(path.name) and path.name[1] != "_"):
                yield path
        elif (
            not is_hidden
            and os.path.realpath(path) not in avoided
            and not os.path.exists(path / LOCK)
        ):
            yield from _walk(path, avoided)


def _is_our_report(path: Path, output: Path) -> bool:
    return bool(_REPORT_NAME.fullmatch(path.name)) and path.parent.resolve() == output.resolve()


def _is_document(path: Path) -> bool:
    if _DOCUMENT_NAME.fullmatch(path.name) or os.path.isdir(path):
        return True
    if not os.path.isfile(path):
        return False
    head = b""
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            head = file.read(1024)
            return head.lstrip().startswith(b"%PDF-") or bool(open_image_file(file))
    except NoImageError:
        return False
    except (
        OSError,
        ValueError,
    ):  # It will be reported, unless it is text that starts like an image.
        return not head or b"\0" in head


def _check_names(inputs: dict[str, Input], output: Path) -> None:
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


def _collision(one: Input, other: Input) -> UsageError:
    return UsageError(
        f"{one.path} and {other.path} would share the output folder {one.name}. Pass a folder "
        "that holds both, or convert them into different output folders."
    )
