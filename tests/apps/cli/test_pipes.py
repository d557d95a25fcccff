"""`-` as the input of `convert`, and as its output."""

import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading

import pytest

from testkit import replay
from testkit.command import PROGRAM, report_in, wait_until
from testkit.outputs import REPORT, block
from testkit.pdfs import page_text, write_pdf, write_report_pdf
from testkit.stand_in import Answer
from vllm_deepseek_ocr.apps.cli.main import main


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The working folder and that for temporary files, in which nothing may be left."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def pipe_in(monkeypatch):
    return lambda content: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


@pytest.fixture
def piped(stand_in, scratch, tmp_path):
    """Starts the command, in a locale that has only ASCII."""

    def start(*flags):
        env = os.environ | {"LC_ALL": "C", "PYTHONIOENCODING": "ascii", "PYTHONUTF8": "0"}
        command = [PROGRAM, "convert", "-", "-o", "-", *(flags or ["--server", stand_in.url])]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with write_report_pdf(tmp_path / "a.pdf").open("rb") as file:
            return subprocess.Popen(command, stdin=file, env=env, start_new_session=True, **pipes)

    return start


def test_only_the_markdown_is_printed_with_a_note_and_no_dead_link(
    in_virtual_time, memory_engine, pipe_in, scratch, tmp_path, capfdbinary, monkeypatch
):
    def answer(seen):
        os.write(1, b"The engine's log.\n")
        figure = block("image", box=(100, 500, 600, 700))
        caption = block("image_caption", "Figure 1. Größe.", (100, 710, 600, 730))
        return block("text", page_text(1)) + figure + caption if seen.mark == 1 else refusal

    memory_engine.answer, refusal = answer, Answer("no", status=400)
    monkeypatch.setattr("vllm_deepseek_ocr.core.logs.configure", lambda verbose: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setenv("VLLM_LOGGING_LEVEL", "INFO")
    pipe_in(write_pdf(tmp_path / "a.pdf", [1, 2]).read_bytes())
    assert main(["convert", "-", "-o", "-", "--no-check"]) == 1
    printed, errors = capfdbinary.readouterr()
    assert printed.decode().startswith(f"{page_text(1)}\n\nFigure 1. Größe.\n\n> **Page 2")
    assert b"The engine's log." in errors
    assert b"Converted 1 of 1" in errors
    assert os.listdir(scratch) == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("- -o -", "is empty"),
        ("- - -o out", "Give - once"),
        ("- a.pdf -o out --as-one-document", "not as a part"),
        ("- a.pdf -o -", "one document"),
        ("a.pdf -o - --format joined,docling", "--format needs"),
        ("a.pdf -o - --review", "--review needs"),
        ("a.pdf -o - --redo 1", "--redo needs"),
        ("a.pdf -o - --shard 1/2", "--shard needs"),
    ],
)
def test_wrong_usage_is_refused_at_once(command, pipe_in, scratch, words, cause):
    pipe_in(b"")
    code, errors = command("convert", *words.split())
    assert (code, cause in errors, os.listdir(scratch)) == (2, True, [])


def test_a_terminal_is_not_waited_for(command, pipe_in, monkeypatch):
    pipe_in(b"")
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    assert "Pipe one in" in command("convert", "-", "-o", "-")[1]


def test_a_closed_standard_error_sends_nothing_to_standard_output(capsys, monkeypatch):
    monkeypatch.setattr("vllm_deepseek_ocr.core.logs.configure", lambda verbose: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setenv("VLLM_LOGGING_LEVEL", "INFO")
    monkeypatch.setattr(sys, "stderr", None)
    assert (main(["convert", "a", "b", "-o", "-"]), capsys.readouterr().out) == (2, "")
    sys.stderr.close()


def test_each_piped_document_has_a_folder_and_a_dash_can_be_a_name(
    command, in_virtual_time, memory_engine, pipe_in, scratch, tmp_path
):
    for mark in (1, 2, 1):
        pipe_in(write_pdf(tmp_path / "a.pdf", [mark]).read_bytes())
        assert command("convert", "-", "-o", "./-", "--no-check")[0] == 0
    texts = [one.read_text() for one in scratch.glob("-/stdin-*/document.md")]
    assert sorted(page_text(1) in text for text in texts) == [False, True]
    assert (memory_engine.marks, report_in(scratch / "-")["gone"]) == ([1, 2], [])
    assert os.listdir(scratch) == ["-"]


@pytest.mark.full
def test_a_closed_pipe_ends_quietly(piped, stand_in, scratch):
    stand_in.answer = lambda seen: REPORT
    with piped() as process:
        process.stdout.close()
        errors = process.stderr.read().decode()
    assert (process.returncode, "pipe" in errors.lower(), os.listdir(scratch)) == (0, False, [])


@pytest.mark.full
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_leaves_nothing(piped, stand_in, scratch, stop):
    is_over = threading.Event()
    stand_in.answer = lambda seen: is_over.wait(60) and REPORT
    process = piped()
    wait_until(lambda: stand_in.seen)
    os.killpg(process.pid, stop)
    printed, _ = process.communicate()
    is_over.set()
    assert (process.returncode, printed, os.listdir(scratch)) == (130, b"", [])


@pytest.mark.full
def test_our_own_engines_log_stays_off_standard_output(
    piped, checkpoints, scratch, tmp_path, monkeypatch
):
    monkeypatch.setenv("VLLM_RPC_BASE_PATH", "/tmp")  # A socket's path must be short.
    monkeypatch.setenv("REPLAY_FILE", str(recorded := tmp_path / "replay.json"))
    recorded.write_text(json.dumps({"plain": block("text", "Größe: 5 €.")}))
    flags = ["-v", "--no-check", "--mode=tiny", "--model", checkpoints[1], "--", *replay.FLAGS]
    printed, errors = (process := piped(*flags)).communicate()
    assert (process.returncode, printed.decode()) == (0, "Größe: 5 €.\n"), errors.decode()
    assert b"EngineCore" in errors
    assert not list(scratch.glob("vllm-ocr-*"))
