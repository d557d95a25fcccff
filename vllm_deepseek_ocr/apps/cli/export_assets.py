"""`vllm-ocr export-assets`."""

import argparse
from typing import Any

from vllm_deepseek_ocr.apps.cli.arguments import add_model, add_output
from vllm_deepseek_ocr.core.logs import printable


def add_to(commands: Any) -> None:
    summary = "write the tables that a Core ML or C decoder needs"
    parser = commands.add_parser(
        "export-assets", help=summary, description=summary, allow_abbrev=False
    )
    parser.set_defaults(run=_run)
    add = parser.add_argument
    add_output(add)
    add_model(add)
    meaning = "tokens of the prompt and the answer together (default: %(default)s)"
    add("--max-cache-length", type=int, default=8192, metavar="N", help=meaning)


def _run(arguments: argparse.Namespace) -> int:
    from vllm_deepseek_ocr.apps.export.assets import export_assets

    export_assets(arguments.output, arguments.model, arguments.max_cache_length)
    print(printable(f"The assets are in {arguments.output}, with a list in constants.json."))
    return 0
