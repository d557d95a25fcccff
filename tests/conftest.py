import os
import secrets
from pathlib import Path

import pytest

os.environ["VLLM_NO_USAGE_STATS"] = "1"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Keeps Ray on loopback, on Linux too.
os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["VLLM_HOST_IP"] = "127.0.0.1"
# Lets tests look inside their own engines with LLM.apply_model.
os.environ["VLLM_ALLOW_INSECURE_SERIALIZATION"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # A core for each, as threads that wait for one spin.
os.environ["PYTHONPATH"] = f"{Path(__file__).parents[1]}:{os.getenv('PYTHONPATH', '')}".rstrip(":")

# Choosing the platform first lets it turn Triton's interpreter on before Triton is imported.
from vllm.platforms import current_platform  # noqa: F401  # isort: skip

from hypothesis import settings

from testkit.checkpoints import make_config, write_checkpoint
from testkit.engines import offline_engine
from testkit.servers import serve

pytest_plugins = ["tests.support.converting"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share an engine go to the same process, so that it starts only once."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(_group_of(item)))


def _group_of(item):
    if {"llm", "llm1", "llm2", "server", "drafting"} & set(item.fixturenames):
        return "engines"
    return "service" if "running" in item.fixturenames else item.module.__name__


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """A tiny checkpoint of each model, by version."""
    return {
        version: write_checkpoint(tmp_path_factory.mktemp(f"ocr{version}"), make_config(version))
        for version in (1, 2)
    }


@pytest.fixture(scope="session")
def llm1(checkpoints):
    with offline_engine(checkpoints[1], enable_mm_embeds=True) as llm:
        yield llm


@pytest.fixture(scope="session")
def llm2(checkpoints):
    with offline_engine(checkpoints[2]) as llm:
        yield llm


@pytest.fixture(params=[1, 2], ids=["ocr1", "ocr2"])
def version(request):
    return request.param


@pytest.fixture
def llm(request, version):
    return request.getfixturevalue(f"llm{version}")


@pytest.fixture(scope="session")
def server(checkpoints, tmp_path_factory):
    flags = ["--dtype=float32", "--trust-request-mm-kwargs", "--enable-mm-embeds"]
    flags += ["--allowed-media-domains", "127.0.0.1"]
    with serve(checkpoints[1], tmp_path_factory.mktemp("server"), *flags) as running:
        yield running
