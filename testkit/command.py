"""Running `vllm-ocr`, and reading what it wrote."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

PROGRAM = Path(sys.executable).with_name("vllm-ocr")


def vllm_ocr(*arguments, **settings):
    command = [PROGRAM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", **settings)


def start(*arguments, **settings):
    command = [PROGRAM, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, start_new_session=True, **pipes, **settings)


def engines_of(process):
    found = []
    for child in psutil.Process(process.pid).children():
        with suppress(psutil.NoSuchProcess):  # Importing torch runs short-lived programs.
            if "spawn_main" in str(child.cmdline()) or "EngineCor" in child.name():
                found.append(child)
    return found


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def report_in(output):
    return json.loads((output / "report.json").read_text())


def pages_in(folder):
    return json.loads((folder / "document.json").read_text())["pages"]
