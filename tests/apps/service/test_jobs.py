"""`/v1/batch/jobs` through the real engine."""

import json
import os
import signal
from pathlib import Path

import psutil
import pytest
from mistralai.client import errors

from testkit.command import wait_until
from testkit.pdfs import sentences, write_pdf
from testkit.service import body, job_line, ocr_service, stored_line


def text_of(line):
    return [page["markdown"] for page in line["response"]["body"]["pages"]]


def texts(*marks):
    return ["\n".join(sentences(mark, 2)) for mark in marks]


def numbered_lines(folder, count):
    pdfs = (write_pdf(folder / f"{n}.pdf", [n], lines=2) for n in range(1, count + 1))
    return [job_line(str(n), pdf) for n, pdf in enumerate(pdfs, 1)]


def assert_each_is_answered_once(service, job, count):
    assert (job.status, job.succeeded_requests, job.error_file) == ("SUCCESS", count, None)
    lines = service.lines_of(job.output_file)
    found = sorted((int(line["custom_id"]), text_of(line)) for line in lines)
    assert found == [(n, texts(n)) for n in range(1, count + 1)]


def test_a_bad_line_fails_alone(service, pdf):
    stored = service.mistral.files.upload(file={"file_name": "a", "content": pdf.read_bytes()})
    by_id = {"custom_id": 7, "body": {"document": {"file_id": stored.id}, "pages": [3]}}
    lines = [
        b"\xef\xbb\xbf" + job_line("inline", pdf, pages=[0, 1]) + b"\r",
        b"{not JSON",
        b" \r",
        job_line("no PDF", b"text"),
        job_line("field", pdf, colour=1),
        job_line("elsewhere", "http://ocr.invalid/a.pdf"),
        job_line("large", b"x" * (2 * 2**20 + 1)),
        b'["no", "object"]',
        json.dumps(by_id).encode(),
    ]
    job = service.ended(service.start_job(lines))
    assert (job.status, job.total_requests, job.completed_requests) == ("SUCCESS", 8, 8)
    assert [error.count for error in job.errors] == [job.failed_requests] == [6]
    answers = {line["custom_id"]: text_of(line) for line in service.lines_of(job.output_file)}
    assert answers == {"inline": texts(1, 2), 7: texts(4)}
    failures = sorted(service.lines_of(job.error_file), key=lambda line: line["id"])
    assert [(f["id"][-1], f["custom_id"], f["response"]["status_code"]) for f in failures] == [
        ("2", None, 400),
        ("3", "no PDF", 400),
        ("4", "field", 400),
        ("5", "elsewhere", 400),
        ("6", "large", 413),
        ("7", None, 400),
    ]
    assert "colour: This field is not supported" in failures[2]["error"]["message"]


def test_a_file_that_is_gone_fails_its_request_and_stalls_no_job(service):
    file = service.mistral.files.upload(file={"file_name": "a", "content": b"%PDF"})
    (path := service.folder / "data/files" / file.id).unlink()
    path.mkdir()
    line = json.dumps({"body": {"document": {"file_id": file.id}}}).encode()
    job = service.ended(service.start_job([line]), 60)
    path.rmdir()
    assert "Is a directory" in service.lines_of(job.error_file)[0]["error"]["message"]


def test_inline_requests_and_answers_and_the_list(service, pdf):
    jobs, requests = service.mistral.batch.jobs, [{"custom_id": "a", "body": body(pdf, pages=[0])}]
    job = jobs.create(endpoint="/v1/ocr", requests=requests, metadata={"team": "tax"}, model="ocr")
    service.ended(job)
    [line] = jobs.get(job_id=job.id, inline=True).outputs
    assert line["response"]["body"] == service.post(pdf, pages=[0]).json()
    listed = jobs.list(metadata={"team": "tax"}, status=["SUCCESS"], model="ocr")
    assert [found.id for found in listed.data] == [job.id]
    assert jobs.list(metadata={"team": "law"}).total == 0
    assert jobs.cancel(job_id=job.id).status == "SUCCESS"


@pytest.mark.full
def test_a_job_gives_way_and_keeps_its_answers_when_cancelled(service, pdf):
    jobs = service.mistral.batch.jobs
    started = [service.start_job([job_line(str(n), pdf) for n in range(200)]) for _ in range(3)]
    job = started[0]
    wait_until(lambda: jobs.get(job_id=job.id).completed_requests, 120)
    wait_until(lambda: service.metric("vllm_ocr_job_requests_waiting") > 500, 30)
    with pytest.raises(errors.SDKError, match=f"Job {job.id} still needs this file"):
        service.mistral.files.delete(file_id=job.input_files[0])
    assert len(service.pages(pdf)) == 4
    for each in started:
        assert jobs.cancel(job_id=each.id).status == "CANCELLATION_REQUESTED"

    job, *_ = map(service.ended, started)
    assert (job.status, job.errors[0].count) == ("CANCELLED", 200 - job.succeeded_requests)
    assert 0 < len(service.lines_of(job.output_file)) == job.succeeded_requests < 200
    assert service.metric("vllm_ocr_pages_waiting") == 0


def test_a_job_ends_at_its_deadline(service, pdf):
    content = b"\n".join([job_line("a", pdf)] * 200)
    file = service.mistral.files.upload(
        file={"file_name": "a", "content": content}, purpose="batch"
    )
    request = {"endpoint": "/v1/ocr", "input_files": [file.id], "timeout_hours": 1e-4}
    job_id = service.http.post("/v1/batch/jobs", json=request).json()["id"]
    job = service.ended(service.mistral.batch.jobs.get(job_id=job_id))
    assert (job.status, job.errors[0].count) == ("TIMEOUT_EXCEEDED", 200 - job.completed_requests)


@pytest.mark.parametrize(
    ("content", "purpose", "fields", "cause"),
    [
        (b"{}", "batch", {"endpoint": "/v1/embeddings"}, "endpoint: "),
        (b"{}", "batch", {"model": "other"}, "There is no 'other'"),
        (b"{}", "batch", {"input_files": ["gone"]}, "There is no file 'gone'"),
        (b"{}", "batch", {"input_files": []}, "either input_files or requests"),
        (b"{}", "ocr", {}, "not uploaded with purpose batch"),
        (b"\n \n", "batch", {}, "hold no request"),
        ("{}".encode("utf-16"), "batch", {}, "UTF-8"),
    ],
)
def test_a_job_that_cannot_work_is_refused(service, content, purpose, fields, cause):
    client = service.mistral
    file = client.files.upload(file={"file_name": "a", "content": content}, purpose=purpose)
    before = client.batch.jobs.list().total
    with pytest.raises(errors.SDKError, match=cause):
        client.batch.jobs.create(**{"endpoint": "/v1/ocr", "input_files": [file.id]} | fields)
    assert client.batch.jobs.list().total == before


@pytest.mark.full
def test_a_job_of_a_million_lines_holds_its_last_document_in_little_memory(service, pdf):
    def upload(content):
        file = {"file_name": "a", "content": content}
        return service.mistral.files.upload(file=file, purpose="batch").id

    def peak_mb():
        status = Path(f"/proc/{service.server.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    jobs, document = service.mistral.batch.jobs, service.upload(pdf)
    files = [upload(b"{}\n" * 999_999), upload(stored_line("last", document))]
    Path(f"/proc/{service.server.process.pid}/clear_refs").write_text("5")  # Resets the peak.
    before = peak_mb()
    job = jobs.create(endpoint="/v1/ocr", input_files=files)
    assert (job.total_requests, peak_mb() - before < 40) == (1_000_000, True)
    assert service.http.delete(f"/v1/files/{document}").status_code == 409
    jobs.cancel(job_id=job.id)
    service.ended(job)
    assert service.mistral.files.delete(file_id=document).deleted
    with pytest.raises(errors.SDKError, match="at most 1,000,000 requests"):
        jobs.create(endpoint="/v1/ocr", input_files=[*files, upload(b"{}")])


@pytest.mark.full
def test_a_job_outlives_a_full_disk_and_a_kill(checkpoints, tmp_path):
    def done():
        return service.mistral.batch.jobs.get(job_id=job.id).completed_requests

    with ocr_service(checkpoints[1], tmp_path, "--concurrency=2") as service:
        job = service.start_job(numbered_lines(tmp_path, 60))
        url = service.mistral.files.get_signed_url(file_id=job.input_files[0]).url
        wait_until(lambda: done() >= 3, 300)

        server = psutil.Process(service.server.process.pid)
        usual = server.rlimit(psutil.RLIMIT_FSIZE)
        server.rlimit(psutil.RLIMIT_FSIZE, (100, usual[1]))
        wait_until(lambda: service.mistral.batch.jobs.get(job_id=job.id).errors, 120)
        [error] = service.mistral.batch.jobs.get(job_id=job.id).errors
        assert "The server cannot" in error.message
        refused = service.http.post("/v1/files", files={"file": b"x" * 200})
        assert (refused.status_code, "--data-dir" in refused.text) == (507, True)
        stalled = done()
        server.rlimit(psutil.RLIMIT_FSIZE, usual)

        wait_until(lambda: done() >= stalled + 3, 300)
        assert done() < 60
        os.killpg(server.pid, signal.SIGKILL)

    with ocr_service(checkpoints[1], tmp_path, "--api-server-count=2") as service:
        assert_each_is_answered_once(service, service.ended(job), 60)
        assert service.http.get(url[url.index("/signed/") :]).status_code == 200
