"""`vllm-ocr convert`."""

import argparse
import os
import re
import sys
from itertools import pairwise
from typing import Any

from vllm_deepseek_ocr.apps.batch.progress import Progress
from vllm_deepseek_ocr.apps.batch.report import Report
from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.apps.cli.arguments import PIPE, add_options, place_or_pipe, with_vllm_flags
from vllm_deepseek_ocr.core.logs import printable
from vllm_deepseek_ocr.documents.storage.bucket import Location

_RAY_ADDRESS = re.compile(r"auto|local|[^-].*:\d+")


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "convert",
        help="convert PDFs, images and folders of them to Markdown",
        usage="%(prog)s INPUT... -o DIR [options] [-- vLLM flags]",
        description="Convert PDFs, images and folders of them to Markdown. "
        "Run the same command again to carry on after a stop.",
        epilog="Exit codes: 0 every page was read; 1 some page or file was not; 2 wrong usage; "
        "3 no engine or server; 130 interrupted.",
        allow_abbrev=False,
    )
    parser.set_defaults(run=_run, read=_read)
    add = parser.add_argument
    meaning = "a file, a folder, s3://... or - for standard input"
    add("inputs", nargs="+", type=place_or_pipe, metavar="INPUT", help=meaning)
    meaning = "where results go, or - to print one document's Markdown"
    add("-o", "--output", required=True, type=place_or_pipe, metavar="DIR", help=meaning)
    add("--dry-run", action="store_true", help="only count what would be read, and write nothing")
    add_options(parser, Settings)


def _read(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """Parse the arguments, in which `--ray ADDRESS` stands for `--ray-address ADDRESS`."""
    end = words.index("--") if "--" in words else len(words)
    ours = [re.sub("^--ray=", "--ray-address=", word) for word in words[:end]]
    # With argparse's nargs="?", `--ray scans/` would take the input for an address.
    for index, (word, following) in enumerate(pairwise(ours)):
        if word == "--ray" and _RAY_ADDRESS.fullmatch(following) and not os.path.exists(following):
            ours[index] = "--ray-address"
    return with_vllm_flags(parser, ours + words[end:])


def _run(arguments: argparse.Namespace) -> int:
    from vllm_deepseek_ocr.apps.cli.pipes import print_document, with_standard_input

    settings = Settings.taken_from(arguments)
    if arguments.output == PIPE:
        return print_document(arguments.inputs, settings, arguments.dry_run)
    with with_standard_input(arguments.inputs, settings) as inputs:
        return _convert(inputs, arguments.output, settings, arguments.dry_run)


def _convert(inputs: list[Location], output: Location, settings: Settings, is_dry: bool) -> int:
    from vllm_deepseek_ocr.apps.batch import dry_run
    from vllm_deepseek_ocr.apps.batch.inputs import PIPED_NAME, read_shard, report_name
    from vllm_deepseek_ocr.apps.batch.run import run

    report = Report()
    if is_dry:
        run(inputs, output, settings, report, Progress(False), is_dry=True)
        print(dry_run.summary(report))
        return int(any(one.error or one.problems for one in report.documents))
    try:
        run(inputs, output, settings, report, Progress(is_shown=True))
    except BaseException:
        if report.statuses:
            print(report.summary())
            print("Stopped. The same command carries on from here.", file=sys.stderr)
        raise
    print(report.summary())
    name = report_name(read_shard(settings.shard))
    print(printable(f"The results are in {output}, with a list in {name}."))
    for entry in report.documents:
        if PIPED_NAME.fullmatch(entry.source) and not entry.error:
            print(f"Those of standard input are in its folder {entry.source}.")
    return 0 if report.is_all_read else 1
