"""The command line. A command's work is imported only when it runs, so that --help is quick."""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence

from vllm_deepseek_ocr.apps.cli import convert, doctor, export, parse, serve
from vllm_deepseek_ocr.core import logs, vllm_log
from vllm_deepseek_ocr.core.errors import EngineError, ExportError, UsageError
from vllm_deepseek_ocr.core.installation import CLIENT, WHOLE, installed

logger = logging.getLogger(__name__)

_EXIT_CODES = {UsageError: 2, EngineError: 3, ExportError: 1, OSError: 1}
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="vllm-ocr", description="Turn documents into Markdown.")
    ours = installed(WHOLE) or installed(CLIENT)
    parser.add_argument("--version", action="version", version=ours.version if ours else "unknown")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    for command in (convert, serve, doctor, parse, export):
        command.add_to(commands)
    parsers = commands.choices
    for one in parsers.values():
        one.add_argument("-v", "--verbose", action="store_true", help="log each page and traceback")

    words = list(sys.argv[1:] if argv is None else argv)
    if not words or words[0] not in parsers:
        parser.parse_args(words)  # Prints the help, the version or an error, and exits.
    name, *words = words
    read = parsers[name].get_default("read") or argparse.ArgumentParser.parse_intermixed_args
    arguments = read(parsers[name], words)

    logs.configure(arguments.verbose)
    if name != "serve" and not arguments.verbose:
        vllm_log.turn_on(words)
    # SIGTERM stops a command as Ctrl-C does, even in a background job, which ignores SIGINT.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        return arguments.run(arguments)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except tuple(_EXIT_CODES) as error:
        logger.debug("The command failed.", exc_info=True)
        print(f"vllm-ocr {name}: error: {logs.printable_lines(str(error))}", file=sys.stderr)
        return next(code for kind, code in _EXIT_CODES.items() if isinstance(error, kind))
