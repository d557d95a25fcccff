"""What a release has stored opens in every later one. These records are never to be regenerated."""

import json
import shutil

import pytest

from testkit.command import pages_in, report_in
from testkit.data import ROOT
from testkit.outputs import REPORT_MARKDOWN, block
from testkit.pdfs import page_text
from vllm_deepseek_ocr.apps.batch.settings import Settings

PICTURE = b"P5 64 64 255\n" + bytes(range(256)) * 16
PAGE = {
    "number": 1,
    "width": 64,
    "height": 64,
    "status": "recovered",
    "reason": "The model wrote nothing. In parts, it read the page.",
    "rotation": 90,
    "markdown": "# Rain",
    "raw": "# Rain",
    "blocks": [
        {"type": "heading", "boxes": [[1, 2, 30, 40]], "text": "Rain", "label": "title", "level": 1}
    ],
    "attempts": [
        {"box": [0, 0, 64, 64], "raw": "", "problem": "wrote nothing", "stronger_guard": False}
    ],
}

pytestmark = pytest.mark.usefixtures("inline_workers")


def with_new_fields(page):
    blocks = [b | {"id": f"p{page['number']}-b{i}"} for i, b in enumerate(page["blocks"], 1)]
    return page | {"blocks": blocks, "checked_against": None, "findings": []}


def test_a_page_of_format_1_is_not_read_again(run, stand_in, tmp_path, out):
    (picture := tmp_path / "a.pgm").write_bytes(PICTURE)
    key = "dd872629b1241d5a5d6e461a2aa5fe215a50d58307cda8995fee746ae29e31cc"
    record = {"format_version": 1, "key": key, "is_final": True, "page": PAGE}
    (state := out / "a.pgm/.pages").mkdir(parents=True)
    (state / "1.json").write_text(json.dumps(record))
    [document] = run(picture)
    assert (document.markdown, stand_in.seen) == ("# Rain", [])
    assert pages_in(out / "a.pgm") == [with_new_fields(PAGE)]


def test_the_settings_of_format_1_keep_their_key():
    flags = ["--max-model-len", "4096", "-tp=2", "--dtype=float32"]
    settings = Settings(task="text", mode="gundam", max_tiles=9, vllm_flags=flags)
    key = "db94ef8bedae1f5b25fba7e2c5458a977aea1aed8c59598ba92c87bc85e07b1c"
    assert settings.resume_key("deepseek-ai/DeepSeek-OCR", "", settings.vllm_flags) == key


RELEASED = ROOT / "tests/fixtures/release-6c07342"
FINISHED_FILES = ("document.md", "figures/page-1-1.png")


@pytest.fixture
def released(tmp_path):
    """The inputs, with the release's results in `out`."""
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    return tmp_path / "in"


def test_a_run_that_the_first_release_left_half_done_is_resumed(run, stand_in, released, out):
    stand_in.answer = lambda seen: block("text", page_text(seen.mark, 3))
    finished, interrupted = run(released)
    assert stand_in.marks == [12, 14]
    assert [page.status for page in finished.pages] == ["ok", "blank", "recovered"]
    assert finished.pages[0].markdown == REPORT_MARKDOWN
    assert [attempt.stronger_guard for attempt in finished.pages[2].attempts] == [False, True]
    texts = [page_text(mark, 3) for mark in (11, 12, 13, 14)]
    assert [page.markdown for page in interrupted.pages] == texts
    assert [page.checked_against for page in interrupted.pages] == [None, "pdf_text"] * 2
    assert (report_in(out)["finished"], report_in(out)["resumed"]) == (True, 5)


def test_the_first_releases_files_are_derived_again_the_same(run, stand_in, released, out):
    (out / "finished.pdf/document.md").unlink()
    (out / "finished.pdf/document.json").unlink()
    run(released / "finished.pdf", review=True)
    assert stand_in.seen == []
    for name in FINISHED_FILES:
        original = RELEASED / "out/finished.pdf" / name
        assert (out / "finished.pdf" / name).read_bytes() == original.read_bytes()
    old, new = (
        json.loads((f / "finished.pdf/document.json").read_text()) for f in (RELEASED / "out", out)
    )
    citation = {"title": "Rainfall in the Upper Valley", "authors": [], "date": None}
    assert new == old | citation | {"pages": list(map(with_new_fields, old["pages"]))}
    assert "Rainfall in the Upper Valley" in (out / "finished.pdf/review.html").read_text()
