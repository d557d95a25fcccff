"""Arguments that several commands share, and flags made from the fields of an OptionSet."""

import argparse
from collections.abc import Callable, Container
from dataclasses import Field
from pathlib import Path
from typing import Any

from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.core.options import OptionSet, flag_of
from vllm_deepseek_ocr.documents.storage.bucket import Location, location

Add = Callable[..., object]  # A parser's `add_argument`.

PIPE = "-"  # Standard input or output. It is no Path, since Path("./-") equals Path("-").
_ALTERNATIVES = ("task",)  # Groups of which only one flag may be given.


def path_or_bucket(text: str) -> Location:
    if not text:  # Probably an unset shell variable. Path would take it for the current folder.
        raise argparse.ArgumentTypeError("the path is empty")
    try:
        return location(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def place_or_pipe(text: str) -> Location:
    return PIPE if text == PIPE else path_or_bucket(text)


def local_path(text: str) -> Path:
    if isinstance(place := path_or_bucket(text), str):
        raise argparse.ArgumentTypeError("only convert takes a bucket")
    return place


def add_output(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, type=local_path, metavar="DIR", help="where results go")


def with_vllm_flags(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """Parse a command's arguments, and put those after a `--` in `vllm_flags`."""
    end = words.index("--") if "--" in words else len(words)
    flags = argparse.Namespace(vllm_flags=words[end + 1 :])
    return parser.parse_intermixed_args(words[:end], flags)


def add_options(
    parser: argparse.ArgumentParser, options: type[OptionSet], only: Container[str] | None = None
) -> None:
    groups: dict[str | None, Add] = {None: parser.add_argument}
    for option in options.command_fields():
        if option.metadata and (only is None or option.name in only):
            if (title := option.metadata["group"]) not in groups:
                group = parser.add_argument_group(title)
                flags = group.add_mutually_exclusive_group() if title in _ALTERNATIVES else group
                groups[title] = flags.add_argument
            _add_flag(groups[title], option)


def _add_flag(add: Add, option: Field[Any]) -> None:
    name, flag = option.name, option.metadata["flag"]
    if option.default is True:
        add(flag_of(f"no_{name}"), dest=name, action="store_false", **flag)
    elif option.default is False:
        add(flag_of(name), action="store_true", **flag)
    else:
        add(flag_of(name), default=option.default, **flag)
