"""`convert --ray` on a real cluster of two CPUs, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from testkit import replay
from testkit.command import pages_in, report_in, start, vllm_ocr, wait_until
from testkit.outputs import REPORT, block
from testkit.pdfs import write_pdf, write_report_pdf
from testkit.stand_in import Answer, honest
from vllm_deepseek_ocr.apps.batch.cluster.driver import Pool, pool_for
from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.core.errors import EngineError


class Cluster:
    def __init__(self, process, address, folder):
        self.process, self.address, self.folder = process, address, folder

    def processes(self, title):
        found = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if "".join(process.cmdline()).startswith(title):
                    found.append(process)
        return found

    def workers(self):
        return self.processes("ray::MapWorker")


@pytest.fixture(scope="module")
def cluster():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # Not under pytest's folder, since a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block"]
        command += [f"--port={port}", "--node-ip-address=127.0.0.1", f"--temp-dir={folder}"]
        command += ["--num-cpus=2", "--num-gpus=0", "--object-store-memory=200000000"]
        command += ["--include-dashboard=false", "--disable-usage-stats"]
        env = os.environ | {"REPLAY_FILE": f"{folder}/replay.json", "PYTHONUNBUFFERED": "1"}
        log = Path(folder, "log")
        with log.open("w") as output:
            pipes = {"stdout": output, "stderr": output}
            process = subprocess.Popen(command, env=env, start_new_session=True, **pipes)
        try:
            wait_until(lambda: "runtime started" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield Cluster(process, f"127.0.0.1:{port}", Path(folder))
        finally:
            with suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        child.kill()
            process.kill()
            process.wait()


def files_in(output):
    paths = (path for path in output.rglob("*") if path.is_file() and path.name != "report.json")
    return {path.relative_to(output): path.read_bytes() for path in paths}


@pytest.mark.full
def test_a_killed_worker_changes_nothing(cluster, stand_in, tmp_path, out):
    corpus = tmp_path / "in"
    write_pdf(corpus / "huge.pdf", range(60), lines=2)
    write_pdf(corpus / "sub/small.pdf", [100, None], lines=2)
    (corpus / "bad.pdf").write_text("Nothing")
    may_answer = threading.Event()

    def answer(seen):
        if len(stand_in.seen) > 10:
            may_answer.wait(300)
        return honest(seen) + block("image", box=(100, 500, 300, 600))

    stand_in.answer = answer
    command = ["convert", corpus, "--server", stand_in.url, "--concurrency=8", "--review"]
    with start(*command, "-o", out, "--ray", cluster.address) as process:
        try:
            # Over one worker's four pages are held, so both are reading the one PDF.
            wait_until(lambda: len(stand_in.seen) > 16 or process.poll() is not None, 300)
            victim, _ = cluster.workers()
            listening = [
                connection.laddr.ip
                for child in psutil.Process(cluster.process.pid).children(recursive=True)
                for connection in child.net_connections("tcp")
                if connection.status == psutil.CONN_LISTEN
            ]
            victim.kill()
            may_answer.set()
            _, errors = process.communicate(timeout=300)
        finally:
            may_answer.set()
            process.kill()
    assert process.returncode == 1, errors
    assert set() < set(listening) <= {"127.0.0.1", "::ffff:127.0.0.1"}
    assert 61 < len(stand_in.seen) <= 61 + 8  # Only the victim's pages were asked for again.

    assert vllm_ocr(*command, "-o", alone := tmp_path / "alone").returncode == 1
    assert files_in(out) == files_in(alone)
    assert report_in(out) | {"seconds": 0} == report_in(alone) | {"seconds": 0}


@pytest.mark.full
def test_a_stopped_run_is_carried_on_with_or_without_ray(cluster, stand_in, tmp_path, out):
    write_pdf(tmp_path / "a.pdf", range(12), lines=2)
    command = ["convert", "a.pdf", "-o", "out", "--server", stand_in.url, "--concurrency=2"]
    on_ray = [*command, f"--ray={cluster.address}"]
    assert vllm_ocr(*command, "--pages=1-2", cwd=tmp_path).returncode == 0

    stand_in.answer = lambda seen: honest(seen) if seen.mark < 8 else Answer(end="hang")
    with start(*on_ray, cwd=tmp_path) as process:
        try:
            wait_until(lambda: len(list(out.glob("a.pdf/.pages/[0-9]*"))) == 8)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
    wait_until(lambda: not cluster.workers())

    stand_in.answer = lambda seen: Answer("No", status=401)
    refused = vllm_ocr(*on_ray, cwd=tmp_path)
    assert (refused.returncode, "refuses our requests" in refused.stderr) == (3, True)

    stand_in.answer, stand_in.seen = honest, []
    assert vllm_ocr(*command, cwd=tmp_path).returncode == 0
    assert (stand_in.marks, len(pages_in(out / "a.pdf"))) == ([8, 9, 10, 11], 12)


@pytest.mark.full
def test_an_input_that_the_workers_cannot_see_stops_the_run(cluster, stand_in, tmp_path, out):
    write_pdf(tmp_path / "a.pdf")
    own = "/proc/self/cwd/a.pdf"  # Each process has its own working folder.
    command = ["convert", own, "-o", out, "--server", stand_in.url, "--ray", cluster.address]
    done = vllm_ocr(*command, cwd=tmp_path, timeout=300)
    assert (done.returncode, f"cannot see {own}" in done.stderr) == (3, True), done.stderr


@pytest.mark.full
def test_a_worker_whose_engine_dies_gets_a_new_one(cluster, checkpoints, tmp_path, out):
    (cluster.folder / "replay.json").write_text(json.dumps({"plain": REPORT}))
    command = ["convert", write_report_pdf(tmp_path / "a.pdf", 24), "-o", out]
    command += ["--ray", cluster.address, "--model", checkpoints[1], "--mode=tiny"]
    with start(*command, "--concurrency=2", "--", *replay.FLAGS) as process:
        try:
            wait_until(lambda: list(out.glob("a.pdf/.pages/[0-9]*")) or process.poll(), 600)
            assert process.poll() is None, process.communicate()[1]
            [engine] = cluster.processes("VLLM::EngineCore")
            engine.kill()
            _, errors = process.communicate(timeout=600)
        finally:
            process.kill()
    assert process.returncode == 0, errors
    assert [(page["status"], page["raw"]) for page in pages_in(out / "a.pdf")] == [
        ("ok", REPORT)
    ] * 24
    assert report_in(out)["tokens_per_step"] > 1


@pytest.mark.full
def test_a_wrong_address_gives_3_at_once(stand_in, tmp_path, out):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        command = ["convert", "--ray", write_pdf(tmp_path / "a.pdf"), "-o", out]
        env = os.environ | {"RAY_ADDRESS": address}
        done = vllm_ocr(*command, "--server", stand_in.url, env=env, timeout=120)
    assert (done.returncode, f"Cannot use Ray at {address}" in done.stderr) == (3, True)


def test_one_engine_for_each_gpu_or_machine():
    head, small, large = {"CPU": 2}, {"CPU": 6, "GPU": 3}, {"CPU": 64, "GPU": 8}
    assert pool_for(Settings(), [head, small, large]) == Pool(11, 288, cpus=2, gpus=1)
    assert pool_for(Settings(vllm_flags=["-tp", "2"]), [small, large]) == Pool(
        5, 288, cpus=6, gpus=2
    )
    assert pool_for(Settings(), [{}, {"CPU": 8}, {"CPU": 12}]) == Pool(2, 8, cpus=8)
    assert pool_for(Settings(server="url"), [head, small]) == Pool(8, 32, cpus=1)
    assert pool_for(Settings(server="url", concurrency=4), [large]) == Pool(4, 1, cpus=1)
    with pytest.raises(EngineError, match="needs 4 GPUs"):
        pool_for(Settings(vllm_flags=["--tensor_parallel_size=2", "-pp=2"]), [small])


@pytest.mark.full
def test_identical_files_are_read_once(cluster, stand_in, tmp_path, out):
    content = write_pdf(tmp_path / "in/a.pdf", [1, 2]).read_bytes()
    (tmp_path / "in/b.pdf").write_bytes(content)
    flags = ["--server", stand_in.url, "--ray", cluster.address]
    done = vllm_ocr("convert", tmp_path / "in", "-o", out, *flags)
    assert done.returncode == 0, done.stderr
    assert (len(stand_in.seen), report_in(out)["reused"]) == (2, 2)
    assert pages_in(out / "a.pdf") == pages_in(out / "b.pdf")
