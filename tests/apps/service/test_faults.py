"""An engine that aborts a page or dies, and a client that stops reading."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from PIL import Image
from reportlab.lib.utils import ImageReader

from testkit.command import engines_of, wait_until
from testkit.data import data_url
from testkit.outputs import block
from testkit.pdfs import page_text, write_pdf
from testkit.servers import user
from testkit.service import begun, body, events, ocr_service

pytestmark = pytest.mark.full


def test_a_page_that_the_engine_aborts_is_read_once_more(checkpoints, tmp_path, pdf, monkeypatch):
    monkeypatch.setenv("VLLM_SERVER_DEV_MODE", "1")  # For /abort_requests.

    def read_despite(aborts):
        answer = background.submit(service.pages, pdf, pages=[0])
        for _ in range(aborts):
            abort_after(service.metric("vllm:generation_tokens_total") + 20)
        return answer.result()[0]

    def abort_after(tokens):
        wait_until(lambda: service.metric("vllm:generation_tokens_total") > tokens)
        service.http.post("/abort_requests", json={}).raise_for_status()

    with (
        ThreadPoolExecutor() as background,
        ocr_service(checkpoints[1], tmp_path, "--no-check") as service,
    ):
        service.record(block("text", text := page_text(0, 12)))
        page = read_despite(aborts=1)
        assert (page["status"], page["markdown"]) == ("ok", text)
        page = read_despite(aborts=2)
        assert (page["status"], "ended with 'abort'" in page["reason"]) == ("partial", True)


def test_clients_are_told_when_the_engine_dies(checkpoints, tmp_path):
    pdf = write_pdf(tmp_path / "a.pdf", range(100), lines=2)
    with ThreadPoolExecutor() as background, ocr_service(checkpoints[1], tmp_path) as service:
        whole = background.submit(service.post, pdf)
        client, model = service.server.client, str(checkpoints[1])
        file = {"file_data": data_url(pdf.read_bytes(), "application/pdf")}
        in_chat, as_input = (
            user({"type": "file", "file": file}),
            user({"type": "input_file"} | file),
        )
        chats = [
            client.chat.completions.create(model=model, messages=[in_chat], stream=True),
            client.responses.create(model=model, input=[as_input], stream=True),
        ]
        with service.stream(pdf) as answer:
            streamed = events(answer)
            assert next(streamed)[0] == "page"
            [engine] = engines_of(service.server.process)
            engine.kill()
            *pages, (name, last) = streamed
        assert all(page["status"] == "ok" for _, page in pages)
        assert (name, "engine has died" in last["error"]["message"]) == ("error", True)
        assert (whole.result().status_code, whole.result().json()) == (503, last)
        for stream in chats:
            with pytest.raises(openai.APIError, match="engine has died"):
                list(stream)
        service.server.process.wait(120)
        assert service.temporary_files() == []


def test_a_client_that_stops_reading_is_not_read_far_ahead_of_and_is_dropped(checkpoints, tmp_path):
    picture = Image.frombytes("RGB", (1200, 1700), random.Random(0).randbytes(6_120_000))
    picture.paste("black", (400, 400, 800, 800))  # Noise alone is a blank page.
    path, noise = tmp_path / "a.pdf", ImageReader(picture)
    write_pdf(path, range(40), draw=lambda canvas: canvas.drawImage(noise, 0, 0, 595, 842))
    request = json.dumps(body(path, stream=True, include_image_base64=True)).encode()
    with ocr_service(
        checkpoints[1], tmp_path, "--concurrency=12", "--client-timeout=90"
    ) as service:
        service.record("".join(block("image", box=(n, n, 999, 999)) for n in (0, 10, 20)))
        with begun(service, request):
            wait_until(service.temporary_files)
            wait_until(lambda: not service.temporary_files(), 600)
        # Were figures not weighed, two dozen pages would wait, each with 16 MB of them.
        assert 3 <= service.metric("vllm_ocr_pages_total") < 20
        assert "Traceback" not in service.server.log.read_text()
