"""Several clients at once, and clients that leave or stall."""

import json

import pytest

from testkit.command import wait_until
from testkit.outputs import block
from testkit.pdfs import page_text, sentences, write_endless_pdf, write_pdf
from testkit.service import begun, body, events


def test_a_huge_body_is_refused_before_it_is_sent(service):
    with begun(service, b"", length=10**10) as client:
        assert client.recv(12) == b"HTTP/1.1 413"


@pytest.mark.full
def test_a_full_server_says_429_until_stalled_uploads_are_dropped(service, pdf):
    form = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n%PDF'
    with (
        begun(service, b"{", 100) as stalled,
        begun(service, b"{", 100),
        begun(service, form, 1000, "multipart/form-data; boundary=b"),
    ):
        wait_until(lambda: service.metric("vllm_ocr_documents_in_flight") == 3)
        answer = service.post(pdf)
        assert (answer.status_code, answer.headers["retry-after"]) == (429, "5")
        assert stalled.recv(12) == b"HTTP/1.1 408"
        assert service.post(pdf, pages=[2]).status_code == 200


@pytest.mark.full
def test_a_small_document_passes_a_large_one(service, pdf, tmp_path):
    def read():
        return service.metric("vllm_ocr_pages_total")

    before = read()
    large = write_pdf(tmp_path / "large.pdf", range(100), lines=2)
    with service.stream(large) as answer:
        pages = events(answer)
        assert next(pages)[1]["index"] == 0
        [page] = service.pages(pdf, pages=[3])
        assert page["markdown"] == "\n".join(sentences(4, 2))
        assert read() - before < 50
        assert [next(pages)[1]["index"] for _ in range(8)] == list(range(1, 9))


@pytest.mark.full
def test_pages_that_never_draw_shut_out_no_other_document(service, pdf, tmp_path):
    write_endless_pdf(endless := tmp_path / "endless.pdf", marks=[None] * 20)
    failed = service.metric("vllm_ocr_pages_total", status="failed")
    with service.stream(endless) as answer:
        lines = answer.iter_lines()
        assert next(lines) == ": reading"
        assert service.pages(pdf, pages=[0])[0]["status"] == "ok"
        assert service.metric("vllm_ocr_pages_total", status="failed") == failed


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_has_its_pages_aborted(service, tmp_path, stream):
    def running():
        return sum(service.metric(f"vllm:num_requests_{state}") for state in ("running", "waiting"))

    service.record(block("text", page_text(0, 90)))
    large = write_pdf(tmp_path / "large.pdf", range(100), lines=2)
    finished = service.metric("vllm:request_success_total", finished_reason="stop")
    tokens = service.metric("vllm:generation_tokens_total")
    with begun(service, json.dumps(body(large, stream=stream)).encode()):
        wait_until(lambda: service.metric("vllm:generation_tokens_total") > tokens + 50)
        assert service.temporary_files()
    wait_until(lambda: not service.temporary_files())
    # The engine reports its queue only when it steps, which this chat makes it do.
    service.server.chat("Hello", model="ocr", max_tokens=4)
    wait_until(lambda: not running())
    assert service.metric("vllm:request_success_total", finished_reason="stop") == finished
