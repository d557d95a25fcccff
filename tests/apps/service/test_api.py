"""`/v1/ocr` through the real engine, as Mistral's own client and `curl -F` use it."""

import base64
import io
import math
from statistics import fmean, geometric_mean

import httpx
import pytest
from mistralai.client import Mistral, errors
from PIL import Image

from testkit.data import data_url, saved
from testkit.outputs import REPORT, REPORT_MARKDOWN, block
from testkit.pdfs import scan, sentences, write_pdf, write_report_pdf
from testkit.service import KEY, body, events
from vllm_deepseek_ocr import convert


@pytest.fixture
def mistral(service):
    with Mistral(api_key=KEY, server_url=service.server.url, timeout_ms=600_000) as client:
        yield lambda document, **fields: client.ocr.process(**body(document, **fields))


def text_of(mark):
    return "\n".join(sentences(mark, 2))


def test_a_pdf(mistral, pdf):
    answer = mistral(pdf)
    assert [page.index for page in answer.pages] == [0, 1, 2, 3]
    assert [page.markdown for page in answer.pages] == [text_of(1), text_of(2), "", text_of(4)]
    assert dict(answer.pages[2].dimensions) == {"dpi": 144, "height": 1684, "width": 1191}
    assert dict(answer.usage_info) == {"pages_processed": 4, "doc_size_bytes": pdf.stat().st_size}
    assert (answer.model, answer.pages[0].confidence_scores) == ("ocr", None)


@pytest.mark.parametrize("pages", [[3, 0, 0], "0,3-", "0, 3-9", [0, 3, 50]])
def test_pages_count_from_0(mistral, pdf, pages):
    answer = mistral(pdf, pages=pages)
    assert [(p.index, p.markdown) for p in answer.pages] == [(0, text_of(1)), (3, text_of(4))]


@pytest.mark.parametrize("wrap", [str, lambda url: {"url": url, "detail": "auto"}])
def test_an_image(service, pdf, wrap):
    service.record(block("text", text_of(1), (60, 80, 940, 130)))
    url = data_url(saved(scan(pdf), dpi=(150, 150)))
    with Mistral(api_key=KEY, server_url=service.server.url, timeout_ms=600_000) as client:
        document = {"type": "image_url", "image_url": wrap(url)}
        [page] = client.ocr.process(model=None, document=document).pages
    assert (page.markdown, page.dimensions.dpi) == (text_of(1), 150)


def test_findings_are_repaired_given_and_counted(service, pdf):
    first, second = sentences(1, 2)
    word = max(first.split()[1:5], key=len)
    service.record(block("text", first.replace(f" {word}", f" {word}x"), (60, 80, 940, 100)))
    before = service.metric("vllm_ocr_findings_total", kind="omitted", repaired="true")
    [page] = service.pages(pdf, pages=[0])
    assert (page["status"], page["checked_against"]) == ("recovered", "pdf_text")
    assert (page["markdown"].split(), page["blocks"][0]["id"]) == (text_of(1).split(), "p1-b1")
    found = [(f["kind"], f["reference_text"], f["repaired"]) for f in page["findings"]]
    assert found == [("omitted", second, True), ("misread", word, True)]
    assert service.metric("vllm_ocr_findings_total", kind="omitted", repaired="true") == before + 1


def test_blocks_figures_and_tables_are_those_of_convert(service, mistral, tmp_path):
    service.record(REPORT)
    pdf = write_report_pdf(tmp_path / "a.pdf", pages=2)
    first, second = mistral(pdf, pages=[0, 1], include_image_base64=True).pages
    own = "![](figures/page-1-1.png)"
    assert first.markdown == REPORT_MARKDOWN.replace(own, "![img-0.png](img-0.png)")
    assert [image.id for image in second.images] == ["img-1.png"]
    kinds = ["title", "text", "caption", "table", "image", "caption", "equation"]
    assert [block.type for block in first.blocks] == kinds

    server = {"server": f"{service.server.url}/v1", "api_key": KEY}
    [document] = convert(pdf, tmp_path / "out", pages=1, **server)
    boxes = [(b.top_left_x, b.top_left_y, b.bottom_right_x, b.bottom_right_y) for b in first.blocks]
    assert boxes == [block.boxes[0] for block in document.pages[0].blocks]
    head, content = first.images[0].image_base64.split(",")
    assert head == "data:image/png;base64"
    assert base64.b64decode(content) == (document.folder / "figures/page-1-1.png").read_bytes()
    assert Image.open(io.BytesIO(base64.b64decode(content))).size == (596, 506)

    [page] = mistral(pdf, pages=[0], table_format="html", include_blocks=False).pages
    [table] = page.tables
    assert (table.id, table.format_, page.blocks) == ("tbl-0.html", "html", None)
    assert table.content.startswith("<table><tr><td>Month</td>")
    assert "mm.\n\n[tbl-0.html](tbl-0.html)\n\n" in page.markdown
    assert page.images[0].image_base64 is None


def test_confidence_is_that_of_the_chat_routes_logprobs(service, mistral, pdf):
    service.record(block("title", "Rain") + block("text", "Süß 雨"))
    [page] = mistral(pdf, pages=[0], confidence_scores_granularity="block").pages
    chat = service.server.chat(scan(pdf), model="ocr", logprobs=True, max_tokens=500)
    tokens = chat.choices[0].logprobs.content
    scores = [math.exp(token.logprob) for token in tokens]
    close = {"rel": 0.002, "abs": 0}
    assert page.confidence_scores.average_page_confidence_score == pytest.approx(
        fmean(scores), **close
    )
    assert page.confidence_scores.minimum_page_confidence_score == pytest.approx(
        min(scores), **close
    )
    first = [token.token for token in tokens].index("R")
    title, text = (block.confidence_scores for block in page.blocks)
    assert title.average_content_confidence_score == pytest.approx(
        fmean(scores[first : first + 4]), **close
    )
    assert 0 < text.minimum_content_confidence_score < 1
    assert 0 < text.block_type_confidence_score < 1
    [page] = mistral(pdf, pages=[0], confidence_scores_granularity="word").pages
    words = page.confidence_scores.word_confidence_scores
    assert [word.text for word in words] == ["Rain", "Süß", "雨"]
    assert words[0].start_index == page.markdown.index("Rain")
    assert words[0].confidence == pytest.approx(geometric_mean(scores[first : first + 4]), **close)


def test_mode_and_task_reach_the_engine(service, pdf):
    def prompt_tokens(**fields):
        before = service.metric("vllm:prompt_tokens_total")
        service.pages(pdf, pages=[0], **fields)
        return service.metric("vllm:prompt_tokens_total") - before

    tiny = prompt_tokens()
    assert tiny == service.server.chat(scan(pdf), model="ocr", max_tokens=1).usage.prompt_tokens
    assert prompt_tokens(mode="small") == tiny + 111 - 73
    assert prompt_tokens(task="text") < tiny


def test_statuses_retries_and_loops_are_told_and_counted(service, pdf):
    def counts():
        pages = [service.metric("vllm_ocr_pages_total", status=s) for s in ("recovered", "blank")]
        return [*pages, *(service.metric(f"vllm_ocr_{n}_total") for n in ("retries", "loops"))]

    before = counts()
    service.record(plain=block("text", "Round and round.") * 100)
    recovered, blank = service.pages(pdf, pages=[1, 2], confidence_scores_granularity="page")
    assert (recovered["status"], recovered["markdown"]) == ("recovered", text_of(2))
    assert "repeated itself" in recovered["reason"]
    assert (blank["status"], blank["confidence_scores"]) == ("blank", None)
    assert counts() == [count + 1 for count in before]


def test_a_client_that_drops_the_status_still_sees_a_loss(service, mistral, pdf):
    service.record(plain="", guarded="")
    [page] = mistral(pdf, pages=[0], confidence_scores_granularity="page").pages
    assert page.markdown.startswith("> **Page 1: partial.** The model wrote nothing.")
    assert (page.markdown.endswith(text_of(1)), page.confidence_scores) == (True, None)


def test_an_upload_and_a_stream_give_the_same_pages(service, tmp_path):
    pdf = write_pdf(tmp_path / "a.pdf", [1, None, 3], lines=2, encrypt="pass word")
    fields = {"pages": "1-2", "password": "pass word"}
    whole = service.post(pdf, **fields).json()
    form = fields | {"include_blocks": "true"}
    files = {"file": ("../a b.pdf", pdf.read_bytes())}
    assert service.http.post("/v1/ocr", files=files, data=form).json() == whole
    with service.stream(pdf, **fields) as answer:
        assert answer.headers["content-type"] == "text/event-stream"
        streamed = list(events(answer))
    assert streamed == [*(("page", page) for page in whole.pop("pages")), ("done", whole)]


def test_drafts_are_on(service, pdf):
    before = service.metric("vllm:spec_decode_num_accepted_tokens_total")
    service.pages(pdf, pages=[0])
    assert service.metric("vllm:spec_decode_num_accepted_tokens_total") - before > 50


def test_the_key_covers_it(service, pdf):
    assert httpx.post(f"{service.server.url}/v1/ocr", json=body(pdf)).status_code == 401


def test_mistrals_client_is_told_that_annotations_need_a_language_model(mistral, pdf):
    with pytest.raises(errors.SDKError, match=r"document_annotation_format: .*--extract-server"):
        mistral(pdf, document_annotation_format={"type": "json_object"})


def test_the_route_is_in_the_docs(service):
    route = service.http.get("/openapi.json").json()["paths"]["/v1/ocr"]["post"]
    forms = route["requestBody"]["content"]
    assert {"document", "pages"} <= forms["application/json"]["schema"]["properties"].keys()
    assert {"file", "stream"} <= forms["multipart/form-data"]["schema"]["properties"].keys()
    assert "$defs" not in str(route)
    assert {"200", "413", "429"} <= route["responses"].keys()
