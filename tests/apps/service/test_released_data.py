"""A --data-dir that release bb794c8 wrote opens with all that it held."""

import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from testkit.pdfs import sentences
from testkit.service import events, ocr_service
from vllm_deepseek_ocr.apps.server.database import Database
from vllm_deepseek_ocr.apps.server.files.store import FileStore
from vllm_deepseek_ocr.apps.server.jobs.store import JobStore
from vllm_deepseek_ocr.apps.server.protocol import HttpError
from vllm_deepseek_ocr.apps.server.settings import ServerSettings

RELEASED = Path(__file__).parents[2] / "fixtures/release-bb794c8-data"
REPORT = [3, 4, 5, 6, 7, 8]
UNFINISHED = {"note": [11], "brief": [9], "signed": [10]}
UNFINISHED |= dict.fromkeys(("report", "report again", "report once more"), REPORT)


@pytest.fixture
def data(tmp_path):
    """Give a copy whose unfinished job has time left, however old the original is."""
    folder = shutil.copytree(RELEASED, tmp_path / "data")
    with closing(sqlite3.connect(folder / "state.sqlite")) as db, db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
        db.execute("UPDATE jobs SET deadline = ?", [time.time() + 86400])
    return folder


def texts(marks):
    return ["\n".join(sentences(mark, 2)) for mark in marks]


def answers(lines):
    return [
        (line["custom_id"], [page["markdown"] for page in line["response"]["body"]["pages"]])
        for line in lines
    ]


def test_its_unfinished_job_holds_the_documents_that_it_has_yet_to_read(data, monkeypatch):
    files = FileStore(Database(data), ServerSettings())
    monkeypatch.setattr(time, "time", lambda: 10**10)  # When all its files have expired.
    (jobs := JobStore(files)).remove_old(30)
    [job] = jobs.oldest_first()
    named = [files.get(line.document).filename for line in jobs.next_lines(job["id"], 0)]
    assert named == [*["report.pdf"] * 3, "brief.pdf", "signed.pdf"]
    left = files.newest_first()
    assert {file.filename for file in left} == {*named, "unfinished.jsonl"}
    for file in left:
        with pytest.raises(HttpError, match=job["id"]):
            files.delete(file.id)


@pytest.mark.full
def test_its_files_answers_and_correction_are_whole_and_its_job_finishes(checkpoints, data):
    flags = "--served-model-name=ocr", "--keep-days=36500"
    with ocr_service(checkpoints[1], data.parent, *flags) as service:
        client = service.mistral
        ended, unfinished = client.batch.jobs.list(order_by="created").data
        files = {file.filename: file for file in client.files.list().data}
        for name in ("letter.pdf", "report.pdf", "note.pdf", "ended.jsonl"):
            content = (RELEASED / "files" / files[name].id).read_bytes()
            assert client.files.download(file_id=files[name].id).read() == content
        assert files["letter.pdf"].mimetype == "application/pdf"

        assert (ended.status, ended.metadata) == ("SUCCESS", {"name": "ended"})
        assert answers(service.lines_of(ended.output_file)) == [("letter", texts([1, 2]))]
        assert [line["custom_id"] for line in service.lines_of(ended.error_file)] == ["gone"]

        job = service.ended(unfinished)
        assert (job.status, job.error_file) == ("SUCCESS", None)
        expected = sorted((name, texts(marks)) for name, marks in UNFINISHED.items())
        assert sorted(answers(service.lines_of(job.output_file))) == expected

        read, base = service.metric("vllm_ocr_pages_total"), f"/ocr/{files['letter.pdf'].id}"
        with service.http.stream("POST", f"{base}/pages") as answer:
            assert [name for name, _ in events(answer)][-1] == "done"
        markdown = service.http.get(f"{base}/markdown").text
        assert "A person corrected this." in markdown
        assert (texts([1])[0] in markdown, texts([2])[0] in markdown) == (False, True)
        assert service.metric("vllm_ocr_pages_total") == read
