"""`vllm-ocr doctor`."""

import argparse
import asyncio
import json
import os
from dataclasses import asdict
from typing import Any

from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.apps.cli.arguments import add_options, with_vllm_flags
from vllm_deepseek_ocr.core.installation import require_engine
from vllm_deepseek_ocr.core.logs import printable

_OPTIONS = ("model", "server", "api_key", "reader")


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "doctor",
        help="check that pages are read rightly here, and how fast",
        usage="%(prog)s [--model NAME | --server URL] [--json] [-- vLLM flags]",
        description="Show the versions, the device and the defaults, and read pages whose text is "
        "known. Each failure says what to do.",
        epilog="Exit codes: 0 all is well; 1 a check failed; 2 wrong usage.",
        allow_abbrev=False,
    )
    parser.set_defaults(run=_run, read=with_vllm_flags)
    parser.add_argument("--json", action="store_true", help="for a bug report; it holds no key")
    add_options(parser, Settings, _OPTIONS)


def _run(arguments: argparse.Namespace) -> int:
    if arguments.server is None:
        require_engine("Checking this machine", "Give --server URL to check a server instead.")
    from vllm_deepseek_ocr.apps.doctor.checks import Check, secrets_in
    from vllm_deepseek_ocr.apps.doctor.run import all_checks

    settings = Settings(**{name: getattr(arguments, name) for name in (*_OPTIONS, "vllm_flags")})
    secrets = secrets_in(settings.api_key, settings.vllm_flags)
    os.environ["VLLM_LOGGING_STREAM"] = "ext://sys.stderr"  # Standard output is for the report.
    checks: list[Check] = []

    async def check_all() -> None:
        async for found in all_checks(settings):
            checks.append(one := found.without(secrets))
            if not arguments.json:
                verdict = "ok" if one.ok else "FAILED"
                print(f"{verdict:7}{one.name:10}{printable(one.detail)}", flush=True)

    asyncio.run(check_all())
    is_well = all(one.ok for one in checks)
    if arguments.json:
        print(json.dumps({"ok": is_well, "checks": [*map(asdict, checks)]}, indent=1))
    return 0 if is_well else 1
