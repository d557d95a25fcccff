"""Files in the chat and Responses routes, through OpenAI's and Mistral's clients."""

import base64
import json
import subprocess
import sys
import time
from contextlib import ExitStack
from unittest.mock import Mock

import openai
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from openai.types.chat import ChatCompletion
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from testkit.command import wait_until
from testkit.data import ROOT, data_url
from testkit.outputs import block
from testkit.pdfs import page_text, scan, write_pdf
from testkit.servers import user
from testkit.service import KEY, begun
from vllm_deepseek_ocr.apps.server.admission import Admission
from vllm_deepseek_ocr.apps.server.launch import vllm_arguments
from vllm_deepseek_ocr.apps.server.protocol import HttpError
from vllm_deepseek_ocr.apps.server.routes import Routes
from vllm_deepseek_ocr.apps.server.service import Service
from vllm_deepseek_ocr.apps.server.settings import ServerSettings

full = pytest.mark.full
CHAT = "/v1/chat/completions"
UNUSED = "x-ocr-unused"


@pytest.fixture
def client(service):
    return service.server.client


@pytest.fixture
def short(tmp_path):
    return write_pdf(tmp_path / "short.pdf", [1], lines=1)


def inline(path, **fields):
    return {"file_data": data_url(path.read_bytes(), "application/pdf"), **fields}


def file_part(path, **fields):
    return {"type": "file", "file": inline(path, **fields)}


def chat(client, *parts, before=(), after=(), model="ocr", **fields):
    messages = [*before, user(*parts), *after]
    return client.chat.completions.create(model=model, messages=messages, **fields)


def text_of(answer):
    return answer.choices[0].message.content


def as_input(**file):
    return {"model": "ocr", "input": [user({"type": "input_file", **file})]}


def markdown_of(service, path):
    return [page["markdown"] for page in service.pages(path) if page["markdown"]]


def counts(service):
    names = ("vllm:prompt_tokens_total", "vllm:generation_tokens_total", "vllm_ocr_pages_total")
    return [*map(service.metric, names), service.metric("http_requests_total", handler=CHAT)]


def test_a_chat_gives_a_files_markdown(client, short):
    answer = chat(client, file_part(short))
    ChatCompletion.model_validate(answer.to_dict())
    assert (text_of(answer), answer.choices[0].finish_reason) == (page_text(1, 1), "stop")


@full
def test_the_responses_stream_helper_gives_the_same_for_a_stored_file(client, short):
    answer = chat(client, file_part(short))
    file = client.files.create(file=short, purpose="user_data")
    with client.responses.stream(**as_input(file_id=file.id)) as stream:
        response = stream.get_final_response()
    client.files.delete(file.id)
    assert response.output_text == text_of(answer)
    assert response.usage.total_tokens == answer.usage.total_tokens > 0


@full
def test_a_chat_streams_the_pages_of_v1_ocr_and_counts_what_the_engine_did(service, client, pdf):
    first, *others = markdown_of(service, pdf)
    before = counts(service)
    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = chat(client, file_part(pdf), **options)
    deltas = [chunk.choices[0].delta.content for chunk in chunks]
    assert deltas == ["", first, *(f"\n\n{page}" for page in others), None]
    assert (chunks[-1].choices[0].finish_reason, last.choices) == ("stop", [])
    added = [last.usage.prompt_tokens, last.usage.completion_tokens, 4, 1]
    wait_until(lambda: counts(service) == [*map(sum, zip(before, added, strict=True))], 10)
    with client.chat.completions.stream(model="ocr", messages=[user(file_part(pdf))]) as stream:
        assert text_of(stream.get_final_completion()) == "".join(filter(None, deltas))


@full
def test_the_responses_events_are_those_of_openais_schema(service, client, pdf):
    events = list(client.responses.create(**as_input(**inline(pdf)), stream=True))
    for event in events:
        TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
    assert [event.sequence_number for event in events] == list(range(11))
    text = "".join(event.delta for event in events if event.type.endswith(".delta"))
    whole = client.responses.create(**as_input(**inline(pdf)))
    assert text == events[-1].response.output_text == whole.output_text
    assert (text, whole.status) == ("\n\n".join(markdown_of(service, pdf)), "completed")


@full
def test_every_way_to_name_a_file(service, client, short):
    file = client.files.create(file=short, purpose="user_data")
    assert client.files.wait_for_processing(file.id).status == "processed"
    assert file.id in [one.id for one in client.files.list(purpose="user_data")]
    assert file.id in [one.id for one in service.mistral.files.list().data]
    signed = service.mistral.files.get_signed_url(file_id=file.id).url
    local = write_pdf(service.folder / "allowed/chat.pdf", [1], lines=1)
    bare, expected = base64.b64encode(short.read_bytes()).decode(), page_text(1, 1)
    for fields in ({"file_data": bare}, {"file_id": file.id}):
        assert text_of(chat(client, {"type": "file", "file": fields})) == expected
    for fields in ({"file_data": bare}, {"file_url": signed}, {"file_url": local.as_uri()}):
        assert client.responses.create(**as_input(**fields)).output_text == expected
    ask = {"model": "mistral-ocr-latest", "messages": [user({"type": "file", "file_id": file.id})]}
    assert text_of(service.mistral.chat.complete(**ask)) == expected
    ask["messages"] = [user({"type": "document_url", "document_url": signed})]
    deltas = (event.data.choices[0].delta.content for event in service.mistral.chat.stream(**ask))
    assert "".join(filter(None, deltas)) == expected
    client.files.delete(file.id)


@full
def test_several_files_are_headed_by_their_names_as_text(client, short, tmp_path):
    other = write_pdf(tmp_path / "b.pdf", [2], lines=1)
    answer = chat(client, file_part(short, filename="<img src=x>\n# `**a**<br>"), file_part(other))
    assert text_of(answer).split("\n\n") == [
        "> **File 1 of 2.** `<img src=x> # '**a**<br>`",
        page_text(1, 1),
        "> **File 2 of 2.**",
        page_text(2, 1),
    ]


@full
def test_an_image_beside_a_file_is_read_too(service, client, short):
    service.record(block("text", page_text(1, 1)))
    assert text_of(chat(client, scan(short), file_part(short))).count(page_text(1, 1)) == 2


@full
def test_what_was_not_used_is_named_beside_the_documents_text(client, short, pdf):
    def unused(*parts, **fields):
        raw = chat(client.with_raw_response, *parts, **fields)
        answer = raw.parse()
        assert text_of(answer) == page_text(1, 1)
        assert raw.headers.get(UNUSED) == (", ".join(answer.unused) or None)
        return answer.unused

    file = file_part(short)
    usual = {"temperature": 0, "n": 1, "stop": None, "user": "me", "max_tokens": 4096}
    assert unused("convert the document to Markdown", file, **usual) == []
    assert unused(file, "Extract the text", temperature=0.7) == ["text", "temperature"]
    reply, system = {"role": "assistant", "content": "Done."}, {"role": "system", "content": "Hi."}
    before = [system, user(file_part(pdf)), reply]
    assert unused(file, before=before) == ["system messages", "other turns"]
    assert unused(file, after=[reply, user("Shorter, please.")]) == ["text", "other turns"]
    ask = as_input(**inline(short)) | {"instructions": "Be brief.", "store": True, "stream": True}
    stream = client.responses.create(**ask)
    *_, last = stream
    assert stream.response.headers[UNUSED] == "instructions, store"
    assert last.response.unused == ["instructions", "store"]
    assert last.response.output_text == page_text(1, 1)


@full
@pytest.mark.parametrize(
    ("fields", "in_part", "unused"),
    [
        ({"max_tokens": 1, "max_completion_tokens": 4096}, {}, []),
        ({"logit_bias": {}, "top_logprobs": 0, "modalities": ["text"], "functions": []}, {}, []),
        ({"stream_options": {"include_usage": None}}, {}, []),
        ({}, {"cache_control": {"type": "ephemeral"}}, []),
        ({"prompt_cache_options": {}}, {"prompt_cache_breakpoint": {"mode": "explicit"}}, []),
        ({"reasoning_effort": "low", "top_k": 40}, {}, ["reasoning_effort", "top_k"]),
    ],
)
def test_the_usual_settings_of_frameworks_are_accepted(client, pdf, fields, in_part, unused):
    answer = chat(client, file_part(pdf) | in_part, extra_body=fields | {"pages": [0, 1]})
    assert (answer.choices[0].finish_reason, answer.unused) == ("stop", unused)


@full
@pytest.mark.parametrize(
    ("file", "origin", "status"),
    [
        ({"file_id": "a"}, "http://localhost:9000", 403),
        ({"file_id": "a"}, "http://localhost:8000", 418),
        ({"file_data": "AAAA"}, "http://localhost:9000", 418),
    ],
)
def test_without_a_key_a_stored_file_is_not_for_another_site(file, origin, status):
    """The app is called in this process, with a service that goes no further than parsing."""

    async def run(function, *arguments):
        return function(*arguments)

    app, settings = FastAPI(), ServerSettings(reader="deepseek-ocr")
    service = Mock(Service, settings=settings, admission=Admission(settings), workers=Mock(run=run))
    service.pipeline_config.side_effect = HttpError("It got as far as the service.", 418)
    app.state.args, app.state.ocr = vllm_arguments([], settings), service
    Routes().attach_router(app)
    http = TestClient(app, "http://localhost:8000", client=("127.0.0.1", 1))
    body = {"messages": [user({"type": "file", "file": file})]}
    assert http.post(CHAT, json=body, headers={"origin": origin}).status_code == status


@full
def test_a_tasks_prompt_chooses_that_task(service, client, short):
    usual = chat(client, file_part(short))
    service.record("{draft}")
    plain = chat(client, file_part(short), "Free OCR.")
    assert text_of(plain) == page_text(1, 1)
    assert plain.usage.prompt_tokens < usual.usage.prompt_tokens


@full
def test_a_limit_on_tokens_ends_the_answer_after_a_page_and_says_so(service, client, pdf, short):
    note = "> **Note.** The request's limit on tokens left out the other pages."
    answer = chat(client, file_part(pdf), max_completion_tokens=5)
    assert text_of(answer) == f"{markdown_of(service, pdf)[0]}\n\n{note}"
    assert answer.choices[0].finish_reason == "length"
    *_, last = client.responses.create(**as_input(**inline(pdf)), max_output_tokens=5, stream=True)
    assert (last.type, last.response.output_text) == ("response.incomplete", text_of(answer))
    assert chat(client, file_part(short), max_tokens=5).choices[0].finish_reason == "stop"


@full
def test_a_page_that_was_not_read_whole_has_its_note(service, client, short, tmp_path):
    service.record(plain="", guarded="")
    assert text_of(chat(client, file_part(short))).startswith("> **Page 1: partial.** The model")
    scan(short).save(picture := tmp_path / "a.png")
    [failed] = service.pages(picture)
    assert failed["status"] == "failed"
    text = client.responses.create(**as_input(**inline(picture))).output_text
    assert text.startswith("> **Page 1: failed.**")


@full
def test_an_encrypted_file_needs_its_password(client, tmp_path):
    locked = file_part(write_pdf(tmp_path / "a.pdf", [1, 2], lines=1, encrypt="sesame"))
    with pytest.raises(openai.BadRequestError, match="password"):
        chat(client, locked, stream=True)
    answer = chat(client, locked, extra_body={"password": "sesame", "pages": [1]})
    assert text_of(answer) == page_text(2, 1)


@full
@pytest.mark.parametrize(
    ("file", "status", "message"),
    [
        ({"file_id": "file-abc"}, 404, "no file 'file-abc'"),
        ({"file_data": "bm90IGEgUERG", "filename": "bad.pdf"}, 400, "bad.pdf: "),
        ({"file_data": "%PDF-1.7 !"}, 400, "not valid base64"),
        ({"file_data": "A" * 2_900_000}, 413, "--max-document-mb"),
        ({"file_url": "http://localhost/a.pdf"}, 400, "--allowed-media-domains"),
        ({"file_url": (ROOT / "examples/sample.pdf").as_uri()}, 400, "allowed-local-media-path"),
        ({"file_id": "a", "file_data": "AAAA"}, 400, "exactly one of"),
        ({}, 400, "exactly one of"),
        ({"file_id": 7}, 400, "file_id: "),
        ({"file_id": "a", "detail": "high"}, 400, "detail: "),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_before_any_is_read(service, client, short, file, status, message):
    before = service.metric("vllm_ocr_pages_total")
    for ask in (
        lambda: chat(client, file_part(short), {"type": "file", "file": file}, stream=True),
        lambda: client.responses.create(**as_input(**file)),
    ):
        with pytest.raises(openai.APIStatusError, match=message) as refusal:
            ask()
        assert refusal.value.status_code == status
    assert service.metric("vllm_ocr_pages_total") == before


@full
def test_what_cannot_be_done_is_refused(client, short, tmp_path):
    file = file_part(short)
    unsupported = {"n": 2, "stop": ["."], "logprobs": True, "previous_response_id": "resp_1"}
    for name, value in (unsupported | {"response_format": {"type": "json_object"}}).items():
        with pytest.raises(openai.BadRequestError, match=f"{name}: This field is not supported"):
            chat(client, file, extra_body={name: value})
    with pytest.raises(openai.BadRequestError, match="'input_audio' cannot be read"):
        chat(client, file, {"type": "input_audio"})
    with pytest.raises(openai.BadRequestError, match="in a user message"):
        chat(client, "Read it.", before=[user(file) | {"role": "system"}])
    with pytest.raises(openai.NotFoundError, match="no 'gpt'"):
        chat(client, file, model="gpt")
    with pytest.raises(openai.AuthenticationError):
        chat(client.with_options(api_key="wrong"), file)
    long = file_part(write_pdf(tmp_path / "long.pdf", range(60), lines=1))
    with pytest.raises(openai.BadRequestError, match="120 pages"):
        chat(client, long, long)
    (heavy := tmp_path / "heavy.pdf").write_bytes(short.read_bytes() + b"\n" * 1_200_000)
    stored = client.files.create(file=heavy, purpose="user_data")
    with pytest.raises(openai.APIStatusError, match="--max-document-mb"):
        chat(client, *[{"type": "file", "file": {"file_id": stored.id}}] * 2)
    client.files.delete(stored.id)


@full
def test_a_file_is_admitted_before_it_has_arrived_and_other_chats_need_no_place(
    service, client, short
):
    start = b'{"messages": [{"role": "user", "content": [{"file": {"file_data": "AAAA'
    with ExitStack() as uploads:
        for _ in range(3):
            upload = uploads.enter_context(begun(service, start[:-12], 10**6, path=CHAT))
            time.sleep(0.1)  # The sign of a file is split between two chunks.
            upload.sendall(start[-12:] + b"A" * 500_000)
        wait_until(lambda: service.metric("vllm_ocr_documents_in_flight") == 3, 10)
        with pytest.raises(openai.RateLimitError):
            chat(client, file_part(short))
        assert chat(client, scan(short), 'Is "type": "file" here?', max_tokens=2).usage
    with begun(service, start, 10**9, path=CHAT) as upload:
        assert upload.recv(100).startswith(b"HTTP/1.1 413")


@full
def test_a_request_without_a_file_is_vllms_whatever_it_looks_like(service, client, short):
    def ask(**fields):
        return service.server.chat(scan(short), model="ocr", **fields).choices[0].token_ids

    assert ask(metadata={"file_id": "a"}) == ask() != []
    assert client.responses.create(model="ocr", input="Hi", max_output_tokens=2).usage.output_tokens


@full
@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_stops_the_reading(service, tmp_path, stream):
    file = file_part(write_pdf(tmp_path / "long.pdf", range(100), lines=2))
    before = service.metric("vllm_ocr_pages_total")
    with begun(
        service, json.dumps({"messages": [user(file)], "stream": stream}).encode(), path=CHAT
    ):
        wait_until(lambda: service.metric("vllm_ocr_pages_total") > before)
        assert service.http.get("/load").json() == {"server_load": 1}
    wait_until(lambda: not service.metric("vllm_ocr_documents_in_flight"), 30)
    wait_until(lambda: not service.metric("vllm:num_requests_running"), 30)
    assert service.metric("vllm_ocr_pages_total") < before + 20


@full
def test_the_example_prints_a_document(service, pdf):
    options = [f"--url={service.server.url}/v1", f"--api-key={KEY}"]
    command = [sys.executable, ROOT / "examples/openai_pdf.py", pdf, *options]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert printed == "\n\n".join(markdown_of(service, pdf)) + "\n"
