"""`/v1/files`, as Mistral's client and Open WebUI use it."""

import json
import time
from urllib.parse import unquote

import httpx
import pytest
from mistralai.client import errors

from testkit.pdfs import sentences
from testkit.service import KEY, body


def upload(service, content, name="a.pdf", **fields):
    return service.http.post("/v1/files", files={"file": (name, content)}, data=fields)


def signed_url(service, pdf, **query):
    file_id = upload(service, pdf.read_bytes()).json()["id"]
    return service.http.get(f"/v1/files/{file_id}/url", params=query).json()["url"]


def test_a_files_whole_life(service, pdf):
    files, content = service.mistral.files, pdf.read_bytes()
    file = files.upload(file={"file_name": "März.pdf", "content": content}, purpose="ocr")
    assert (file.filename, file.size_bytes, file.purpose) == ("März.pdf", len(content), "ocr")
    assert file.expires_at - file.created_at == 30 * 86400
    assert files.retrieve(file_id=file.id).filename == file.filename
    assert [found.id for found in files.list(search="MÄRZ", purpose="ocr").data] == [file.id]
    assert files.list(search="März", purpose="batch").total == 0
    assert files.download(file_id=file.id).read() == content

    document = {"type": "file", "file_id": file.id}
    answer = service.mistral.ocr.process(model="ocr", document=document, pages=[1])
    assert answer.pages[0].markdown == "\n".join(sentences(2, 2))

    assert files.delete(file_id=file.id).deleted
    assert not (service.folder / "data/files" / file.id).exists()
    for call in (files.retrieve, files.delete, files.download, files.get_signed_url):
        with pytest.raises(errors.SDKError, match="There is no file"):
            call(file_id=file.id)
    with pytest.raises(errors.SDKError, match="There is no file"):
        service.mistral.ocr.process(model="ocr", document=document)


def test_the_requests_that_open_webui_makes(service, pdf):
    form = httpx.Request("POST", "/", files={"file": pdf.read_bytes()}, data={"purpose": "ocr"})
    kind = {"content-type": form.headers["content-type"]}
    file = service.http.post("/v1/files", content=iter([form.read()]), headers=kind).json()
    # By a name that is not among the allowed domains.
    host = {"host": "ocr.internal:8000"}
    url = service.http.get(f"/v1/files/{file['id']}/url?expiry=1", headers=host).json()["url"]
    assert url.startswith("http://ocr.internal:8000/")
    request = body(url, include_image_base64=False)
    request["document"]["type"] = "document_url"
    assert len(service.http.post("/v1/ocr", json=request).json()["pages"]) == 4
    assert service.http.delete(f"/v1/files/{file['id']}").status_code == 200


def test_a_signed_url_needs_no_key_and_cannot_be_altered(service, pdf):
    url, other = signed_url(service, pdf), signed_url(service, pdf)
    assert httpx.get(url).content == pdf.read_bytes()
    start, expiry, signature = url.rsplit(".", 2)
    for forged in (
        f"{start}.{int(expiry) + 1}.{signature}",
        f"{other.rsplit('.', 2)[0]}.{expiry}.{signature}",
        f"{start}.{expiry}.{'0' * 64}",
        start,
    ):
        assert httpx.get(forged).status_code == 401
        elsewhere = forged.replace("127.0.0.1", "ocr.invalid")
        assert "does not fetch from ocr.invalid" in service.post(elsewhere).text
    assert signature not in service.server.log.read_text()


def test_urls_and_files_expire(service, pdf):
    second = 1 / 3600
    url = signed_url(service, pdf, expiry=second)
    file = upload(service, b"%PDF", expiry=second).json()
    time.sleep(1.1)
    for answer in (httpx.get(url), service.post(url)):
        assert (answer.status_code, "has expired" in answer.text) == (403, True)
    assert service.http.get(f"/v1/files/{file['id']}/content").status_code == 404
    assert file["id"] not in service.http.get("/v1/files").text


@pytest.mark.parametrize("name", ["../../ä.pdf", "<script>.html", "a;b=c%0d%0aX: y", "报告 1.pdf"])
def test_a_name_stays_text(service, name):
    file = upload(service, b"<script>alert(1)</script>", name).json()
    assert file["filename"] == name
    headers = service.http.get(f"/v1/files/{file['id']}/content").headers
    kind, _, given = headers["content-disposition"].partition("; filename*=utf-8''")
    assert (kind, unquote(given), ";" in given) == ("attachment", name.replace("/", "_"), False)
    assert headers["content-type"] == "application/octet-stream"


@pytest.mark.parametrize(
    ("size", "fields", "status", "cause"),
    [
        (0, {}, 400, "not empty"),
        (9, {"purpose": "fine-tune"}, 400, "purpose: Use ocr or batch"),
        (9, {"expiry": "nan"}, 400, "expiry"),
        (2 * 2**20 + 1, {}, 413, "--max-document-mb"),
        (4 * 2**20 + 1, {"purpose": "batch"}, 413, "--max-file-mb"),
    ],
)
def test_a_refused_upload_leaves_nothing(service, size, fields, status, cause):
    before = set(service.folder.glob("data/files/*"))
    answer = upload(service, b"x" * size, **fields)
    assert (answer.status_code, cause in answer.text) == (status, True)
    assert set(service.folder.glob("data/files/*")) == before


@pytest.mark.parametrize("file_id", ["../state.sqlite", "\ud800", "a\0"])
def test_an_id_is_no_path(service, file_id):
    content = json.dumps({"document": {"file_id": file_id}})
    assert service.http.post("/v1/ocr", content=content).status_code in (400, 404)


def test_every_route_for_files_and_jobs_needs_the_key(service):
    paths = service.http.get("/openapi.json").json()["paths"]
    ours = [path for path in paths if path.startswith(("/v1/files", "/v1/batch/"))]
    statuses = [
        httpx.request(method, service.server.url + path).status_code
        for path in ours
        for method in paths[path]
    ]
    assert statuses == [401] * 11


def test_both_clients_list_the_model(service):
    [card] = service.mistral.models.list().data
    assert (card.id, card.capabilities.ocr, card.max_context_length) == ("ocr", True, 8192)
    assert [model.id for model in service.server.client.models.list()] == ["ocr"]


def test_each_request_is_logged_with_its_id_and_no_text_or_key(service, pdf):
    answers = [
        service.post(pdf),
        httpx.get(f"{service.server.url}/v1/files"),
        service.http.get("/v1/files", headers={"x-request-id": "mine-1"}),
        service.http.get("/v1/files", headers={"x-request-id": "a b"}),
    ]
    service.http.get("/health")  # By now the last line has been written.
    ids, log = (
        [answer.headers["x-request-id"] for answer in answers],
        service.server.log.read_text(),
    )
    assert (ids[2], len(ids[3])) == ("mine-1", 32)
    for name, answer in zip(ids, answers, strict=True):
        request = answer.request
        assert f"Request {name}: {request.method} {request.url.path}, {answer.status_code}" in log
    assert KEY not in log
    assert sentences(1, 2)[0] not in log


def test_waiting_and_reading_are_timed(service, pdf):
    def counts():
        names = (f"vllm_ocr_page_{name}_seconds_count" for name in ("wait", "read"))
        return [service.metric(name, kind="interactive") for name in names]

    waited, read = counts()
    service.pages(pdf)
    assert counts() == [waited + 4, read + 4]
