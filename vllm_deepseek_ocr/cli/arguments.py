"""Arguments that several commands share. Each function takes a parser's `add_argument`."""

import argparse
from collections.abc import Callable
from pathlib import Path

from vllm_deepseek_ocr.readers.choice import DEFAULT_MODEL, READERS

Add = Callable[..., object]


def path(text: str) -> Path:
    if not text:  # An unset shell variable, which Path would take for the current folder.
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


def add_output(add: Add) -> None:
    add("-o", "--output", required=True, type=path, metavar="DIR", help="where results go")


def add_model(add: Add) -> None:
    meaning = "a hub name or a folder (default: %(default)s)"
    add("--model", default=DEFAULT_MODEL, metavar="NAME", help=meaning)


def add_modes(add: Add) -> None:
    add("--mode", metavar="NAME", help="tiny, small, base, large or gundam (the default)")
    add("--max-tiles", type=int, metavar="N", help="2 to 9 (default: 6)")


def add_reader_and_drafts(add: Add) -> None:
    add("--reader", choices=READERS, help="for a model whose name does not tell its family")
    add("--no-drafts", dest="drafts", action="store_false", help="do not draft from a PDF's text")
