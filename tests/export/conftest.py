import signal

import pytest

from vllm_deepseek_ocr.cli.main import main


@pytest.fixture
def command(capsys, monkeypatch):
    """`vllm-ocr` in this process, which has torch imported. Gives the exit code and the errors."""
    monkeypatch.setenv("VLLM_LOGGING_LEVEL", "INFO")
    before = signal.getsignal(signal.SIGTERM)
    yield lambda *words: (main(list(map(str, words))), capsys.readouterr().err)
    signal.signal(signal.SIGTERM, before)
