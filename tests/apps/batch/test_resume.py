"""Long runs: stopping in every way, and carrying on."""

import json
import os
import resource
import signal

import psutil
import pytest

from testkit.command import pages_in, report_in, start, vllm_ocr, wait_until
from testkit.outputs import REPORT, block
from testkit.pdfs import page_text, write_pdf
from testkit.stand_in import Answer, honest
from tests.support.marks import slow
from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.documents.storage.directory import Directory

MARKS = range(1, 7)

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture
def pdf(tmp_path):
    return write_pdf(tmp_path / "a.pdf", MARKS)


@pytest.fixture
def words(stand_in, pdf, out):
    return ["convert", pdf, "-o", out, "--server", stand_in.url]


@pytest.fixture
def half_done(words, stand_in, out):
    """A run that has saved the odd pages and waits for the others."""
    stand_in.answer = lambda seen: honest(seen) if seen.mark % 2 else Answer("Half", "hang")
    with start(*words) as process:
        try:
            saved = [out / f"a.pdf/.pages/{number}.json" for number in (1, 3, 5)]
            wait_until(lambda: len(stand_in.seen) == 6 and all(path.exists() for path in saved))
            stand_in.answer, stand_in.seen = honest, []
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("how", [signal.SIGKILL, *slow(signal.SIGINT, signal.SIGTERM)])
def test_the_same_command_carries_on(half_done, words, stand_in, out, how):
    workers = psutil.Process(half_done.pid).children()
    os.killpg(half_done.pid, how)
    _, errors = half_done.communicate(timeout=60)  # Its workers hold this pipe until they end.
    assert workers
    assert "Traceback" not in errors
    assert how == signal.SIGKILL or (half_done.returncode, "carries on" in errors) == (130, True)
    assert not report_in(out)["finished"]
    assert not (out / "a.pdf/document.md").exists()

    assert vllm_ocr(*words).returncode == 0
    assert stand_in.marks == [2, 4, 6]
    assert [page["markdown"] for page in pages_in(out / "a.pdf")] == list(map(page_text, MARKS))
    assert report_in(out)["resumed"] == 3


@pytest.mark.full
@pytest.mark.usefixtures("half_done")
def test_two_runs_never_write_one_folder(run, pdf):
    assert "Another run" in run(pdf)[0].error


@pytest.mark.full
def test_a_full_disk_spoils_nothing(words, run, stand_in, pdf, out):
    """The limit on a file's size lets pages be saved, but not the whole document."""
    run(pdf, pages="1")
    before = (out / "a.pdf/document.json").read_bytes()
    limit = (8000, 8000)
    full = vllm_ocr(*words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    assert (full.returncode, "File too large" in full.stderr) == (1, True)
    assert "Traceback" not in full.stderr
    assert (out / "a.pdf/document.json").read_bytes() == before
    assert not list(out.rglob("*.tmp"))

    assert len(run(pdf)[0].pages) == 6
    assert stand_in.marks == list(MARKS)


def test_no_space_for_a_page_stops_the_run(run, stand_in, pdf, out):
    (out / "a.pdf/.pages").mkdir(parents=True)
    (out / "a.pdf/.pages/.3.json.tmp").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space left"):
        run(pdf, concurrency=1)
    stand_in.seen = []
    assert len(run(pdf)[0].pages) == 6
    assert stand_in.marks == [3, 4, 5, 6]


def test_a_finished_document_is_left_alone(run, stand_in, pdf, out):
    first = run(pdf)
    (out / "a.pdf/document.md").write_text("Corrected by hand")
    moved = pdf.rename(write_pdf(pdf.parent / "elsewhere/a.pdf"))
    assert run(moved, review=True, concurrency=2) == first
    assert stand_in.marks == list(MARKS)
    assert (out / "a.pdf/document.md").read_text() == "Corrected by hand"
    assert (out / "a.pdf/review.html").exists()


@pytest.mark.parametrize(
    "change",
    [
        {"task": "text"},
        {"mode": "base"},
        {"max_tiles": 9},
        {"model": "tuned-deepseek-ocr"},
        {"keep_orientation": True},
    ],
)
def test_a_changed_setting_is_redone(run, stand_in, pdf, change):
    stand_in.models = [*stand_in.models, "tuned-deepseek-ocr"]
    run(pdf, pages="1")
    run(pdf, pages="1", **change)
    assert stand_in.marks == [1, 1]


def test_another_checkpoint_under_the_same_name_is_redone(run, stand_in, pdf):
    for stand_in.root in ("/a/DeepSeek-OCR", "/b/DeepSeek-OCR", "/b/DeepSeek-OCR-2"):
        run(pdf, pages=1)
    assert stand_in.marks == [1, 1]


def test_only_vllm_flags_that_change_the_text_count_as_settings():
    def key(*flags):
        return Settings().resume_key("model", "", flags)

    assert key() == key("--gpu_memory_utilization", "0.7", "-tp=2", "--enforce-eager")
    assert key() == key("--max-num-scheduled-tokens=640", "--no-enable-prefix-caching", "-ep")
    assert key() == key("--decode-context-parallel-size=2", "--distributed-executor-backend", "mp")
    assert key() == key("--speculative-config.method", "ngram", "--data-parallel-size-local=1")
    assert key("--dtype", "float32") != key("-tp", "2", "--dtype", "bfloat16")
    for flag in ("--max-model-len", "--kv-cache-dtype", "--quantization", "--revision", "--seed"):
        assert key() != key(flag, "-1") != key(flag, "2")


def test_settings_that_are_only_spelled_differently_are_the_same():
    def key(flags, model="checkpoint"):
        return Settings().resume_key(model, "", flags.split())

    same = key("--dtype float32 --max-model-len 4096")
    assert same == key("--max_model_len=4096 --dtype=float32", "./checkpoint/")
    assert key("--seed=1 --seed=2") != key("--seed=2 --seed=1")


def test_a_changed_input_is_redone_and_leaves_nothing_behind(run, stand_in, pdf, out):
    stand_in.answer = lambda seen: REPORT
    run(pdf, review=True)
    stand_in.answer, times = honest, pdf.stat()
    write_pdf(pdf, [8, 9])
    os.utime(pdf, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert run(pdf)[0].markdown == f"{page_text(8)}\n\n{page_text(9)}"
    assert not list((out / "a.pdf/figures").iterdir())
    assert (out / "a.pdf/review.html").read_text().count("<section") == 2


def test_what_is_damaged_or_missing_is_made_again(run, stand_in, pdf, out):
    stand_in.answer = lambda seen: honest(seen) + block("image", box=(0, 500, 500, 999))
    first = run(pdf)
    (out / "a.pdf/.pages/2.json").write_text('{"format_ver')
    (out / "a.pdf/figures/page-4-1.png").unlink()
    (out / "a.pdf/document.md").unlink()
    stand_in.seen = []
    assert run(pdf) == first
    assert stand_in.marks == [2, 4]
    assert page_text(6) in (out / "a.pdf/document.md").read_text()


def test_a_newer_releases_results_are_not_touched(run, pdf, out):
    run(pdf, pages="1")
    note = out / "a.pdf/.pages/source.json"
    note.write_text(json.dumps({"format_version": 2}))
    assert "newer release" in run(pdf)[0].error
    assert len(pages_in(out / "a.pdf")) == 1


def test_runs_that_share_a_folder_may_write_the_report_at_once(run, pdf, out):
    out.mkdir()
    with Directory(out).replacing("report.json", is_shared=True) as other:
        run(pdf, pages=1)
        other.write(b'{"finished": false}')
    assert report_in(out) == {"finished": False}
    assert sorted(path.name for path in out.iterdir()) == ["a.pdf", "report.json"]
