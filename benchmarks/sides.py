"""Timing two implementations side by side.

A side is a context manager that sets itself up and yields a function to call for each run.
"""

import multiprocessing
import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from testkit.checkpoints import make_config, write_checkpoint

_open = ExitStack()
_run = None


@contextmanager
def apart(side, *args, env=None):
    """The side in a process of its own, since a process chooses its plugins only once."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with patch.dict(os.environ, env or {}):
            pool.submit(_enter, side, args).result()
        try:
            yield lambda *args: pool.submit(_call, args).result()
        finally:
            pool.submit(_leave).result()


def alternate(sides, runs):
    """Each side's results. The order turns round, so that a drift in speed favours none."""
    results = {name: [] for name in sides}
    for run in range(runs):
        for name in list(sides)[:: -1 if run % 2 else 1]:
            results[name].append(sides[name]())
    return results


def spread(values, digits=2):
    median, least, most = (round(f(values), digits) for f in (statistics.median, min, max))
    return {"median": median, "min": least, "max": most}


def ratio(values, others):
    return round(statistics.median(values) / statistics.median(others), 2)


@contextmanager
def seeded_checkpoint(version, **sizes):
    with tempfile.TemporaryDirectory() as folder:
        # In another process, which gives all its memory back.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(write_checkpoint, folder, make_config(version, **sizes)).result()
        yield folder


def _enter(side, args):
    global _run
    _run = _open.enter_context(side(*args))


def _call(args):
    return _run(*args)


def _leave():
    _open.close()
