"""`make demo`: start `vllm serve`, have it read page.png, and print the text."""

import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from client import read_page
from huggingface_hub import snapshot_download
from openai import APIConnectionError, OpenAI

PAGE = Path(__file__).with_name("page.png")
MODEL = "deepseek-ai/DeepSeek-OCR"
FALLBACK = "ibm-granite/granite-docling-258M"
TASKS = {MODEL: "Free OCR.", FALLBACK: "Convert this page to docling."}
# The plugin gives DeepSeek-OCR these by default, and leaves other models alone.
SETTINGS = {MODEL: {}, FALLBACK: {"temperature": 0, "extra_body": {"skip_special_tokens": False}}}


def choose_model() -> str:
    try:
        snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"])
    except Exception as error:  # The hub and its HTTP client have no error class in common.
        print(f"Cannot download {MODEL} ({type(error).__name__}); going on with {FALLBACK}.")
        return FALLBACK
    return MODEL


def without_doctags(text: str) -> str:
    """granite-docling marks every block and table cell with tags."""
    text = re.sub(r"<(fcel|ecel|ched|rhed)>", "| ", text).replace("<nl>", "\n")
    return re.sub(r"(?<=\S)\|", " |", re.sub(r"</?\w+>", "", text)).strip()


def wait_until_up(client: OpenAI, server: subprocess.Popen) -> bool:
    while server.poll() is None:
        try:
            client.models.list()
            return True
        except APIConnectionError:
            time.sleep(1)
    return False


def main() -> None:
    model = choose_model()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    client = OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", timeout=3600)
    vllm = Path(sys.executable).with_name("vllm")
    print(f"Serving {model} and reading {PAGE.name}. On a CPU this takes a few minutes.\n")
    with tempfile.TemporaryFile("w+") as log:
        command = [vllm, "serve", model, "--host=127.0.0.1", f"--port={port}"]
        server = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        try:
            if not wait_until_up(client, server):
                log.seek(0)
                sys.exit(f"{log.read()}\nThe server did not start; its log is above.")
            text = read_page(client, PAGE, TASKS[model], max_tokens=2000, **SETTINGS[model])
        finally:
            server.terminate()
            server.wait()
    print(without_doctags(text) if model == FALLBACK else text)


if __name__ == "__main__":
    main()
