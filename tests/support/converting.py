"""Fixtures that run `convert` and the other commands."""

import asyncio
import logging
import signal

import openai
import pytest

from testkit.stand_in import StandIn
from tests.support.in_memory import InlineWorkers, MemoryEngine, MemoryServer
from tests.support.virtual_time import run_in_virtual_time
from vllm_deepseek_ocr import convert
from vllm_deepseek_ocr.apps.batch import setup
from vllm_deepseek_ocr.apps.cli.main import main


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def stand_in():
    with StandIn() as server:
        yield server


@pytest.fixture
def run(stand_in, out):
    """Over a real socket, with real workers."""
    return lambda inputs, **settings: convert(inputs, out, server=stand_in.url, **settings)


@pytest.fixture
def inline_workers(monkeypatch):
    """For a test that is not about the workers, which take a second to start."""
    monkeypatch.setattr(setup, "WorkerPool", InlineWorkers)


@pytest.fixture
def in_virtual_time(inline_workers, monkeypatch, out):
    monkeypatch.setattr(asyncio, "run", run_in_virtual_time)
    return lambda inputs, **settings: convert(inputs, out, **settings)


@pytest.fixture
def memory_engine(monkeypatch):
    """In place of the engine that `convert` would start."""
    monkeypatch.setattr(setup, "LocalEngine", lambda model, flags: engine)
    return (engine := MemoryEngine())


@pytest.fixture
def memory_server(monkeypatch):
    def connect(**settings):
        return client(http_client=server.client(), **settings)

    server, client = MemoryServer(), openai.AsyncOpenAI
    monkeypatch.setattr(openai, "AsyncOpenAI", connect)
    return server


@pytest.fixture
def command(capsys, monkeypatch):
    """`vllm-ocr` in this process. Gives the exit code and the errors."""

    def call(*words):
        try:
            code = main(list(map(str, words)))
        except SystemExit as refusal:
            code = refusal.code
        return code, capsys.readouterr().err

    monkeypatch.setenv("VLLM_LOGGING_LEVEL", "INFO")
    logger, before = logging.getLogger("vllm_deepseek_ocr"), signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    yield call
    logger.setLevel(logging.NOTSET)
    signal.signal(signal.SIGTERM, before)
