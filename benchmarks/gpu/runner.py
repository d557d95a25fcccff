"""One part: cases in turn, each in a process of its own, until the deadline."""

import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field

from benchmarks.gpu.results import FAILURE

_SHUTDOWN_SECONDS = 10  # For a case that has all its results.


@dataclass(frozen=True)
class Job:
    case: str
    measures: tuple[str, ...]
    command: list[str]  # It adds the missing measures to the results.
    env: dict = field(default_factory=dict)


def run_part(jobs, results, *, deadline, patience, least=0):
    """A case is not started with under `least` seconds left, and fails after `patience` seconds
    without a new result. One that the deadline cuts short is carried on by the next part.
    """
    for job in jobs:
        if not results.missing(job.case, job.measures):
            continue
        if deadline - time.monotonic() <= least:
            return
        print(f"{job.case}: started", flush=True)
        with results.log.open("ab") as log:
            log.write(f"\n== {job.case}\n".encode())
            log.flush()
            start = log.tell()
            fault = _run(job, results, log, deadline, patience)
        text = results.log.read_bytes()[start:].decode(errors="replace")
        if compiled := re.findall(r"during inference: (\w+)", text):  # vLLM's JIT monitor.
            results.add(job.case, "compiled_by_requests", sorted(set(compiled)))
        if not results.missing(job.case, job.measures):
            print(f"{job.case}: done", flush=True)
        elif fault:
            # The cause is usually the first, but an optional import may have failed before it.
            errors = dict.fromkeys(re.findall(r"\w*(?:Error|Exception): .{0,200}", text))
            results.add(job.case, FAILURE, "; ".join([fault, *errors][:4]))
            print(f"{job.case}: failed, {fault}. See {results.log}", flush=True)


def _run(job, results, log, deadline, patience):
    """How the process ended, or None if the deadline ended it."""
    child = subprocess.Popen(
        job.command,
        env=os.environ | job.env,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        process_group=0,
    )
    saved, last_news = results.of(job.case), time.monotonic()
    try:
        while child.poll() is None:
            time.sleep(0.2)
            now = time.monotonic()
            if (latest := results.of(job.case)) != saved:
                saved, last_news = latest, now
                if not results.missing(job.case, job.measures):
                    patience = _SHUTDOWN_SECONDS
            if now > deadline:
                return None
            if now - last_news > patience:
                return f"no result for {patience:g} s"
        return f"exit code {child.returncode}"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)  # With its engine, which holds the device.
        child.wait()
