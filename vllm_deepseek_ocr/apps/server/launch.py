"""Runs `vllm serve` in this process, passing our settings to the routes in vLLM's arguments."""

import logging
from argparse import Namespace
from collections.abc import Sequence

from vllm import envs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.entrypoints.common.startup import cli_env_setup
from vllm.logger import configure_logging_from_args
from vllm.utils.argparse_utils import FlexibleArgumentParser

from vllm_deepseek_ocr.apps.server.auth import is_for_this_machine
from vllm_deepseek_ocr.apps.server.database import Database
from vllm_deepseek_ocr.apps.server.protocol import HttpError
from vllm_deepseek_ocr.apps.server.settings import ServerSettings
from vllm_deepseek_ocr.core import logs
from vllm_deepseek_ocr.core.errors import UsageError
from vllm_deepseek_ocr.core.processes import children_ending_with_us
from vllm_deepseek_ocr.reading.engines.vllm_engine import choose_drafts
from vllm_deepseek_ocr.reading.families.catalog import (
    DEFAULT_MODEL,
    architectures_of,
    family_for,
    family_named,
)

logger = logging.getLogger(__name__)


def launch(flags: Sequence[str], settings: ServerSettings) -> None:
    cli_env_setup()
    arguments = vllm_arguments(flags, settings)
    _check_data_folder(settings, arguments.port)
    configure_logging_from_args(arguments)
    if is_for_this_machine(arguments):
        logger.info("Only this machine can connect. For others, give --api-key or --host.")
    with children_ending_with_us():
        ServeSubcommand.cmd(arguments)


def vllm_arguments(flags: Sequence[str], settings: ServerSettings) -> Namespace:
    command, parser = ServeSubcommand(), FlexibleArgumentParser(prog="vllm-ocr")
    command.subparser_init(parser.add_subparsers(dest="subparser")).set_defaults(
        model=DEFAULT_MODEL, ocr_settings=settings, ocr_verbose=logs.is_verbose()
    )
    try:
        try:
            arguments = parser.parse_args(["serve", *flags])
        except ValueError:  # With some flags, vLLM wants the model spelled out.
            arguments = parser.parse_args(["serve", DEFAULT_MODEL, *flags])
        command.validate(arguments)
    except (ValueError, TypeError) as error:
        raise UsageError(str(error)) from None
    if arguments.grpc or envs.VLLM_USE_RUST_FRONTEND:
        raise UsageError("/v1/ocr needs vLLM's Python HTTP server, not its gRPC or Rust one.")
    arguments.ocr_given_host = arguments.host
    if is_for_this_machine(arguments):
        arguments.host = "127.0.0.1"
    # A model of no known family is refused here, before it is loaded.
    names = [arguments.model_tag or arguments.model, *(arguments.served_model_name or ())]
    reader = (
        family_named(settings.reader)
        if settings.reader
        else family_for(names, architectures_of(*names))
    )
    choose_drafts(arguments, settings.drafts and reader.suits_drafts)
    return arguments


def _check_data_folder(settings: ServerSettings, port: int) -> None:
    """Refuse an unusable --data-dir before the model loads."""
    if settings.data_dir:  # The default folder is not checked, since /v1/ocr works without it.
        try:
            with Database(settings.data_folder(port)).reading():
                pass
        except HttpError as error:
            raise UsageError(error.message) from None
