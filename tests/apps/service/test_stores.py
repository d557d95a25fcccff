"""What --data-dir holds after a crash, a full disk or a long time. No engine is needed."""

import io
import json
import os
import sqlite3
import time
from contextlib import closing

import pytest

from testkit.service import job_line, stored_line
from vllm_deepseek_ocr.apps.server.database import Database
from vllm_deepseek_ocr.apps.server.files.signing import signed_path
from vllm_deepseek_ocr.apps.server.files.store import FileStore
from vllm_deepseek_ocr.apps.server.jobs.lines import JobRequest, list_lines, listed_lines
from vllm_deepseek_ocr.apps.server.jobs.resuming import KeptPages
from vllm_deepseek_ocr.apps.server.jobs.store import JobStore, as_json
from vllm_deepseek_ocr.apps.server.protocol import HttpError
from vllm_deepseek_ocr.apps.server.settings import ServerSettings
from vllm_deepseek_ocr.core.geometry import Box
from vllm_deepseek_ocr.core.schema import Block, PageResult
from vllm_deepseek_ocr.reading.engines.engine import ScoredText
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput


class Breaking(io.BytesIO):
    def read(self, size=-1):
        if part := super().read(size):
            return part
        raise OSError(28, "No space left on device")


@pytest.fixture
def files(tmp_path):
    return FileStore(Database(tmp_path / "data"), ServerSettings(max_storage_gb=100 / 2**30))


@pytest.fixture
def roomy(tmp_path):
    return FileStore(Database(tmp_path / "data"), ServerSettings())


def add(files, content, hours=None):
    return files.add(io.BytesIO(content), "a", "batch", hours).id


def job_of(files, file_id):
    jobs, listing = JobStore(files), files.database.folder.with_name(file_id)
    list_lines(files.path(file_id), 0, listing, files.database.secret())
    return jobs, jobs.create(JobRequest(endpoint="/v1/ocr"), [file_id], listed_lines(listing))


def kept_for(files, *lines, key="key"):
    """Make a job, and give the kept pages of each of its requests."""
    jobs, job = job_of(files, add(files, b"\n".join(lines)))
    return [KeptPages(files, line, key) for line in jobs.next_lines(job["id"], 0)]


def page(number):
    return PageOutput(PageResult(number, 10, 10, "ok", raw="secret words"), is_final=True)


def pages_on_disk(files):
    return sum(b"secret words" in path.read_bytes() for path in files.path("").iterdir())


def pass_hours(monkeypatch, hours):
    later = time.time() + hours * 3600
    monkeypatch.setattr(time, "time", lambda: later)


def test_an_answer_that_was_cut_off_or_repeated_leaves_no_trace(files):
    jobs, job = job_of(files, add(files, b"1\n2\n3"))
    first, second, third = jobs.next_lines(job["id"], 0)
    jobs.answer(first, io.BytesIO(b"one\n"), False)
    jobs.answer(first, io.BytesIO(b"again\n"), False)
    with pytest.raises(HttpError, match="No space left"):
        jobs.answer(second, Breaking(b"tw"), False)
    assert jobs.next_lines(job["id"], 0) == [second, third]
    with files.path(job["output_file"]).open("r+b") as output:
        assert output.read() == b"one\n"
        output.write(b"what a kill left")
    jobs.answer(second, io.BytesIO(b"two\n"), False)
    with pytest.raises(HttpError):
        jobs.answer(third, Breaking(b"thr"), False)
    jobs.finish(job["id"])
    assert files.path(job["output_file"]).read_bytes() == b"one\ntwo\n"


def test_a_job_whose_answers_were_removed_by_hand_fails(files):
    jobs, job = job_of(files, add(files, b"1\n2"))
    first, second = jobs.next_lines(job["id"], 0)
    jobs.answer(first, io.BytesIO(b"one\n"), False)
    files.path(job["output_file"]).unlink()
    jobs.answer(second, io.BytesIO(b"two\n"), False)
    assert jobs.get(job["id"])["deadline"] < time.time()
    jobs.finish(job["id"])
    ended = as_json(jobs.get(job["id"]), None)
    assert (ended["status"], ended["output_file"]) == ("FAILED", None)


def test_space_is_limited_and_deleting_frees_it(files):
    first = add(files, b"x" * 60)
    with pytest.raises(HttpError, match="--max-storage-gb"):
        add(files, b"x" * 41)
    with pytest.raises(HttpError, match="No space left"):
        files.add(Breaking(b"x"), "a", "ocr", None)
    assert list(files.database.folder.glob("files/*")) == [files.path(first)]
    files.delete(first)
    assert files.get(add(files, b"x" * 100)).bytes == 100


def test_only_what_nobody_needs_is_removed(files, monkeypatch):
    kept, _, needed = add(files, b"1"), add(files, b"1", 1), add(files, b"1\n2", 1)
    jobs, job = job_of(files, needed)
    jobs.answer(jobs.next_lines(job["id"], 0)[0], io.BytesIO(b"one\n"), False)
    abandoned = files.path("0" * 8 + "-0000" * 3 + "-" + "0" * 12)
    for path in (abandoned, files.path("notes.txt")):
        path.touch()
    later = time.time() + 7200
    monkeypatch.setattr(time, "time", lambda: later)
    jobs.remove_old(30)
    names = {kept, needed, job["output_file"], "notes.txt"}
    assert set(os.listdir(files.path(""))) == names

    jobs.finish(job["id"])
    later += 31 * 86400
    jobs.remove_old(30)
    assert (os.listdir(files.path("")), jobs.oldest_first()) == (["notes.txt"], [])


@pytest.mark.parametrize("field", ["file_id", "document_url", "image_url"])
def test_a_document_stays_until_the_requests_that_name_it_are_answered(roomy, monkeypatch, field):
    document = add(roomy, b"%PDF", 1)
    url = f"https://ocr.invalid{signed_path(roomy.database.secret(), document, 1)}"
    named = {"file_id": document, "document_url": url, "image_url": {"url": url}}[field]
    line = json.dumps({"body": {"document": {field: named}}}).encode()
    jobs, job = job_of(roomy, add(roomy, b"\n".join([line, line, b"{}"])))
    pass_hours(monkeypatch, 2)
    for waiting in jobs.next_lines(job["id"], 0)[:2]:
        jobs.remove_old(30)
        with pytest.raises(HttpError, match=f"Job {job['id']} still needs this file.*409"):
            roomy.delete(document)
        assert roomy.path(roomy.get(waiting.document).id).read_bytes() == b"%PDF"
        jobs.answer(waiting, io.BytesIO(b"one\n"), False)
    jobs.remove_old(30)
    assert not roomy.path(document).exists()


def test_a_job_holds_no_document_that_its_request_could_not_have(roomy, monkeypatch):
    lasting, expired = add(roomy, b"%PDF"), add(roomy, b"%PDF", 1)
    urls = signed_path(roomy.database.secret(), lasting, 1), signed_path(b"forged", lasting, 24)
    pass_hours(monkeypatch, 2)
    lines = [job_line("", url) for url in urls]
    lines += [stored_line("", name) for name in (expired, "a,b\n", "\ud800")]
    lines += [b"[]", b'{"body": 1}', b'{"body": {}}', b"{"]
    assert [kept.line.document for kept in kept_for(roomy, *lines)] == [None] * 9


def test_a_kept_page_comes_back_as_it_was(roomy):
    block = Block(
        "figure", (Box(1, 2, 3, 4),), "Süß \ud800", "image", images=("a.png",), id="p2-b1"
    )
    scores = ScoredText("Süß", [0, 1], [-0.1 / 3, float("-inf")])
    result = PageResult(2, 10, 20, "recovered", raw="Süß", blocks=(block,), reason="Why.")
    scored = (Block("text", block.boxes, "Süß", id="p2-b2"),)
    output = PageOutput(
        result, {"a.png": b"\0\xff"}, True, 144, scores=scores, scored_blocks=scored
    )
    [kept] = kept_for(roomy, b"1")
    kept.save(output)
    assert repr(kept.load(kept.claim([2])[2])) == repr(output)


def test_pages_pass_to_one_request_with_their_key_once_their_job_has_ended(roomy):
    jobs, [first, twin] = JobStore(roomy), kept_for(roomy, b"1", b"1")
    for number in (1, 2, 3, 4):
        first.save(page(number))
    assert twin.claim([1, 2]) == {}
    twin.save(page(1))
    jobs.answer(twin.line, io.BytesIO(b"one\n"), False)
    ids = first.claim([1, 2, 3, 4])
    assert (pages_on_disk(roomy), len(ids)) == (4, 4)
    roomy.path(ids[2]).unlink()
    jobs.finish(first.line.job)
    first.save(page(5))

    [other], [heir, late] = kept_for(roomy, b"1", key="other"), kept_for(roomy, b"1", b"1")
    assert other.claim([1]) == {}
    assert heir.claim([1, 2, 3, 5]) == {1: ids[1], 3: ids[3]}
    assert late.claim([1, 4]) == {4: ids[4]}
    jobs.delete(first.line.job)
    assert pages_on_disk(roomy) == 3


@pytest.mark.parametrize("end", ["document", "inline", "job", "days"])
def test_kept_pages_take_up_room_until_they_are_deleted(roomy, monkeypatch, end):
    jobs, document = JobStore(roomy), add(roomy, b"%PDF")
    [kept] = kept_for(roomy, b"1" if end == "inline" else stored_line("", document))
    room = 50 * 2**30 - sum(file.bytes for file in roomy.newest_first())
    kept.save(page(1))
    jobs.finish(kept.line.job)
    pass_hours(monkeypatch, 2)
    jobs.remove_old(30)
    assert pages_on_disk(roomy) == 1
    with roomy.database.reading() as db, pytest.raises(HttpError, match="--max-storage-gb"):
        roomy.check_room(db, room)
    {
        "document": lambda: roomy.delete(document),
        "inline": lambda: roomy.delete(kept.line.file),
        "job": lambda: jobs.delete(kept.line.job),
        "days": lambda: jobs.remove_old(1 / 24),
    }[end]()
    assert pages_on_disk(roomy) == 0
    with roomy.database.reading() as db:
        roomy.check_room(db, room)


def test_a_later_format_is_left_alone(files):
    add(files, b"1")
    with closing(sqlite3.connect(files.database.folder / "state.sqlite")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,)
        db.execute("PRAGMA user_version = 3")
    with pytest.raises(HttpError, match="has format 3"):
        files.remove_old()


def test_each_port_has_its_own_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert ServerSettings().data_folder(8001) == tmp_path / "vllm-ocr/port-8001"
