"""A job that is cancelled, runs out of time or is killed loses no page that it has read."""

import json
import sqlite3
import time
from contextlib import closing, suppress

import psutil
import pypdf
import pytest

from testkit.command import wait_until
from testkit.outputs import block
from testkit.pdfs import sentences, write_lines, write_pdf
from testkit.service import ECHO, job_line, ocr_service, stored_line

pytestmark = pytest.mark.full
WITH_A_FIGURE = ECHO + block("image", box=(100, 400, 600, 700))


def draw_for_minutes(canvas):
    """Fill the page over and over, which takes time and no memory."""
    canvas.setFillAlpha(0.5)
    for _ in range(50_000):
        canvas.circle(300, 420, 500, stroke=0, fill=1)


def write_stalling_pdf(folder, password=None):
    """Write seven pages with a figure each, but for the one at index 5, which takes minutes."""

    def draw(canvas):
        write_lines(canvas, sentences(canvas.getPageNumber(), 2), 40, 760)
        canvas.circle(200, 380, 50 + 5 * canvas.getPageNumber(), fill=1)

    writer = pypdf.PdfWriter()
    writer.append(write_pdf(folder / "figures.pdf", range(6), draw=draw))
    writer.merge(5, write_pdf(folder / "slow.pdf", draw=draw_for_minutes))
    writer.add_metadata({"/Subject": folder.name})  # No two tests share their pages.
    if password:
        writer.encrypt(password)
    writer.write(path := folder / "stalling.pdf")
    return path


def stalled(service, lines, kept):
    """Start a job, and wait until it has kept these pages, which count from 1."""
    job = service.start_job(lines)
    wait_until(lambda: service.kept_pages(job) == kept, 50)
    return job


def cancel(service, job):
    service.mistral.batch.jobs.cancel(job_id=job.id)
    assert service.ended(job).status == "CANCELLED"


def run(service, *lines):
    """Run a job, and give it with the number of pages that were read for it."""
    before = service.metric("vllm_ocr_pages_total")
    job = service.ended(service.start_job(lines))
    return job, service.metric("vllm_ocr_pages_total") - before


def body_bytes(service, job):
    content = service.mistral.files.download(file_id=job.output_file).read()
    return content.partition(b'"body":')[2].removesuffix(b"}}\n")


def scores_of(page):
    parts = (part["confidence_scores"] for part in (page, *page["blocks"]))
    return [score for scores in parts for score in scores.values() if score is not None]


def test_after_a_cancel_only_missing_pages_are_read_for_the_same_answer(service, tmp_path):
    service.record(WITH_A_FIGURE)
    pdf = write_stalling_pdf(tmp_path)
    fields = {"include_image_base64": True, "image_limit": 4}
    first = stalled(service, [job_line("a", pdf, pages=[0, 2, 3, 5], **fields)], [1, 3, 4])
    cancel(service, first)
    job, read = run(service, stored_line("b", service.upload(pdf), pages="0-4", **fields))
    assert (read, service.kept_pages(first), service.kept_pages(job)) == (2, [], [])
    assert body_bytes(service, job) == service.post(pdf, pages="0-4", **fields).content
    assert b"img-3.png" in body_bytes(service, job)


def test_after_a_timeout_pages_keep_their_scores_and_suit_only_their_settings(service, tmp_path):
    service.record(WITH_A_FIGURE)
    pdf, fields = write_stalling_pdf(tmp_path), {"confidence_scores_granularity": "block"}
    first = stalled(service, [job_line("a", pdf, pages=[1, 5], **fields)], [2])
    with closing(sqlite3.connect(service.folder / "data/state.sqlite", 60)) as db, db:
        db.execute("UPDATE jobs SET deadline = 0 WHERE id = ?", [first.id])
    assert service.ended(first).status == "TIMEOUT_EXCEEDED"

    others = [{"mode": "small"}, {"task": "text"}, {"include_image_base64": True}]
    others.append({"confidence_scores_granularity": None})
    lines = [job_line("b", pdf, pages=[1], **fields | other) for other in others]
    lines.append(job_line("c", pdf.read_bytes() + b"\n", pages=[1], **fields))
    assert (run(service, *lines)[1], service.kept_pages(first)) == (5, [2])

    job, read = run(service, job_line("d", pdf, pages=[1], **fields))
    [kept], [fresh] = (
        json.loads(body_bytes(service, job))["pages"],
        service.pages(pdf, pages=[1], **fields),
    )
    assert read == 0
    assert len(scores_of(kept)) >= 5
    assert scores_of(kept) == pytest.approx(scores_of(fresh), rel=0.002, abs=0)


def test_a_page_that_the_engine_left_unanswered_is_read_again(service, tmp_path):
    service.record(plain="", guarded="")
    pdf, before = write_stalling_pdf(tmp_path), service.metric("vllm_ocr_pages_total")
    first = service.start_job([job_line("a", pdf, pages=[1, 5])])
    wait_until(lambda: service.metric("vllm_ocr_pages_total") > before, 50)
    cancel(service, first)
    service.record(WITH_A_FIGURE)
    job, read = run(service, job_line("b", pdf, pages=[1]))
    assert (read, json.loads(body_bytes(service, job))["pages"][0]["status"]) == (1, "ok")


def test_kept_pages_need_the_password_and_go_with_their_document(service, tmp_path):
    service.record(WITH_A_FIGURE)
    file_id = service.upload(write_stalling_pdf(tmp_path, "s3cret"))
    first = stalled(service, [stored_line("a", file_id, pages="1,2,5", password="s3cret")], [2, 3])
    refused = service.http.delete(f"/v1/files/{file_id}")
    assert (refused.status_code, first.id in refused.text) == (409, True)
    assert service.http.delete(f"/v1/batch/jobs/{first.id}").status_code == 409
    cancel(service, first)
    job, _ = run(service, *(stored_line("b", file_id, pages=[1], password=p) for p in (None, "x")))
    assert (job.failed_requests, service.kept_pages(first)) == (2, [2, 3])
    service.mistral.files.delete(file_id=file_id)
    assert service.kept_pages(first) == []


def test_lines_that_name_one_document_all_get_its_whole_answer(service, tmp_path):
    service.record(WITH_A_FIGURE)
    pdf = write_stalling_pdf(tmp_path)
    cancel(service, stalled(service, [job_line("a", pdf, pages=[2, 5])], [3]))
    job, read = run(service, *[stored_line("b", service.upload(pdf), pages="1-3")] * 3)
    bodies = [line["response"]["body"] for line in service.lines_of(job.output_file)]
    assert (read, service.kept_pages(job)) == (8, [])
    assert bodies == [service.post(pdf, pages="1-3").json()] * 3


def test_a_url_and_its_file_outlast_their_expiry_while_their_request_waits(service, pdf, tmp_path):
    stalling = job_line("a", write_stalling_pdf(tmp_path), pages=[5])
    blocker = service.start_job([stalling] * 4)  # As many documents as jobs may have open.
    wait_until(lambda: len(service.temporary_files()) == 4, 50)
    expiry, expired = {"expiry": 10 / 3600}, time.time() + 12
    file = service.http.post("/v1/files", files={"file": pdf.read_bytes()}, data=expiry).json()
    url = service.http.get(f"/v1/files/{file['id']}/url", params=expiry).json()["url"]
    job = service.start_job(
        [job_line("b", url, pages=[0]), stored_line("c", file["id"], pages=[0])]
    )
    wait_until(lambda: time.time() > expired)
    assert service.post(url).status_code == 403
    assert service.mistral.batch.jobs.get(job_id=job.id).completed_requests == 0
    cancel(service, blocker)
    assert service.ended(job).succeeded_requests == 2
    assert service.http.get(f"/v1/files/{file['id']}").status_code == 404


def test_after_a_kill_only_unread_pages_are_read_unless_the_flags_differ(checkpoints, tmp_path):
    pdf = write_stalling_pdf(tmp_path)
    with ocr_service(checkpoints[1], tmp_path, "--concurrency=4") as service:
        service.record(WITH_A_FIGURE)
        cancel(service, stalled(service, [job_line("a", pdf, pages=[0, 5])], [1]))
        job = stalled(service, [job_line("b", pdf, pages="3-6")], [4, 5, 7])  # One out of turn.
        expected = service.pages(pdf, pages=[3, 4, 6])
        server = psutil.Process(service.server.process.pid)
        for process in (server, *server.children()):  # Its worker would draw on for minutes.
            with suppress(psutil.NoSuchProcess):
                process.kill()

    with ocr_service(checkpoints[1], tmp_path, "--render-timeout=15") as service:
        pages = json.loads(body_bytes(service, service.ended(job)))["pages"]
        assert (pages.pop(2)["status"], pages) == ("failed", expected)
        assert service.metric("vllm_ocr_pages_total") == 1

    with ocr_service(
        checkpoints[1], tmp_path, '--mm-processor-kwargs={"mode": "small"}'
    ) as service:
        assert run(service, job_line("c", pdf, pages=[0]))[1] == 1
