"""Joining a Ray cluster, and deciding how many workers it holds."""

import argparse
import logging
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import ray

from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.core.errors import EngineError, UsageError

_CONNECT_SECONDS = 5
_MOST_CPUS_BESIDE_A_GPU = 16
# How many pages are sent at once. A worker reads fewer at a time if its engine lacks room.
_PAGES_ON_A_SERVER, _PAGES_ON_A_GPU, _PAGES_ON_A_CPU = 256, 256, 8


@dataclass(frozen=True)
class Pool:
    """The number of Ray workers, and the pages under way, CPUs and GPUs of each."""

    workers: int
    pages: int
    cpus: int
    gpus: int = 0


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Connect to Ray meanwhile, unless the calling program has done so already."""
    if ray.is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS")
    try:
        try:
            _check_reachable(address)
            ray.init(address, include_dashboard=False, logging_level=logging.ERROR)
        except Exception as error:
            raise EngineError(f"Cannot use Ray at {address or 'its default'}: {error}") from error
        yield
    finally:
        ray.shutdown()


def _check_reachable(address: str | None) -> None:
    """Fail quickly on a wrong address, which Ray would try for many minutes."""
    if not address or address in ("auto", "local"):
        return
    if "://" in address:
        raise ValueError("Ray Data needs the head's host:port, from one of the cluster's machines.")
    parts = urlsplit(f"//{address}")
    if parts.port is None:
        raise ValueError("the address should look like host:6379.")
    socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()


def pool_for(settings: Settings, nodes: Sequence[dict[str, float]]) -> Pool:
    """Size the pool for a cluster. `nodes` holds each machine's resources."""
    cpus = [count for node in nodes if (count := int(node.get("CPU", 0)))]
    if not cpus:
        raise EngineError("The Ray cluster has no CPUs. Start its workers first.")
    if settings.server is not None:
        pages = settings.concurrency or _PAGES_ON_A_SERVER
        workers = min(sum(cpus), pages)
        return Pool(workers, pages // workers, cpus=1)
    if not any(node.get("GPU") for node in nodes):
        return Pool(len(cpus), settings.concurrency or _PAGES_ON_A_CPU, min(cpus))
    gpus = _gpus_per_engine(settings.vllm_flags)
    engines = [(int(node.get("GPU", 0)) // gpus, int(node.get("CPU", 0))) for node in nodes]
    if not (shares := [count // fitting for fitting, count in engines if fitting]):
        raise EngineError(f"An engine needs {gpus} GPUs, and no machine in the cluster has them.")
    workers, pages = sum(fitting for fitting, _ in engines), settings.concurrency or _PAGES_ON_A_GPU
    return Pool(workers, pages, min(_MOST_CPUS_BESIDE_A_GPU, *shares), gpus)


def _gpus_per_engine(flags: Sequence[str]) -> int:
    """Count an engine's GPUs from vLLM's flags. Its own parser needs a GPU on this machine."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for kind in ("tensor", "pipeline", "data"):
        names = f"-{kind[0]}p", f"--{kind}-parallel-size", f"--{kind}_parallel_size"
        parser.add_argument(*names, dest=kind, type=int, default=1)
    try:
        sizes, _ = parser.parse_known_args(flags)
    except argparse.ArgumentError as error:
        raise UsageError(f"vLLM does not take these flags: {error}.") from None
    return max(1, sizes.tensor * sizes.pipeline * sizes.data)
