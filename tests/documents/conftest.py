import pytest

from testkit.stand_in import StandIn
from vllm_deepseek_ocr import convert


@pytest.fixture
def stand_in():
    with StandIn() as server:
        yield server


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(stand_in, out):
    return lambda inputs, **settings: convert(inputs, out, server=stand_in.url, **settings)
