"""`vllm-ocr convert`."""

import argparse
import os
import re
import sys
from dataclasses import fields
from itertools import pairwise
from typing import Any

from vllm_deepseek_ocr.cli.arguments import add_modes, add_output, add_reader_and_drafts, path
from vllm_deepseek_ocr.documents.progress import Progress, printable
from vllm_deepseek_ocr.documents.report import Report
from vllm_deepseek_ocr.documents.settings import Settings
from vllm_deepseek_ocr.documents.shards import read_shard, report_name
from vllm_deepseek_ocr.readers.choice import DEFAULT_MODEL, TASK_NAMES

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
    add("inputs", nargs="+", type=path, metavar="INPUT", help="a file or a folder")
    add_output(add)
    add("--pages", metavar="1-3,7", help="only these pages of each file, counting from 1")
    add("--password", metavar="TEXT", help="for PDFs that need one")
    add("--review", action="store_true", help="also write review.html for each document")
    add("--keep-orientation", action="store_true", help="never turn a page")

    add = parser.add_argument_group("model").add_argument
    add("--model", metavar="NAME", help=f"default: {DEFAULT_MODEL}, or the server's only model")
    add("--server", metavar="URL", help="an OpenAI-compatible server, as http://host:8000/v1")
    add("--api-key", metavar="KEY", help="default: $VLLM_API_KEY")
    add_reader_and_drafts(add)
    add_modes(add)

    add = parser.add_argument_group("task").add_mutually_exclusive_group().add_argument
    add("--task", choices=TASK_NAMES, help="default: markdown")
    add("--find", metavar="TEXT", help="locate this text on each page")
    add("--prompt", metavar="TEXT", help="your own words for the model")

    add = parser.add_argument_group("several machines").add_argument
    add("--shard", metavar="I/N", help="only this share of the files, from 1/N to N/N")
    add("--ray", action="store_true", help="read the pages on a Ray cluster; an address may follow")
    add("--ray-address", metavar="ADDRESS", help="host:port, auto or local; implies --ray")

    add = parser.add_argument_group("limits").add_argument
    add("--concurrency", type=int, metavar="N", help="pages under way at once")
    for flag, default, meaning in (
        ("--timeout", Settings.timeout, "how long a server may be silent or away"),
        ("--render-timeout", Settings.render_timeout, "how long drawing one page may take"),
    ):
        meaning += " (default: %(default)s)"
        add(flag, type=float, default=default, metavar="SECONDS", help=meaning)


def _read(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    end = words.index("--") if "--" in words else len(words)
    ours = [re.sub("^--ray=", "--ray-address=", word) for word in words[:end]]
    # argparse's own optional value would swallow the input in `--ray scans/`.
    for index, (word, following) in enumerate(pairwise(ours)):
        if word == "--ray" and _RAY_ADDRESS.fullmatch(following) and not os.path.exists(following):
            ours[index] = "--ray-address"
    return parser.parse_intermixed_args(ours, argparse.Namespace(vllm_flags=words[end + 1 :]))


def _run(arguments: argparse.Namespace) -> int:
    from vllm_deepseek_ocr.documents.run import run

    settings = Settings(
        **{field.name: getattr(arguments, field.name) for field in fields(Settings)}
    )
    report = Report()
    try:
        run(arguments.inputs, arguments.output, settings, report, Progress(is_shown=True))
    except BaseException:
        if report.statuses:
            print(report.summary())
            print("Stopped. The same command carries on from here.", file=sys.stderr)
        raise
    print(report.summary())
    name = report_name(read_shard(settings.shard))
    print(printable(f"The results are in {arguments.output}, with a list in {name}."))
    return 0 if report.is_all_read else 1
