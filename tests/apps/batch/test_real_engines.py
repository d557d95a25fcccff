"""Through vLLM itself: DeepSeek-OCR made to write recorded outputs, and granite-docling reading."""

import json
import os
import re
import shutil
import signal

import openai
import psutil
import pytest
from huggingface_hub import hf_hub_download
from rapidfuzz import fuzz

from testkit import replay
from testkit.command import engines_of, pages_in, report_in, start, vllm_ocr, wait_until
from testkit.outputs import REPORT, REPORT_MARKDOWN, block
from testkit.pdfs import page_text, write_lines, write_pdf, write_report_pdf
from testkit.servers import serve
from tests.support.hub import skipped_without
from tests.support.real_data import real_data

GRANITE = "ibm-granite/granite-docling-258M"
DRAFTS = [
    "--spec-method=text_layer",
    "--per-request-spec-decode-metrics=summary",
    # A fixed width, so that the count of steps does not depend on timing.
    '--speculative-config={"num_speculative_tokens_per_batch_size": [[1, 1, 4]]}',
]
LOOP = block("text", "Round and round.") * 100


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setenv("REPLAY_FILE", str(tmp_path / "replay.json"))
    return lambda **texts: (tmp_path / "replay.json").write_text(json.dumps(texts))


@pytest.mark.full
def test_our_own_engine_aborts_a_loop_and_recovers(checkpoints, version, record, tmp_path, out):
    record(plain=LOOP, guarded=REPORT)
    command = ["convert", write_report_pdf(tmp_path / "a.pdf", 2), "-o", out, "--mode=base"]
    command += ["--model", checkpoints[version], "--", *replay.FLAGS]
    done = vllm_ocr(*command)
    assert done.returncode == 0, done.stderr
    first, second = pages_in(out / "a.pdf")
    assert (first["status"], first["markdown"]) == ("recovered", REPORT_MARKDOWN)
    assert first["raw"] == second["raw"] == REPORT
    assert len(first["attempts"][0]["raw"]) < len(LOOP) / 3
    assert report_in(out)["tokens_per_step"] > 1  # Drafts are on by default.

    # With nothing left to read, no engine starts.
    again = vllm_ocr(*command, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert (again.returncode, " vllm\n" in again.stderr) == (0, False)


@pytest.mark.full
def test_a_real_output_through_vllm_serve(checkpoints, record, tmp_path, out):
    raw = real_data("outputs/v1_docling_table.txt").read_text()
    record(plain=raw)
    with serve(checkpoints[1], tmp_path, *replay.FLAGS, "--api-key=key", *DRAFTS) as server:
        command = ["convert", real_data("outputs/v1_docling_table.png"), "-o", out]
        command += ["--server", f"{server.url}/v1", "--api-key=key"]
        untrusted = vllm_ocr(*command, "--mode=base")
        assert (untrusted.returncode, "trust-request-mm-kwargs" in untrusted.stderr) == (3, True)
        assert vllm_ocr(*command).returncode == 0

        record(plain=block("text", page_text(1)))
        for flags, is_drafted in (([], True), (["--no-drafts"], False)):
            other, pdf = tmp_path / str(is_drafted), write_pdf(tmp_path / "a.pdf")
            assert vllm_ocr("convert", pdf, *command[2:], "-o", other, *flags).returncode == 0
            assert ((report_in(other)["tokens_per_step"] or 0) > 3) is is_drafted
        server.client.api_key = "key"
        with pytest.raises(openai.BadRequestError, match="draft_text must be a string"):
            server.chat("Hello", extra={"vllm_xargs": {"draft_text": 5}})
    [page] = pages_in(out / "v1_docling_table.png")
    assert (page["status"], page["raw"]) == ("ok", raw)
    assert [b["boxes"] for b in page["blocks"] if b["type"] == "table"] == [[[287, 695, 992, 983]]]


@pytest.mark.full
@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--model=/no/model"], 3, "could not start"),
        (["--", "--no-such-flag"], 2, "--no-such-flag"),
    ],
)
def test_an_engine_that_cannot_start(tmp_path, out, flags, code, words):
    done = vllm_ocr("convert", write_pdf(tmp_path / "a.pdf"), "-o", out, *flags)
    assert (done.returncode, words in done.stderr) == (code, True)


@pytest.mark.full
@pytest.mark.parametrize(
    ("when", "whom", "how", "code"),
    [
        ("starting", "group", signal.SIGINT, 130),
        ("starting", "command", signal.SIGKILL, -9),
        ("loading", "command", signal.SIGKILL, -9),
        ("reading", "group", signal.SIGINT, 130),
        ("reading", "command", signal.SIGKILL, -9),
        ("reading", "engine", signal.SIGKILL, 3),
    ],
)
def test_a_stop_leaves_no_engine_behind(checkpoints, record, tmp_path, out, when, whom, how, code):
    record(plain=REPORT)
    command = [
        "convert",
        write_report_pdf(tmp_path / "a.pdf", 40),
        "-o",
        out,
        "--mode=tiny",
        "--no-drafts",
    ]
    with start(*command, "--model", checkpoints[1], "--", *replay.FLAGS) as process:
        try:
            wait_until(lambda: engines_of(process), 300)
            [engine] = engines_of(process)
            if when == "loading":
                assert any("Loading the model" in line for line in process.stderr)
            if when == "reading":
                wait_until((out / "a.pdf/.pages/1.json").exists, 300)
            os.kill(
                {"group": -process.pid, "command": process.pid, "engine": engine.pid}[whom], how
            )
            _, errors = process.communicate(timeout=120)  # The engine holds these pipes too.
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == code, errors
    assert not engine.is_running() or engine.status() == psutil.STATUS_ZOMBIE
    saved = [json.loads(path.read_text()) for path in out.glob("a.pdf/.pages/[0-9]*.json")]
    assert {record["page"]["status"] for record in saved} == (
        {"ok"} if when == "reading" else set()
    )


@pytest.mark.full
def test_an_engine_that_reads_nothing_ends_the_run(checkpoints, tmp_path, out):
    flags = ["--model", checkpoints[1], "--", "--max-model-len=64", "--skip-mm-profiling"]
    done = vllm_ocr("convert", write_pdf(tmp_path / "a.pdf", range(9)), "-o", out, *flags)
    assert (done.returncode, "not even a blank" in done.stderr) == (3, True), done.stderr
    assert not list(out.glob("a.pdf/.pages/[0-9]*.json"))


@pytest.fixture
def granite():
    with skipped_without(GRANITE):
        hf_hub_download(GRANITE, "config.json")
    return GRANITE


@pytest.mark.full
def test_granite_docling_reads_a_small_page_that_is_upside_down(granite, tmp_path, out):
    line = "The north ridge had 112 mm of rain in April."

    def draw(canvas):
        canvas.translate(520, 120)
        canvas.rotate(180)
        write_lines(canvas, [line], 40, 60, size=18)

    pdf = write_pdf(tmp_path / "a.pdf", size=(520, 120), draw=draw)
    done = vllm_ocr("convert", pdf, "-o", out, "--model", granite)
    assert done.returncode == 0, done.stderr
    [page] = pages_in(out / "a.pdf")
    assert report_in(out)["tokens_per_step"] is not None  # Drafts are on, however little text.
    assert (page["status"], page["rotation"], page["markdown"].lstrip("# ")) == ("ok", 180, line)
    left, top, right, bottom = page["blocks"][0]["boxes"][0]
    assert left < 300 < right
    assert top < 110 < bottom


def words_in(text):
    return re.findall(r"[a-z]+|\d+", text.lower())


def passages_missing_from(markdown, truth):
    """One at a time, since the model puts one of this page's sections elsewhere."""
    read, passages = " ".join(words_in(markdown)), truth.split("\n\n")
    passages = (" ".join(words) for words in map(words_in, passages) if len(words) > 4)
    return {passage for passage in passages if fuzz.partial_ratio(passage, read) < 90}


@pytest.mark.full
@pytest.mark.timeout(3000)
@pytest.mark.skipif(not shutil.which("tesseract"), reason="no tesseract")
def test_granite_docling_loses_nothing_of_the_public_scans_in_silence(granite, out):
    """A page takes minutes. The model leaves a column out of ccitt.pdf, and a line of skew.pdf."""
    folder, names = real_data("files/public"), ["ccitt.pdf", "skew.pdf", "francais.pdf"]
    done = vllm_ocr("convert", *(folder / name for name in names), "-o", out, "--model", granite)
    assert done.returncode in (0, 1), done.stderr
    truth = folder.joinpath("linn.txt").read_text().partition("EDI]")[0]  # Up to its footer.
    for name in names[:2]:
        [page] = pages_in(out / name)
        reported = [one["reference_text"] for one in page["findings"] if not one["repaired"]]
        assert passages_missing_from(" ".join([page["markdown"], *reported]), truth) == set()
        assert (page["status"] == "partial") == bool(passages_missing_from(page["markdown"], truth))
    assert "vieux whisky" in (out / "francais.pdf/document.md").read_text()
