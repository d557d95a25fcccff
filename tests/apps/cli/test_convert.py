"""The command line: exit codes, messages and `parse`."""

import json
import os
import pty
import re
import subprocess
import termios
from contextlib import suppress

import pytest

from testkit.command import PROGRAM, vllm_ocr
from testkit.outputs import REPORT, block
from testkit.pdfs import write_pdf
from testkit.stand_in import StandIn

RELEASED_FLAGS = {
    "convert": "output pages password review keep-orientation model server api-key reader "
    "no-drafts mode max-tiles task find prompt shard ray ray-address concurrency timeout "
    "render-timeout",
    "serve": "reader no-drafts max-document-mb max-document-pages max-documents render-timeout "
    "client-timeout concurrency",
    "encode": "output password model mode max-tiles format",
}


@pytest.fixture
def pdf(tmp_path):
    return write_pdf(tmp_path / "a.pdf", [1, None])


def with_slow_imports(*arguments):
    """Run `convert`. Also return which of the slowest libraries it imported."""
    done = vllm_ocr("convert", *arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    return done, imported & {"openai", "vllm", "torch"}


def test_a_server_run_prints_plain_lines_and_imports_neither_vllm_nor_torch(stand_in, pdf, out):
    done, imported = with_slow_imports(pdf, "-o", out, "--server", stand_in.url, "--review")
    assert imported == {"openai"}
    assert "Pages: 1 ok, 1 blank." in done.stdout
    assert "\n2/2 pages, " in done.stderr
    assert "\x1b" not in done.stderr


@pytest.mark.full
def test_adding_a_format_imports_no_engine_and_no_client(run, pdf, out):
    run([pdf])
    _, imported = with_slow_imports(pdf, "-o", out, "--format", "joined")
    assert (imported, (out / "a.pdf/joined.md").exists()) == (set(), True)


@pytest.mark.full
def test_a_terminal_gets_a_bar(stand_in, pdf, out):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = [PROGRAM, "convert", pdf, "-o", out, "--server", stand_in.url]
    subprocess.run(command, stderr=theirs, check=True)
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # How a terminal ends.
        while True:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert all(words in shown.decode() for words in ("100%|", "2/2 pages", "pages/s", "left"))


def test_a_bad_file_gives_1_and_its_name_stays_text(stand_in, pdf, out):
    bad = pdf.with_name("\x1b[2Jbad.pdf")
    bad.write_text("Nothing")
    done = vllm_ocr("convert", bad, "-o", out, pdf, "--server", stand_in.url)
    assert done.returncode == 1
    assert "\\x1b[2Jbad.pdf: This is neither" in done.stderr
    assert (out / "a.pdf/document.md").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--pages", "0"], "Count from 1"),
        (["--pages", "3-1"], "not a page or a range"),
        (["--mode", "huge"], "no mode 'huge'"),
        (["--model", "deepseek-ai/DeepSeek-OCR-2", "--mode", "tiny"], "no mode 'tiny'"),
        (["--max-tiles", "1"], "from 2 to 9"),
        (["--model", "granite-docling", "--task", "lines"], "only the markdown task"),
        (["--reader", "granite-docling", "--mode", "base"], "no modes"),
        (["--task", "text", "--find", "x"], "not allowed with"),
        (["--prompt", "<image><image>"], "placeholder"),
        (["--concurrency", "0"], "above 0"),
        (["--server", "http://127.0.0.1/v1", "--", "--dtype=half"], "Give them to the server"),
        (["--", "--model", "x"], "before the --"),
        (["-o", "/dev/null/out"], "Cannot make the output folder"),
    ],
)
def test_wrong_usage_gives_2_before_any_work(command, pdf, out, flags, words):
    code, errors = command("convert", pdf, "-o", out, *flags)
    assert (code, words in errors) == (2, True)
    assert not out.exists()


@pytest.mark.full
def test_a_wrong_url_key_or_model_gives_3_before_any_work(command, pdf, out):
    def assert_refused(words, *flags):
        code, errors = command("convert", pdf, "-o", out, "--server", *flags)
        assert (code, words in errors) == (3, True), errors
        assert "s3cret" not in errors
        assert not out.exists()

    with StandIn(key="right") as server:
        assert_refused("refused the API key", server.url, "--api-key=s3cret")
        assert_refused("It has: deepseek-ai/", server.url, "--api-key=right", "--model=other")
        assert_refused("should look like", server.url.removesuffix("/v1"), "--api-key=right")
        assert_refused("should look like", server.url.removeprefix("http://"))
    assert_refused("Cannot list the models", server.url.replace("//", "//me:s3cret@"))


@pytest.mark.usefixtures("inline_workers")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_parse_gives_the_page_that_convert_gave(run, stand_in, pdf, out, tmp_path, encoding):
    raw = REPORT.replace(block("image", box=(100, 400, 600, 700)), "")
    stand_in.answer = lambda seen: raw
    run(pdf, check=False)
    (tmp_path / "raw").write_text(raw, encoding, newline="\r\n")
    parsed = json.loads(vllm_ocr("parse", tmp_path / "raw", "--size", "1191x1684").stdout)
    page = json.loads((out / "a.pdf/document.json").read_text())["pages"][0]
    assert parsed == {"format_version": 1, **page}


def test_parse_points_out_a_loop_and_leaves_it_in():
    done = vllm_ocr("parse", "-", "--size=9x9", input=block("text", "Again.") * 50)
    page = json.loads(done.stdout)
    assert (page["status"], len(page["blocks"])) == ("partial", 50)


@pytest.mark.parametrize(
    ("name", "size", "words"),
    [("none", "9x9", "No such file"), ("a.pdf", "9x9", "not text"), ("a.pdf", "0x9", "1191x1684")],
)
def test_parse_refuses_clearly(command, pdf, name, size, words):
    code, errors = command("parse", pdf.with_name(name), "--size", size)
    assert (code, words in errors) == (2, True)


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], ["-v"]])
def test_v_shows_each_page_and_a_workers_traceback(command, stand_in, pdf, out, flags):
    (bad := pdf.with_name("bad.pdf")).write_text("Nothing")
    _, errors = command("convert", pdf, bad, "-o", out, "--server", stand_in.url, *flags)
    assert errors.count("bad.pdf: This is neither") == 1
    assert ("a.pdf, page 2: blank" in errors, "in open_file" in errors) == (
        bool(flags),
        bool(flags),
    )


@pytest.mark.parametrize(("name", "flags"), RELEASED_FLAGS.items())
def test_the_released_flags_are_all_there(name, flags):
    shown = set(re.findall(r"--([\w-]+)", vllm_ocr(name, "--help").stdout))
    assert shown >= set(flags.split())
