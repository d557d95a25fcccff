"""Talking to a server, over a real socket."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from testkit.command import report_in, wait_until
from testkit.data import A4, blotches
from testkit.outputs import block
from testkit.pdfs import page_text, write_pdf
from testkit.stand_in import MODEL, Answer, StandIn, honest
from vllm_deepseek_ocr import convert
from vllm_deepseek_ocr.reading.engines.engine import Request
from vllm_deepseek_ocr.reading.engines.remote import connect

pytestmark = pytest.mark.usefixtures("inline_workers")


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
    assert stand_in.marks == [1, 2, 3]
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


def test_a_real_connection_that_breaks_and_is_refused_loses_nothing(pdf, out, caplog):
    server = StandIn(lambda seen: honest(seen) if seen.mark == 1 else Answer("Half", "hang"))
    with ThreadPoolExecutor() as threads:
        with server:
            result = threads.submit(convert, pdf, out, server=server.url, timeout=60)
            wait_until(lambda: len(server.seen) == 3)
            caplog.set_level(logging.DEBUG, "vllm_deepseek_ocr")
        wait_until(lambda: "still away" in caplog.text)
        server.answer = honest
        with server:
            assert_all_read(result.result()[0])
    assert report_in(out)["retries"] == 0


def test_a_loop_is_aborted_and_a_server_that_refuses_the_guard_gets_the_halves(run, stand_in, pdf):
    def answer(seen):
        if "vllm_xargs" in seen.body:
            return Answer("Unknown field", status=400)
        return Answer(good, "loop", block("text", "Again.")) if seen.picture.size == A4 else good

    good, stand_in.answer = block("text", page_text(5, 8)), answer
    assert run(pdf, pages=1, drafts=False, check=False)[0].pages[0].status == "recovered"
    first, second, *_ = stand_in.seen
    assert second.body == first.body | {"vllm_xargs": {"ngram_size": 20, "window_size": 2048}}
    wait_until(lambda: first.was_aborted)


def test_a_servers_answer_carries_the_logprobs_of_its_tokens(server):
    class Listener:
        def add(self, text):
            heard.append(text)
            return len("".join(heard)) >= 8

        def restart(self):
            pass

    async def read():
        engine = await connect(f"{server.url}/v1", None, None, timeout=600)
        try:
            request = Request(np.asarray(page), "Free OCR.", logprobs=True)
            return await engine.read(request, Listener())
        finally:
            await engine.close()

    page, heard = blotches(300, 200), []
    answer = asyncio.run(read())
    count = len(answer.output.logprobs)
    [expected] = server.chat(page, "Free OCR.", logprobs=True, max_tokens=count).choices
    assert (answer.output.text, answer.is_whole) == ("".join(heard), False)
    logprobs = [token.logprob for token in expected.logprobs.content]
    assert count >= 4
    assert answer.output.logprobs == pytest.approx(logprobs, abs=2e-3)
