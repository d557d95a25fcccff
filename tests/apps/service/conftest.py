import pytest

from testkit.command import wait_until
from testkit.pdfs import write_pdf
from testkit.service import ocr_service
from tests.apps.service.tabs import open_tab
from tests.support.marks import slow

LIMITS = ["--max-document-mb=2", "--max-document-pages=100", "--max-documents=3"]
LIMITS += ["--concurrency=2", "--client-timeout=15", "--render-timeout=60", "--max-file-mb=4"]


@pytest.fixture(scope="package")
def running(checkpoints, tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    (folder / "allowed").mkdir()
    flags = ["--allowed-media-domains=127.0.0.1", f"--allowed-local-media-path={folder}/allowed"]
    flags += ["--enable-server-load-tracking", "--served-model-name=ocr"]
    with ocr_service(checkpoints[1], folder, *LIMITS, *flags) as service:
        yield service


@pytest.fixture
def service(running):
    """Whatever a test does, the server is left idle, tidy and without a 500."""
    running.record()
    failures = running.metric("http_requests_total", status="5xx")
    yield running
    wait_until(lambda: not running.metric("vllm_ocr_documents_in_flight"), 30)
    wait_until(lambda: running.http.get("/load").json() == {"server_load": 0}, 30)
    # A job is reported as ended while its cancelled requests are still tidying up.
    wait_until(lambda: running.temporary_files() == [], 30)
    assert running.metric("http_requests_total", status="5xx") == failures
    assert "Traceback" not in running.server.log.read_text()


@pytest.fixture(params=["chromium", *slow("firefox")])
def tab(request, service, tmp_path):
    with open_tab(request.param, service, tmp_path) as tab:
        yield tab


@pytest.fixture
def entered(tab):
    tab.enter_key()
    return tab


@pytest.fixture
def pdf(tmp_path):
    return write_pdf(tmp_path / "a.pdf", [1, 2, None, 4], lines=2)
