"""Bad requests, and documents named by URL or path. Every server here is on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from testkit.pdfs import write_pdf
from testkit.service import body


def assert_refused(answer, words, status=400):
    assert answer.status_code == status, answer.text
    assert words in answer.json()["error"]["message"]
    assert len(answer.text) < 1000


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"bbox_annotation_format": {"type": "json_schema"}}, "bbox_annotation_format: Give a"),
        ({"x" * 5000: 1}, "not supported"),
        ({"confidence_scores_granularity": "token"}, "'token' is not supported"),
        ({"table_format": "csv"}, "table_format"),
        ({"image_limit": -1}, "image_limit"),
        ({"pages": [-1]}, "Count from 0"),
        ({"pages": [True]}, "pages"),
        ({"pages": []}, "pages"),
        ({"pages": [4]}, "only pages 0 to 3"),
        ({"mode": "huge"}, "no mode 'huge'"),
        ({"task": "sing"}, "No task 'sing'"),
        ({"password": "\ud800"}, "password"),
        ({"document": None}, "document_url"),
        ({"document": "a.pdf"}, "must be a JSON object"),
        ({"document": {"file_id": "1", "image_url": "a"}}, "or else file_id"),
        ({"document": {"image_url": {"url": "x", "detail": "high"}}}, "'detail' is not"),
        ({"document": {"image_url": {"\ud800": 1}}}, "is not supported"),
        ({"pages": [{}] * 150_000}, "at most 200,000 values"),
        ({"document": {"document_url": "data:application/pdf;base64,%%%"}}, "not valid base64"),
        ({"document": {"document_url": "data:text/plain,Hello"}}, "must be base64"),
        ({"document": {"document_url": "JVBERi0x" * 5000}}, "must be base64"),
        ({"document": {"document_url": "data:;base64,", "document_name": "a"}}, "a: The file is"),
        ({"document": {"document_url": "ftp://127.0.0.1/a.pdf"}}, "an http(s) URL"),
        ({"document": {"document_url": "http://[/"}}, "not a valid URL"),
    ],
)
def test_a_bad_field_is_named(service, pdf, fields, words):
    assert_refused(service.http.post("/v1/ocr", content=json.dumps(body(pdf) | fields)), words)


def test_null_annotations_ask_for_nothing(service, pdf):
    assert service.pages(pdf, pages=[2], bbox_annotation_format=None)[0]["status"] == "blank"


def test_bad_bodies_and_files(service, pdf, tmp_path):
    def post(**settings):
        return service.http.post("/v1/ocr", **settings)

    for content in (b"", b"[" * 100_000, pdf.read_bytes()):
        assert_refused(post(content=content), "not JSON")
    assert_refused(post(json=[]), "must be a JSON object")
    assert_refused(post(content=b"x", headers={"content-encoding": "gzip"}), "compressed", 415)
    form = {"content-type": "multipart/form-data; boundary=b"}
    assert_refused(post(content=b"nonsense", headers=form), "form cannot be read")
    assert_refused(post(content=b"--b\r\n", headers=form), "file=@")
    assert_refused(post(files=[("file", b"1"), ("file", b"2")]), "Too many files")
    assert_refused(post(files={"file": b"1"}, data={"colour": "red"}), "colour: This field")
    assert_refused(service.post(pdf, model="gpt"), "There is no 'gpt'. Use ocr.", 404)
    assert_refused(service.post(pdf.read_bytes()[:500], stream=True), "damaged")
    assert_refused(service.post(b"Just words"), "neither a PDF nor an image")
    assert_refused(service.post(write_pdf(tmp_path / "b.pdf", encrypt="x")), "needs a password")
    assert service.post(tmp_path / "b.pdf").json()["error"]["fault"] == "needs_password"


def test_size_and_pages_are_limited(service, pdf, tmp_path):
    most = write_pdf(tmp_path / "blank.pdf", [None]).read_bytes().ljust(2 * 2**20)
    assert service.post(most).status_code == 200
    assert service.http.post("/v1/ocr", files={"file": most}).status_code == 200
    for content in (most + b" ", most * 3):
        assert_refused(service.post(content), "limit of 2 MB", 413)
        assert_refused(service.http.post("/v1/ocr", files={"file": content}), "2 MB", 413)
    assert_refused(service.http.post("/v1/ocr", content=iter([most] * 3)), "2 MB", 413)

    long = write_pdf(tmp_path / "long.pdf", [None] * 101)
    assert_refused(service.post(long), "101 pages, over the limit of 100")
    assert [page["index"] for page in service.pages(long, pages="100-")] == [100]


@pytest.fixture
def site(pdf):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append((self.path, self.headers["Cookie"]))
            self.send_response({"/moved": 302, "/missing": 404}.get(self.path, 200))
            self.send_header("Location", "/a.pdf")
            self.send_header("Set-Cookie", "user=1")
            self.end_headers()
            self.wfile.write(pdf.read_bytes().ljust(3 * 2**20 if self.path == "/huge" else 0))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_only_a_listed_domain_is_fetched_and_no_redirect_followed(service, pdf, site):
    assert service.pages(f"{site.url}/a.pdf", pages=[0]) == service.pages(pdf, pages=[0])
    assert_refused(service.post(f"{site.url}/moved"), "redirects")
    assert_refused(service.post(f"{site.url}/missing"), "404")
    assert_refused(service.post(f"{site.url}/huge"), "limit of 2 MB", 413)
    for host in ("localhost", "127.0.0.1@localhost"):
        url = f"{site.url.replace('127.0.0.1', host)}/a.pdf"
        assert_refused(service.post(url), "does not fetch from localhost")
    assert site.asked == [(path, None) for path in ("/a.pdf", "/moved", "/missing", "/huge")]


def test_only_files_in_the_allowed_folder_are_read(service, pdf):
    allowed = service.folder / "allowed"
    inside = write_pdf(allowed / "a b#1.pdf", [None])
    for name in (inside.as_uri(), str(inside)):
        assert service.pages(name)[0]["status"] == "blank"
    assert inside.exists()
    (allowed / "link.pdf").symlink_to(pdf)
    for path in (pdf, allowed / "link.pdf", allowed / ".." / "replay.json"):
        assert_refused(service.post(f"file://{path}"), "--allowed-local-media-path")
    assert_refused(service.post(str(allowed / "none.pdf")), "no such file")
