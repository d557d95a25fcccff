"""`vllm-ocr serve`."""

import argparse
import gc
import os
from importlib.metadata import entry_points
from typing import Any

from vllm_deepseek_ocr.apps.cli.arguments import add_options
from vllm_deepseek_ocr.apps.server.settings import ServerSettings
from vllm_deepseek_ocr.core.garbage import collecting_seldom
from vllm_deepseek_ocr.core.installation import require_engine
from vllm_deepseek_ocr.reading.families.catalog import DEFAULT_MODEL

_OUR_PLUGINS = ("deepseek_ocr", "deepseek_ocr_cpu", "deepseek_ocr_routes")


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "serve",
        help="vllm serve, with /v1/ocr for whole documents, and drafts",
        usage="%(prog)s [MODEL] [options] [vLLM flags]",
        description="Run vllm serve with POST /v1/ocr, which reads whole PDFs and images and "
        f"speaks Mistral's OCR API. The default model is {DEFAULT_MODEL}.",
        epilog="Every other flag is vLLM's: see vllm serve --help.",
        allow_abbrev=False,
    )
    parser.set_defaults(run=_run, read=_read)
    add_options(parser, ServerSettings)


def _read(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    # `convert` wants a -- before vLLM's flags, so people will type one here too.
    arguments, flags = parser.parse_known_args([word for word in words if word != "--"])
    arguments.vllm_flags = flags
    return arguments


def plugin_names(listed: str | None) -> str:
    """Return the value for VLLM_PLUGINS, given the user's own value or None.

    vLLM loads our routes only if that variable names them, and then loads no plugin that it omits.
    """
    if listed is None:
        points = entry_points()
        groups = {group for group in points.groups if group.startswith("vllm.")}
        groups.discard("vllm.endpoint_plugins")  # These load only if the user names them.
        listed = ",".join(point.name for g in sorted(groups) for point in points.select(group=g))
    return ",".join(dict.fromkeys([*filter(None, listed.split(",")), *_OUR_PLUGINS]))


def _run(arguments: argparse.Namespace) -> int:
    require_engine("This command")
    settings = ServerSettings.taken_from(arguments)
    settings.find_tesseract()  # If Tesseract is missing, fail before the model loads.
    os.environ["VLLM_PLUGINS"] = plugin_names(os.environ.get("VLLM_PLUGINS"))
    with collecting_seldom():
        from vllm_deepseek_ocr.apps.server.launch import launch
    gc.freeze()  # vLLM's modules are never garbage.
    launch(arguments.vllm_flags, settings)
    return 0
