"""`vllm-ocr encode` and `vllm-ocr export-assets`, which write files for other runtimes."""

import argparse
from typing import Any

from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.apps.cli.arguments import add_options, add_output, local_path
from vllm_deepseek_ocr.core.installation import require_engine
from vllm_deepseek_ocr.core.logs import printable
from vllm_deepseek_ocr.reading.families.catalog import DEFAULT_MODEL


def add_to(commands: Any) -> None:
    def command(name: str, summary: str) -> argparse.ArgumentParser:
        parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add_output(parser)
        meaning = "a hub name or a folder (default: %(default)s)"
        parser.add_argument("--model", default=DEFAULT_MODEL, metavar="NAME", help=meaning)
        return parser

    parser = command("encode", "write each page's embeddings, as DeepSeek's decoder gets them")
    parser.set_defaults(run=_encode)
    add = parser.add_argument
    add("inputs", nargs="+", type=local_path, metavar="IMAGE", help="an image, a PDF or a folder")
    add_options(parser, Settings, only=("password", "mode", "max_tiles"))
    add("--format", choices=["safetensors", "bin"], help="default: safetensors; bin is raw float32")

    parser = command("export-assets", "write the tables that a Core ML or C decoder needs")
    parser.set_defaults(run=_export_assets)
    meaning = "tokens of the prompt and the answer together (default: %(default)s)"
    parser.add_argument("--max-cache-length", type=int, default=8192, metavar="N", help=meaning)


def _encode(arguments: argparse.Namespace) -> int:
    require_engine("This command")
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


def _export_assets(arguments: argparse.Namespace) -> int:
    require_engine("This command")
    from vllm_deepseek_ocr.apps.export.assets import export_assets

    export_assets(arguments.output, arguments.model, arguments.max_cache_length)
    print(printable(f"The assets are in {arguments.output}, with a list in constants.json."))
    return 0
