"""`vllm-ocr encode`."""

import argparse
from typing import Any

from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.apps.cli.arguments import add_model, add_options, add_output, path
from vllm_deepseek_ocr.core.logs import printable


def add_to(commands: Any) -> None:
    summary = "write each page's embeddings, as DeepSeek's decoder gets them"
    parser = commands.add_parser("encode", help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(run=_run)
    add = parser.add_argument
    add("inputs", nargs="+", type=path, metavar="IMAGE", help="an image, a PDF or a folder")
    add_output(add)
    add_model(add)
    add_options(parser, Settings, only=("password", "mode", "max_tiles"))
    add("--format", choices=["safetensors", "bin"], help="default: safetensors; bin is raw float32")


def _run(arguments: argparse.Namespace) -> int:
    from vllm_deepseek_ocr.apps.batch.inputs import find_inputs
    from vllm_deepseek_ocr.apps.export.encode import encode

    options = {"mode": arguments.mode, "max_tiles": arguments.max_tiles}
    inputs, _ = find_inputs(arguments.inputs, arguments.output)
    as_bin = arguments.format == "bin"
    written, failed = encode(
        inputs, arguments.output, arguments.model, options, arguments.password, as_bin
    )
    print(printable(f"Encoded {written} page(s) into {arguments.output}. Not read: {failed}."))
    return int(failed > 0)
