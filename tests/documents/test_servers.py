"""Talking to a server, and to one that misbehaves."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from testkit.command import report_in, wait_until
from testkit.pdfs import page_text, write_pdf
from testkit.stand_in import MODEL, Answer, StandIn, honest
from vllm_deepseek_ocr import EngineError, convert


@pytest.fixture
def pdf(tmp_path):
    return write_pdf(tmp_path / "a.pdf", [1, 2, 3])


def assert_all_read(document, marks=(1, 2, 3)):
    assert [(p.status, p.markdown) for p in document.pages] == [("ok", page_text(m)) for m in marks]


@pytest.mark.parametrize(
    ("settings", "prompt", "extra"),
    [
        ({}, "<|grounding|>Convert the document to markdown.", {}),
        ({"find": "mill"}, "Locate <|ref|>mill<|/ref|> in the image.", {}),
        ({"task": "text", "mode": "base"}, "Free OCR.", {"mm_processor_kwargs": {"mode": "base"}}),
    ],
)
def test_what_is_sent(run, stand_in, pdf, settings, prompt, extra):
    run(pdf, pages="1", drafts=False, **settings)
    [seen] = stand_in.seen
    assert seen.prompt == prompt
    always = {"model": MODEL, "temperature": 0, "skip_special_tokens": False, "stream": True}
    assert {key: value for key, value in seen.body.items() if key != "messages"} == always | extra


@pytest.mark.parametrize(("task", "is_sent"), [("markdown", True), ("describe", False)])
def test_each_page_brings_its_own_text_as_a_draft(run, stand_in, pdf, task, is_sent):
    run(pdf, task=task)
    drafts = [seen.extra_args.get("draft_text", "").split() for seen in stand_in.seen]
    assert drafts == [page_text(seen.mark).split() * is_sent for seen in stand_in.seen]


def test_a_server_that_refuses_drafts_is_sent_no_more(run, stand_in, pdf, out):
    stand_in.answer = lambda seen: Answer("Extra", status=422) if seen.extra_args else honest(seen)
    assert_all_read(run(pdf, concurrency=1)[0])
    assert (stand_in.marks, report_in(out)["tokens_per_step"]) == ([1, 1, 2, 3], None)


def test_the_servers_only_model_is_used_and_its_checkpoint_tells_the_reader(run, stand_in, pdf):
    stand_in.models, stand_in.root = ["ocr"], "ibm-granite/granite-docling-258M"
    assert run(pdf, pages="1")[0].model == "ocr"
    assert stand_in.seen[0].prompt == "Convert this page to docling."


def test_the_key_is_ours_and_never_openais(run, stand_in, pdf, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "private")
    run(pdf, pages="1")
    monkeypatch.setenv("VLLM_API_KEY", "ours\n")
    run(pdf, pages="2")
    assert [seen.headers["Authorization"] for seen in stand_in.seen] == [
        "Bearer none",
        "Bearer ours",
    ]


def test_the_batch_is_filled_across_documents(run, stand_in, tmp_path):
    for mark in range(6):
        write_pdf(tmp_path / f"in/{mark}.pdf", [mark, mark + 10])
    all_in_flight = threading.Barrier(12, timeout=60)
    stand_in.answer = lambda seen: (all_in_flight.wait(), honest(seen))[1]
    for mark, document in enumerate(run(tmp_path / "in")):
        assert_all_read(document, [mark, mark + 10])
    assert len(stand_in.seen) == 12


@pytest.mark.parametrize(
    "fault",
    [
        Answer("Slow down", status=429),
        Answer("Oops", status=500),
        Answer("Half an ans", "drop"),
        Answer("Half an ans", "hang"),
        Answer("Half an ans", "error"),
        Answer("Half an ans", "abort"),
    ],
    ids=lambda fault: f"{fault.status}-{fault.end}",
)
def test_a_passing_fault_loses_nothing_and_is_no_bad_reading(run, stand_in, pdf, out, fault):
    faults = [fault] * 2
    stand_in.answer = lambda seen: faults.pop() if seen.mark == 2 and faults else honest(seen)
    assert_all_read(run(pdf, timeout=2 if fault.end == "hang" else 60)[0])
    assert (report_in(out)["connection_failures"], report_in(out)["retries"]) == (2, 0)


def test_a_page_that_waits_in_the_queue_while_others_are_read_has_not_hung(run, stand_in, tmp_path):
    queue = threading.Lock()

    def answer(seen):
        with queue:
            time.sleep(0.5)
        return honest(seen)

    stand_in.answer = answer
    run(write_pdf(tmp_path / "a.pdf", range(10)), timeout=3)
    assert stand_in.marks == list(range(10))


@pytest.mark.parametrize(("status", "requests"), [(500, 5), (400, 2)])
def test_a_page_that_the_server_cannot_read_is_tried_again_by_the_next_run(
    run, stand_in, pdf, status, requests
):
    stand_in.answer = lambda seen: Answer("No", status=status) if seen.mark == 2 else honest(seen)
    [document] = run(pdf)
    assert [page.status for page in document.pages] == ["ok", "partial", "ok"]
    assert f"{status}, No" in document.pages[1].reason
    assert [seen.mark for seen in stand_in.seen].count(2) == requests
    stand_in.answer, stand_in.seen = honest, []
    assert_all_read(run(pdf)[0])
    assert stand_in.marks == [2]


@pytest.mark.parametrize("status", [400, 401, 500])
def test_a_server_that_reads_nothing_ends_the_run(run, stand_in, pdf, out, status):
    stand_in.answer = lambda seen: Answer("Needs a flag", status=status)
    with pytest.raises(EngineError, match="Needs a flag"):
        run(pdf)
    assert not (out / "a.pdf/document.md").exists()


@pytest.mark.full
@pytest.mark.parametrize("status", [500, 502])
def test_a_long_outage_behind_a_gateway_loses_nothing(run, stand_in, pdf, status):
    errors = [Answer("Bad gateway", status=status)] * {500: 6, 502: 5}[status]
    stand_in.answer = lambda seen: errors.pop() if seen.mark != 1 and errors else honest(seen)
    assert_all_read(run(pdf, concurrency=1)[0])


def test_a_restart_loses_nothing(pdf, out):
    server = StandIn(lambda seen: honest(seen) if seen.mark == 1 else Answer("Half", "hang"))
    with ThreadPoolExecutor() as threads:
        with server:
            result = threads.submit(convert, pdf, out, server=server.url, timeout=60)
            wait_until(lambda: len(server.seen) == 3)
        time.sleep(8)  # Longer than the five tries that a page gets on a server that is up.
        server.answer = honest
        with server:
            assert_all_read(result.result()[0])
    assert report_in(out)["retries"] == 0


def test_a_server_that_stays_away_ends_the_run_with_its_pages_saved(pdf, out):
    server = StandIn(lambda seen: honest(seen) if seen.mark == 1 else Answer("Half", "hang"))
    with ThreadPoolExecutor() as threads:
        with server:
            result = threads.submit(convert, pdf, out, server=server.url, timeout=3)
            wait_until((out / "a.pdf/.pages/1.json").exists)
        with pytest.raises(EngineError, match="No answer from the server in 3 s"):
            result.result()
    with StandIn() as other:
        assert_all_read(convert(pdf, out, server=other.url)[0])
    assert other.marks == [2, 3]
