"""`convert` from and to a real S3 server."""

import asyncio
import json
import os
import re
import shutil
import signal
import tempfile
import threading
import traceback
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from testkit.buckets import failing_on, seaweed
from testkit.command import start, vllm_ocr
from testkit.data import ROOT, blotches
from testkit.outputs import REPORT, block, table
from testkit.pdfs import write_pdf, write_report_pdf
from testkit.stand_in import Answer, honest
from tests.support.correcting import entry
from vllm_deepseek_ocr import EngineError, convert
from vllm_deepseek_ocr.apps.batch.copies import Copies
from vllm_deepseek_ocr.apps.batch.inputs import objects_below
from vllm_deepseek_ocr.documents.storage.bucket import BucketDirectory, Store
from vllm_deepseek_ocr.documents.storage.directory import Directory

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def running_store(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's weed is not on the PATH")
    with seaweed(tmp_path_factory.mktemp("weed")) as server:
        yield server


@pytest.fixture
def s3(running_store, monkeypatch):
    for name, value in running_store.env.items():
        monkeypatch.setenv(name, value)
    return running_store


@pytest.fixture
def top():
    return f"s3://bucket/{uuid.uuid4().hex}"


@pytest.fixture
def put(s3, top, tmp_path):
    def put(name, marks):
        s3.files.pipe_file(f"{top}/{name}", write_pdf(tmp_path / "one.pdf", marks).read_bytes())

    return put


def json_at(s3, url):
    return json.loads(s3.files.cat_file(url))


def test_no_operation_on_a_bucket_falls_through_to_the_disk():
    assert {name for name in vars(Directory) if name[0] != "_"} <= vars(BucketDirectory).keys()


def test_the_results_are_those_on_a_disk_and_are_not_read_twice(s3, top, stand_in, tmp_path, out):
    stand_in.answer = lambda _: Answer(REPORT)
    name, settings = "deep/März [1]*.pdf", {"server": stand_in.url, "format": "joined,review,pdf"}
    (tmp_path / "in/deep").mkdir(parents=True)
    pdf = write_report_pdf(tmp_path / "in" / name)
    convert(tmp_path / "in", out, **settings)
    for key, content in {name: pdf.read_bytes(), "notes": b"Text", ".a/b.pdf": b""}.items():
        s3.files.pipe_file(f"{top}/{key}", content)

    [document] = convert(f"{top}/", f"{top}/out", **settings)
    assert (document.folder, document.problems) == (f"{top}/out/{name}", ())
    for path in [
        *(out / name).glob("*.md"),
        *(out / name).glob("figures/*"),
        out / name / "document.json",
    ]:
        assert s3.files.cat_file(f"{top}/out/{path.relative_to(out)}") == path.read_bytes()
    assert s3.files.cat_file(f"{document.folder}/searchable.pdf").startswith(b"%PDF")

    asked = len(stand_in.seen)
    assert convert(top, Path(f"{top}/out"), **settings) == [document]
    assert len(stand_in.seen) == asked
    assert json_at(s3, f"{top}/out/report.json")["skipped"] == [f"{top}/notes"]

    convert(top, f"{top}/out", mode="tiny", **settings)
    kept = s3.files.cat_file(f"{document.folder}/earlier/1/document.md")
    assert kept == (out / name / "document.md").read_bytes()


def test_a_released_folder_is_migrated_in_a_bucket(s3, top, memory_engine):
    released = ROOT / "tests/fixtures/release-bb794c8"
    for path in filter(Path.is_file, released.rglob("*")):
        s3.files.pipe_file(f"{top}/{path.relative_to(released)}", path.read_bytes())
    [document] = convert(f"{top}/in", f"{top}/out")
    assert (memory_engine.seen, document.problems) == ([], ())
    assert "Millbrook" in document.pages[0].markdown
    assert json_at(s3, f"{document.folder}/.pages/source.json")["folder_version"] == 2


def test_shards_share_a_bucket_and_a_bad_object_fails_alone(s3, top, put, stand_in):
    for number in range(1, 5):
        put(f"in/{number}" + ".pdf" * (number > 1), [number])
    s3.files.pipe_file(f"{top}/in/bad.pdf", b"Text")
    shards = [
        convert(f"{top}/in", f"{top}/out", server=stand_in.url, shard=s) for s in ("1/2", "2/2")
    ]
    found = sorted((one.source, len(one.pages)) for shard in shards for one in shard)
    assert found == [("1", 1), ("2.pdf", 1), ("3.pdf", 1), ("4.pdf", 1), ("bad.pdf", 0)]
    assert sorted(seen.mark for seen in stand_in.seen) == [1, 2, 3, 4]
    assert json_at(s3, f"{top}/out/report-2-of-2.json")["finished"]


def test_a_folder_as_one_document_and_one_object_into_a_local_folder(top, put, run):
    put("book/page 10.pdf", [2])
    put("book/page 9.pdf", [1])
    [book] = run(f"{top}/book", as_one_document=True)
    assert (book.source, [page.file for page in book.pages]) == (
        "book",
        ["page 9.pdf", "page 10.pdf"],
    )
    assert [one.source for one in run(f"{top}/book/page 9.pdf")] == ["page 9.pdf"]


def test_wrong_places_and_keys_are_named(s3, top, put, stand_in, command, monkeypatch):
    put("a.pdf", [1])

    def refusal(source, output):
        code, errors = command("convert", source, "-o", output, "--server", stand_in.url)
        assert (code, stand_in.seen) == (2, [])
        return errors

    assert f"{top}/b.pdf does not exist" in refusal(f"{top}/b.pdf", f"{top}/out")
    assert "names no bucket" in refusal(top, "s3://")
    assert f"{top}/a.pdf would take that file's own place" in refusal(top, top)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert f"Cannot read {top}" in refusal(top, f"{top}/out")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "missing: AWS_SECRET_ACCESS_KEY" in refusal(top, f"{top}/out")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.env["AWS_ENDPOINT_URL"].removeprefix("http://"))
    assert "starts with https://" in refusal(top, f"{top}/out")


@pytest.mark.parametrize("key", ["a//b.pdf", "../b.pdf", "a/./b.pdf", "/b.pdf"])
def test_a_document_whose_key_is_no_path_is_refused_by_name(key, monkeypatch):
    """AWS keeps such keys, and SeaweedFS does not."""
    monkeypatch.setattr(Store, "objects", lambda self, url: {key: 100})
    with pytest.raises(ValueError, match=re.escape(f"s3://bucket/in/{key} has an empty part")):
        objects_below("s3://bucket/in", Copies(Store(5), 0))


def test_a_long_tiff_is_known_by_its_start_and_a_marker_is_no_document(s3, top, tmp_path):
    blotches(2000, 2000).save(tmp_path / "scan", "TIFF", compression="packbits")
    s3.files.pipe_file(f"{top}/scan.001", (tmp_path / "scan").read_bytes())
    s3.files.pipe_file(f"{top}/_SUCCESS", b"")
    documents, others = objects_below(top, Copies(Store(5), 0))
    assert ([path.name for path in documents], others) == (["scan.001"], [f"{top}/_SUCCESS"])


def test_ctrl_c_does_not_wait_for_an_outage_to_end(s3, top, put, stand_in, tmp_path):
    def answer(seen):
        s3.kill()
        return honest(seen)

    put("in/a.pdf", [1])
    (copies := tmp_path / "copies").mkdir()
    stand_in.answer = answer
    env = os.environ | {"TMPDIR": str(copies)}
    process = start("convert", f"{top}/in", "-o", f"{top}/out", "--server", stand_in.url, env=env)
    try:
        assert any("Waiting for the object store" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.wait(40) == 130  # The wait for the store is 60 s.
        assert not list(copies.glob("vllm-ocr-*"))
    finally:
        process.kill()
        s3.start()


@pytest.mark.parametrize("is_brief", [True, False])
def test_an_outage_in_mid_run_loses_no_page(s3, top, put, stand_in, is_brief):
    def answer(seen):
        if seen.mark == 4 and not outages:
            s3.kill()
            outages.append(threading.Timer(3, s3.start))
            if is_brief:
                outages[0].start()
        return honest(seen)

    put("in/a.pdf", range(1, 7))
    stand_in.answer, outages = answer, []
    places, settings = (f"{top}/in", f"{top}/out"), {"server": stand_in.url, "concurrency": 1}
    if not is_brief:
        with pytest.raises(EngineError, match="object store has been away"):
            convert(*places, timeout=5, **settings)
        s3.start()
    [document] = convert(*places, **settings)
    assert [page.status for page in document.pages] == ["ok"] * 6
    assert [seen.mark for seen in stand_in.seen] == [1, 2, 3, 4, *[4] * (not is_brief), 5, 6]
    if is_brief:
        outages[0].join()


@pytest.mark.parametrize(("status", "code"), [(400, "KMS.DisabledException"), (500, "Odd")])
def test_an_object_that_the_store_fails_on_fails_alone(
    s3, top, put, run, monkeypatch, status, code
):
    for number in (1, 2, 3):
        put(f"in/{number}.pdf", [number])
    with failing_on(s3, "2.pdf", status, code) as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        documents = run(f"{top}/in", timeout=2)
    assert [len(one.pages) for one in documents] == [1, 0, 1]
    assert code in documents[1].error


def test_a_store_that_is_busy_is_an_outage(s3, top, put, run, monkeypatch):
    put("in/1.pdf", [1])
    with failing_on(s3, "1.pdf", 503, "SlowDown") as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        with pytest.raises(EngineError, match="has been away"):
            run(f"{top}/in", timeout=2)


def test_no_call_of_the_store_holds_up_the_event_loop(s3, top, put, stand_in, monkeypatch):
    def do(store, url, work, original=Store.do):
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            blocking.append("".join(traceback.format_stack(limit=6)))
        return original(store, url, work)

    def run(**settings):
        places, formats = (f"{top}/in", f"{top}/out"), "joined,docx,docling,csv,xlsx,pdf,review"
        flags = {"as_one_document": True, "check": False, "format": formats} | settings
        [document] = convert(*places, server=stand_in.url, **flags)
        assert document.problems == ()
        return document

    blocking, stand_in.answer = [], lambda seen: honest(seen) + block("image", "", (9, 9, 99, 99))
    monkeypatch.setattr(Store, "do", do)
    put("in/b.pdf", [1, 2])
    content = json.dumps({"corrections": [entry(1, "Mine.")]}).encode()
    s3.files.pipe_file(f"{run().folder}/corrections.json", content)
    run(redo=2, task="text")
    put("in/a.pdf", [3])
    moved = run().pages[1]
    assert (moved.markdown, stand_in.marks) == ("Mine.\n\n![](figures/page-2-1.png)", [1, 2, 2, 3])
    assert not blocking, blocking[0]


def test_a_table_that_a_correction_removes_leaves_the_bucket(s3, top, put, stand_in):
    def run(**settings):
        [document] = convert(
            f"{top}/in", f"{top}/out", server=stand_in.url, check=False, **settings
        )
        return document.folder

    rows = table([["Month", "Rain"], ["May", 1]])
    stand_in.answer = lambda seen: block("table", rows, (60, 20, 940, 70)) + honest(seen)
    put("in/a.pdf", [1])
    folder = run(format="csv")
    assert b"May,1" in s3.files.cat_file(f"{folder}/tables/table-1.csv")
    content = json.dumps({"corrections": [entry(1, "", was=rows)]}).encode()
    s3.files.pipe_file(f"{folder}/corrections.json", content)
    run()
    with pytest.raises(FileNotFoundError):
        s3.files.cat_file(f"{folder}/tables/table-1.csv")


def test_only_so_many_copies_stay(top, put):
    async def hold_each():
        for path in paths:
            async with copies.held([path]):
                assert path.exists()

    copies = Copies(Store(5), 2 * 2**20)
    paths = [copies.path_of(f"{top}/{number}") for number in range(4)]
    for number in range(4):
        put(number, [number])
    asyncio.run(hold_each())
    assert [path.exists() for path in paths] == [False, False, True, True]


def test_ray_workers_fetch_their_own_copies_and_leave_none(s3, top, put, stand_in):
    put("in/a.pdf", [1, 2, 3])
    flags = ["--server", stand_in.url, "--ray-address=local", "--review"]
    with tempfile.TemporaryDirectory() as copies:  # Ray's sockets need a short path.
        env = os.environ | {"TMPDIR": copies}
        done = vllm_ocr("convert", f"{top}/in", "-o", f"{top}/out", *flags, env=env)
        assert done.returncode == 0, done.stderr
        assert not list(Path(copies).rglob("a.pdf"))
    assert json_at(s3, f"{top}/out/report.json")["pages"]["ok"] == 3


def test_an_earlier_releases_results_are_checked_again(s3, top, stand_in):
    released = ROOT / "tests/fixtures/release-bb794c8"
    for path in filter(Path.is_file, released.rglob("*")):
        s3.files.pipe_file(f"{top}/{path.relative_to(released)}", path.read_bytes())
    [document] = convert(f"{top}/in", f"{top}/out", server=stand_in.url, ray=True)
    assert (json_at(s3, f"{top}/out/report.json")["rechecked"], stand_in.seen) == (4, [])
    assert "Millbrook" in document.markdown
    assert not s3.files.exists(f"{top}/out/ledger.pdf/earlier")


def test_a_renamed_object_is_not_read_again_and_its_old_result_is_named(s3, top, put, stand_in):
    put("in/a.pdf", [1])
    put("other/c.pdf", [2])
    convert([f"{top}/in", f"{top}/other"], f"{top}/out", server=stand_in.url)
    corrections = json.dumps({"corrections": [entry(1, "Corrected.")]}).encode()
    s3.files.pipe_file(f"{top}/out/a.pdf/corrections.json", corrections)
    s3.files.cp_file(f"{top}/in/a.pdf", f"{top}/in/sub/b.pdf")
    s3.files.rm_file(f"{top}/in/a.pdf")
    stand_in.seen.clear()
    [document] = convert(f"{top}/in", f"{top}/out", server=stand_in.url)
    assert (document.markdown, stand_in.seen) == ("Corrected.", [])
    assert json_at(s3, f"{top}/out/report.json")["gone"] == ["a.pdf"]
