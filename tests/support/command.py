"""Running `vllm-ocr`, and reading what it wrote."""

import json
import subprocess
import sys
import time
from pathlib import Path

PROGRAM = Path(sys.executable).with_name("vllm-ocr")


def vllm_ocr(*arguments, **settings):
    command = [PROGRAM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", **settings)


def start(*arguments, **settings):
    command = [PROGRAM, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, start_new_session=True, **pipes, **settings)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def report_in(output):
    return json.loads((output / "report.json").read_text())


def pages_in(folder):
    return json.loads((folder / "document.json").read_text())["pages"]
