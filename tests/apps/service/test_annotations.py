"""Mistral's annotations, through its client and a real server."""

import json

import pytest
from mistralai.client import errors
from mistralai.extra import response_format_from_pydantic_model
from pydantic import BaseModel

from testkit.language_models import stand_in_model
from testkit.outputs import REPORT
from testkit.pdfs import write_report_pdf
from testkit.service import body, events, job_line, ocr_service

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("annotations")]


class Rain(BaseModel):
    april: int
    river: str


FORMAT = response_format_from_pydantic_model(Rain)
AS_JSON = {"type": "json_schema", "json_schema": {"name": "a", "schema": Rain.model_json_schema()}}


@pytest.fixture(scope="module")
def both(checkpoints, tmp_path_factory):
    folder = tmp_path_factory.mktemp("annotations")
    with (
        stand_in_model() as model,
        ocr_service(
            checkpoints[1], folder, f"--extract-server={model.url}", "--extract-api-key=hush"
        ) as service,
    ):
        service.record(REPORT, REPORT)
        yield service, model
        assert "hush" not in service.server.log.read_text()


@pytest.fixture
def service(both):
    return both[0]


@pytest.fixture
def model(both):
    both[1].answer, both[1].seen = {"april": 112, "river": "Nile"}, []
    return both[1]


@pytest.fixture
def pdf(tmp_path):
    return write_report_pdf(tmp_path / "a.pdf")


def test_mistrals_client_gets_the_document_and_each_figure_annotated(service, model, pdf):
    formats = {"document_annotation_format": FORMAT, "bbox_annotation_format": FORMAT}
    answer = service.mistral.ocr.process(
        **body(pdf), **formats, document_annotation_prompt="In mm."
    )
    [image] = answer.pages[0].images
    assert (
        json.loads(answer.document_annotation) == json.loads(image.image_annotation) == model.answer
    )
    (_, picture), (system, text) = ([m["content"] for m in one["messages"]] for one in model.seen)
    assert picture[0]["image_url"]["url"].startswith("data:image/png")
    assert (system.endswith("In mm."), "| April | 112 |" in text) == (True, True)
    assert (image.image_base64, model.keys) == (None, {"Bearer hush"})


def test_the_evidence_comes_in_every_kind_of_answer(service, model, pdf):
    fields = {"document_annotation_format": AS_JSON}
    with service.stream(pdf, **fields) as stream:
        *_, (_, done) = events(stream)
    form = {"document_annotation_format": json.dumps(AS_JSON)}
    posted = service.http.post("/v1/ocr", data=form, files={"file": pdf.read_bytes()}).json()
    job = service.ended(service.start_job([job_line("a", pdf, **fields)]))
    [line] = service.lines_of(job.output_file)
    for answer in (service.post(pdf, **fields).json(), done, posted, line["response"]["body"]):
        assert answer["document_annotation_evidence"]["/april"]["text"] == "112"
        assert answer["document_annotation_unsupported"] == ["/river"]


def test_a_failure_loses_no_reading_and_nothing_is_sent_unasked(service, model, pdf):
    [page] = service.pages(pdf)
    assert model.seen == []
    model.answer = 400
    formats = {"document_annotation_format": AS_JSON, "bbox_annotation_format": AS_JSON}
    answer = service.post(pdf, **formats).json()
    assert (answer["pages"][0]["markdown"], answer["document_annotation"]) == (
        page["markdown"],
        None,
    )
    assert "It broke" in answer["document_annotation_error"]
    assert "It broke" in answer["pages"][0]["images"][0]["image_annotation_error"]


def test_a_schema_that_needs_another_file_is_refused(service, model, pdf):
    given = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"$ref": "other.json"}}}
    with pytest.raises(errors.SDKError, match="document_annotation_format: The schema refers to"):
        service.mistral.ocr.process(**body(pdf), document_annotation_format=given)
