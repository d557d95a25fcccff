"""What --data-dir holds after a crash, a full disk or a long time. No engine is needed."""

import io
import os
import sqlite3
import time
from contextlib import closing

import pytest

from vllm_deepseek_ocr.server.database import Database
from vllm_deepseek_ocr.server.errors import HttpError
from vllm_deepseek_ocr.server.files.store import FileStore
from vllm_deepseek_ocr.server.jobs.request import JobRequest
from vllm_deepseek_ocr.server.jobs.store import JobStore, as_json
from vllm_deepseek_ocr.server.settings import ServerSettings


class Breaking(io.BytesIO):
    def read(self, size=-1):
        if part := super().read(size):
            return part
        raise OSError(28, "No space left on device")


@pytest.fixture
def files(tmp_path):
    return FileStore(Database(tmp_path / "data"), ServerSettings(max_storage_gb=100 / 2**30))


def add(files, content, hours=None):
    return files.add(io.BytesIO(content), "a", "batch", hours).id


def job_of(files, file_id):
    jobs = JobStore(files)
    return jobs, jobs.create(JobRequest(endpoint="/v1/ocr"), [file_id])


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


def test_a_later_format_is_left_alone(files):
    add(files, b"1")
    with closing(sqlite3.connect(files.database.folder / "state.sqlite")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(HttpError, match="has format 2"):
        files.remove_old()


def test_each_port_has_its_own_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert ServerSettings().data_folder(8001) == tmp_path / "vllm-ocr/port-8001"
