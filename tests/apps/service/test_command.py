"""`vllm-ocr serve`: what it makes of the user's flags and plugins."""

import os
import signal

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from testkit.command import vllm_ocr
from testkit.pdfs import write_pdf
from testkit.service import events, ocr_service
from vllm_deepseek_ocr.apps.cli.serve import plugin_names
from vllm_deepseek_ocr.apps.server.launch import vllm_arguments
from vllm_deepseek_ocr.apps.server.protocol import HttpError
from vllm_deepseek_ocr.apps.server.routes import Routes
from vllm_deepseek_ocr.apps.server.settings import ServerSettings

OURS = {"deepseek_ocr", "deepseek_ocr_cpu", "deepseek_ocr_routes"}


def test_other_plugins_load_as_they_would_have(tmp_path, monkeypatch):
    (package := tmp_path / "other-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: other\nVersion: 1\n")
    groups = "[vllm.general_plugins]\nmodel = a:b\n[vllm.endpoint_plugins]\nadmin = a:c\n"
    (package / "entry_points.txt").write_text(groups)
    monkeypatch.syspath_prepend(tmp_path)
    names = set(plugin_names(None).split(","))
    assert (names >= OURS | {"model"}, "admin" in names) == (True, False)
    assert set(plugin_names("admin").split(",")) == OURS | {"admin"}
    assert set(plugin_names("").split(",")) == OURS


@pytest.mark.parametrize(
    ("flags", "drafts", "method"),
    [
        ([], True, "text_layer"),
        (["--spec-tokens=2"], False, None),
        (["-pp", "2"], True, None),
        (["datalab-to/surya-ocr-2"], True, None),
        (["--spec-method=ngram"], True, "ngram"),
        (["--speculative-config.method=ngram"], True, None),
    ],
)
def test_drafts_are_on_unless_the_user_chose_otherwise(flags, drafts, method):
    assert vllm_arguments(flags, ServerSettings(drafts=drafts)).spec_method == method


@pytest.mark.parametrize(
    ("flags", "key", "host"),
    [
        ([], "", "127.0.0.1"),
        (["--api-key="], "", "127.0.0.1"),
        (["--host=0.0.0.0"], "", "0.0.0.0"),
        (["--api-key=a"], "", None),
        ([], "a", None),
    ],
)
def test_with_neither_a_key_nor_a_host_it_listens_on_loopback(monkeypatch, flags, key, host):
    monkeypatch.setenv("VLLM_API_KEY", key)
    assert vllm_arguments(flags, ServerSettings(reader="deepseek-ocr")).host == host


@pytest.mark.parametrize(
    ("flags", "client", "headers", "is_served"),
    [
        ([], "127.0.0.1", {"origin": "http://localhost:8000"}, True),
        ([], "::1", {"host": "[::1]:8000"}, True),
        ([], "192.0.2.1", {}, False),  # Plain `vllm serve` listens everywhere.
        ([], "127.0.0.1", {"host": "site.example:8000"}, False),
        ([], "127.0.0.1", {"origin": "http://localhost:9000"}, False),
        (["--host=::"], "192.0.2.1", {"host": "ocr.example"}, True),
        (["--host=::"], "192.0.2.1", {"origin": "https://site.example"}, False),
        (
            ["--host=::"],
            "::1",
            {"origin": "https://ocr.example", "sec-fetch-site": "same-origin"},
            True,
        ),
        (['--allowed-origins=["http://a.example"]'], "::1", {"origin": "http://a.example"}, True),
        (["--api-key=a"], "192.0.2.1", {"origin": "https://site.example"}, True),
    ],
)
def test_without_a_key_stored_documents_are_not_for_strangers(flags, client, headers, is_served):
    """The app is called in this process, so the addresses are only names."""
    app = FastAPI()
    app.state.args = vllm_arguments(flags, ServerSettings(reader="deepseek-ocr"))
    app.state.ocr = HttpError("It got as far as the service.", 418)
    Routes().attach_router(app)
    http = TestClient(app, "http://localhost:8000", client=(client, 1), headers=headers)
    for path in ("/v1/files", "/v1/batch/jobs", "/ocr/a/zip"):
        answer = http.get(path, headers={"authorization": "Bearer a"})
        assert answer.status_code == (418 if is_served else 403)


def test_the_model_may_be_anywhere_or_left_out(tmp_path):
    def model(*flags):
        arguments = vllm_arguments(flags, ServerSettings(reader="deepseek-ocr"))
        return arguments.model_tag or arguments.model

    assert model() == model("--served-model-name=a") == "deepseek-ai/DeepSeek-OCR"
    (config := tmp_path / "a.yaml").write_text("model: m\n")
    assert model("m") == model("--port", "9000", "m") == model("--config", str(config)) == "m"


def test_help_and_wrong_limits_need_no_vllm():
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = vllm_ocr("serve", "--help", env=env)
    assert (done.returncode, " vllm\n" in done.stderr) == (0, False)
    done = vllm_ocr("serve", "--max-documents=0", env=env)
    assert (done.returncode, "--max-documents must be above 0" in done.stderr) == (2, True)
    assert " vllm\n" not in done.stderr


def test_plain_vllm_serve_has_no_such_route(server):
    assert httpx.post(f"{server.url}/v1/ocr", json={}).status_code == 404


@pytest.mark.full
@pytest.mark.parametrize("front_ends", [1, 2])
def test_without_allow_lists_or_drafts_and_when_stopped(checkpoints, tmp_path, front_ends):
    flags = ["--no-drafts", "--mm-processor-kwargs.mode=base", f"--api-server-count={front_ends}"]
    flags += ["--no-check"]
    flags += ["--max-num-queued-reqs=1"]  # Pages wait for their turn, and are not lost.
    pdf = write_pdf(tmp_path / "a.pdf", range(50), lines=2)
    with ocr_service(checkpoints[2], tmp_path, *flags, "--max-document-pages=40") as service:
        refused = {f"{service.server.url}/version": "not fetch", str(pdf): "local-media-path"}
        for url, words in (refused | {pdf: "limit of 40"}).items():
            answer = service.post(url)
            assert (answer.status_code, words in answer.text) == (400, True)
        assert "/version HTTP" not in service.server.log.read_text()

        service.record(plain="Read{draft}.")
        with service.stream(pdf, pages="0-39") as answer:
            pages = events(answer)
            assert [next(pages)[1]["markdown"] for _ in range(4)] == ["Read."] * 4
            assert service.metric("vllm_ocr_pages_total", status="ok") >= 1
            service.server.process.send_signal(signal.SIGTERM)
            service.server.process.wait(120)
        if front_ends == 1:  # vLLM kills several without waiting.
            assert service.temporary_files() == []
