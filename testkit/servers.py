"""Running `vllm serve` on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import openai

from testkit.data import data_url

_START_SECONDS = 600


@dataclass
class Server:
    model: str
    url: str
    process: subprocess.Popen
    log: Path

    def __post_init__(self):
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0)

    def is_healthy(self):
        try:
            return urllib.request.urlopen(f"{self.url}/health", timeout=30).status == 200
        except OSError:
            return False

    def chat(self, *parts, messages=None, max_tokens=16, extra=None, **settings):
        return self.client.chat.completions.create(
            model=settings.pop("model", self.model),
            messages=messages or [user(*parts)],
            max_tokens=max_tokens,
            extra_body={"return_token_ids": True, **(extra or {})},
            **settings,
        )


def user(*parts):
    """A message from texts, pictures, the bytes of files and ready-made parts."""
    return {"role": "user", "content": [_part(part) for part in parts]}


def _part(part):
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, dict):
        return part
    return {"type": "image_url", "image_url": {"url": data_url(part)}}


@contextmanager
def serve(model, folder, *flags, program=None, env=None, port=None):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = port or probe.getsockname()[1]
    program = program or Path(sys.executable).with_name("vllm")
    log = Path(folder, "server.log")
    with log.open("w") as output:
        process = subprocess.Popen(
            [program, "serve", str(model), "--host=127.0.0.1", f"--port={port}", *flags],
            cwd=folder,
            env=env,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    server = Server(model, f"http://127.0.0.1:{port}", process, log)
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not server.is_healthy():
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.5)
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
