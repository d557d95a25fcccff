"""Each argument of Mistral's client for files, jobs and OCR works, or is refused by name."""

import inspect
import time
import uuid
from datetime import UTC, datetime
from functools import reduce

import httpx
import pytest
from mistralai.client import Mistral, errors

from testkit.outputs import REPORT
from testkit.pdfs import write_report_pdf
from testkit.service import body, job_line
from vllm_deepseek_ocr.apps.server.page_builder import PageBuilder
from vllm_deepseek_ocr.apps.server.protocol import OcrRequest
from vllm_deepseek_ocr.core.schema import Block, PageResult
from vllm_deepseek_ocr.reading.pipeline.page import PageOutput

NEVER_SENT = {"retries", "server_url", "timeout_ms", "http_headers"}
# These need a language model, and are in test_annotations.py.
ANNOTATIONS = ("bbox_annotation_format", "document_annotation_format", "document_annotation_prompt")
REQUIRED = {
    "files.upload": {"file": {"file_name": "a", "content": b"1"}},
    "batch.jobs.create": {"endpoint": "/v1/ocr", "requests": [{"body": {}}]},
    "ocr.process": body(b"%PDF"),
}
REFUSED = [
    ("files.upload", "visibility", "user"),
    ("batch.jobs.create", "agent_id", "a"),
    ("batch.jobs.list", "agent_id", "a"),
    ("batch.jobs.list", "created_by_me", True),
]


def method_of(client, name):
    return reduce(getattr, name.split("."), client)


def arguments_of(group):
    """Give each argument that the methods of a part of the client send, with its method."""
    part = method_of(Mistral(api_key="none"), group)
    return {
        (f"{group}.{name}", argument)
        for name in vars(type(part))
        if not name.startswith("_") and inspect.ismethod(method := getattr(part, name))
        if not name.endswith("_async")
        for argument in inspect.signature(method).parameters.keys() - NEVER_SENT
    }


class Walk:
    """Calls the methods of a part of the client, and notes each argument that was given."""

    def __init__(self, service, group):
        self._client, self._group, self._given = service.mistral, group, set()

    def __call__(self, method, **arguments):
        name = f"{self._group}.{method}"
        self._given |= {(name, argument) for argument in arguments}
        return method_of(self._client, name)(**arguments)

    def ids(self, **arguments):
        return [found.id for found in self("list", **arguments).data]

    def left_out(self):
        others = {refused[:2] for refused in REFUSED} | {("ocr.process", n) for n in ANNOTATIONS}
        return arguments_of(self._group) - self._given - others


@pytest.mark.parametrize(("method", "argument", "value"), REFUSED)
def test_what_cannot_work_is_refused_by_name(service, method, argument, value):
    with pytest.raises(errors.SDKError, match=f"{argument}: .* not supported") as refusal:
        method_of(service.mistral, method)(**REQUIRED.get(method, {}), **{argument: value})
    assert refusal.value.status_code == 400


def test_every_other_argument_for_files_works(service):
    call, mark = Walk(service, "files"), uuid.uuid4().hex

    def upload(suffix, purpose="ocr", expiry=None, **file):
        file |= {"file_name": mark + suffix, "content": suffix.encode()}
        return call("upload", file=file, purpose=purpose, expiry=expiry)

    files = upload(".pdf", expiry=2), upload(".x", content_type="image/png"), upload(".y", "batch")
    pdf, png, lines = (file.id for file in files)
    assert files[0].expires_at - files[0].created_at == 7200
    assert call.ids(search=mark) == [lines, png, pdf]
    assert call.ids(search=mark, page=1, page_size=2) == [pdf]
    assert call.ids(search=mark, purpose="batch") == [lines]
    assert call.ids(search=mark, sample_type=["batch_request", "batch_error"]) == [lines]
    assert call.ids(search=mark, mimetypes=["image/png", "application/pdf"]) == [png, pdf]
    assert call.ids(search=mark, mimetypes=["application/jsonl"], source=["upload"]) == [lines]
    assert call.ids(search=mark, source=["mistral"]) == []
    totals = [call("list", search=mark, include_total=one).total for one in (True, False)]
    assert totals == [3, None]
    assert call("retrieve", file_id=png).mimetype == "image/png"
    assert call("download", file_id=png).read() == b".x"
    url = call("get_signed_url", file_id=pdf, expiry=3).url
    assert httpx.get(url).content == b".pdf"
    assert int(url.split(".")[-2]) == pytest.approx(time.time() + 3 * 3600, abs=600)
    assert call("delete", file_id=png).deleted
    assert call.ids(search=mark) == [lines, pdf]
    assert call.left_out() == set()


def test_every_other_argument_for_jobs_works(service, pdf):
    call, ours = Walk(service, "batch.jobs"), {"mark": uuid.uuid4().hex}
    content = {"file_name": "a", "content": b"\n".join([job_line("a", pdf)] * 50)}
    file = service.mistral.files.upload(file=content, purpose="batch")
    short = call("create", endpoint="/v1/ocr", requests=[{"body": {}}], metadata=ours, model="ocr")
    long = call("create", endpoint="/v1/ocr", input_files=[file.id], metadata=ours)
    assert (long.total_requests, long.metadata) == (50, ours)
    with pytest.raises(errors.SDKError, match="This job has not ended"):
        call("delete", job_id=long.id)
    call("cancel", job_id=long.id)
    with pytest.raises(errors.SDKError, match="timeout_hours: "):  # test_jobs.py lets one run out.
        call("create", endpoint="/v1/ocr", input_files=[file.id], timeout_hours=0)
    short, long = service.ended(short), service.ended(long)

    assert call.ids(metadata=ours) == [long.id, short.id]
    assert call.ids(metadata=ours, order_by="created") == [short.id, long.id]
    assert call.ids(metadata=ours, page=1, page_size=1) == [short.id]
    assert call.ids(metadata=ours, model="ocr") == [short.id]
    assert call.ids(metadata=ours, status=["CANCELLED", "FAILED"]) == [long.id]
    for seconds, count in ((short.created_at - 1, 2), (long.created_at + 1, 0)):
        after = datetime.fromtimestamp(seconds, UTC)
        assert len(call.ids(metadata=ours, created_after=after)) == count
    assert not call("get", job_id=short.id, inline=False).outputs
    assert len(call("get", job_id=short.id, inline=True).outputs) == 1

    assert call("delete", job_id=short.id).deleted
    assert call.ids(metadata=ours) == [long.id]
    assert len(service.lines_of(short.error_file)) == 1
    for method in ("get", "delete"):
        with pytest.raises(errors.SDKError, match="There is no job"):
            call(method, job_id=short.id)
    assert call.left_out() == set()


@pytest.mark.full
def test_every_other_argument_for_ocr_works(service, tmp_path):
    service.record(REPORT)
    call, request = Walk(service, "ocr"), body(write_report_pdf(tmp_path / "a.pdf", pages=2))

    def page(**arguments):
        [only] = call("process", **request, pages=[1], **arguments).pages
        return only

    usual = page()
    assert (usual.index, len(usual.images), usual.images[0].image_base64) == (1, 1, None)
    assert (usual.tables, usual.confidence_scores) == ([], None)
    assert page(image_limit=0).images == page(image_min_size=1000).images == []
    other = page(
        include_image_base64=True,
        table_format="html",
        include_blocks=False,
        confidence_scores_granularity="page",
        extract_header=True,
        extract_footer=True,
    )
    assert other.images[0].image_base64.startswith("data:image/png")
    assert (other.tables[0].format_, other.blocks, bool(usual.blocks)) == ("html", None, True)
    assert other.confidence_scores.minimum_page_confidence_score > 0
    # This model labels no header or footer. The next test has a page with both.
    assert (other.header, other.footer, "Rainfall" in other.markdown) == (None, None, True)
    with pytest.raises(errors.SDKError, match="There is no 'other'"):
        call("process", **request | {"model": "other"})
    assert call.left_out() == set()


@pytest.mark.parametrize("part", ["header", "footer"])
def test_a_header_or_footer_is_extracted_if_the_model_labels_it(part):
    blocks = tuple(Block(f"page_{name}", text=name) for name in ("header", "footer"))
    builder = PageBuilder(OcrRequest(**{f"extract_{part}": True}))
    page = builder.build(PageOutput(PageResult(1, 9, 9, "ok", blocks=blocks)))
    assert (getattr(page, part), {part, page.markdown}) == (part, {"header", "footer"})


def test_no_route_ignores_a_parameter_or_a_field(service):
    paths = service.http.get("/openapi.json").json()["paths"]
    routes = {
        (method, path)
        for path in paths
        if path.startswith(("/v1/files", "/v1/batch/", "/v1/ocr"))
        for method in paths[path]
    }
    routes.remove(("get", "/v1/batch/jobs"))  # There, any other parameter is a job's metadata.
    answers = [service.http.request(*route, params={"colour": "red"}) for route in routes]
    answers.append(service.http.post("/v1/files", files={"file": b"1"}, data={"colour": "red"}))
    named = [(answer.status_code, answer.json()["error"]["param"]) for answer in answers]
    assert named == [(400, "colour")] * 12
    assert service.http.get("/v1/batch/jobs?colour=red").json()["total"] == 0
    answer = service.http.get("/v1/batch/jobs?status=DONE")
    assert (answer.status_code, "status" in answer.text) == (400, True)
