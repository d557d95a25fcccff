"""Running `vllm-ocr serve` on recorded outputs, and talking to its `/v1/ocr`."""

import json
import os
import socket
import sqlite3
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import httpx
from prometheus_client.parser import text_string_to_metric_families

from testkit import replay
from testkit.command import PROGRAM, wait_until
from testkit.data import data_url
from testkit.outputs import block
from testkit.servers import serve

KEY = "the-key"
ECHO = block("text", "{draft}")


class Service:
    def __init__(self, server, folder, key=KEY):
        self.server, self.folder, self.key = server, folder, key
        headers = {"Authorization": f"Bearer {key}"}
        self.http = httpx.Client(base_url=server.url, headers=headers, timeout=600)

    @cached_property
    def mistral(self):
        from mistralai.client import Mistral

        return Mistral(api_key=self.key, server_url=self.server.url, timeout_ms=600_000)

    def record(self, plain=ECHO, guarded=ECHO):
        (draft := self.folder / "new").write_text(json.dumps({"plain": plain, "guarded": guarded}))
        draft.replace(self.folder / "replay.json")

    def post(self, document, **fields):
        return self.http.post("/v1/ocr", json=body(document, **fields))

    def pages(self, document, **fields):
        answer = self.post(document, **fields)
        assert answer.status_code == 200, answer.text
        return answer.json()["pages"]

    def stream(self, document, **fields):
        return self.http.stream("POST", "/v1/ocr", json=body(document, stream=True, **fields))

    def upload(self, path):
        """Store a document, and give its id."""
        content = {"file_name": path.name, "content": path.read_bytes()}
        return self.mistral.files.upload(file=content).id

    def kept_pages(self, job):
        """Give the numbers of the pages that are kept for a job's requests."""
        with closing(sqlite3.connect(self.folder / "data/state.sqlite", 60)) as db:
            rows = db.execute("SELECT page FROM pages WHERE job = ? ORDER BY page", [job.id])
            return [number for [number] in rows]

    def start_job(self, lines):
        content = {"file_name": "job.jsonl", "content": b"\n".join(lines)}
        file = self.mistral.files.upload(file=content, purpose="batch")
        return self.mistral.batch.jobs.create(endpoint="/v1/ocr", input_files=[file.id])

    def ended(self, job, seconds=600):
        wait_until(lambda: self.mistral.batch.jobs.get(job_id=job.id).completed_at, seconds)
        return self.mistral.batch.jobs.get(job_id=job.id)

    def lines_of(self, file_id):
        return list(map(json.loads, self.mistral.files.download(file_id=file_id).iter_lines()))

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def temporary_files(self):
        return list(self.folder.glob("tmp/vllm-ocr-*"))


def body(document, **fields):
    """`document` is a file, its bytes or a URL."""
    content = document.read_bytes() if isinstance(document, Path) else document
    url = content if isinstance(content, str) else data_url(content, "application/pdf")
    return {"model": "mistral-ocr-latest", "document": {"document_url": url}, **fields}


def job_line(custom_id, document, **fields):
    return json.dumps({"custom_id": custom_id, "body": body(document, **fields)}).encode()


def stored_line(custom_id, file_id, **fields):
    """Make a job's line for a stored document."""
    request = {"document": {"file_id": file_id}, **fields}
    return json.dumps({"custom_id": custom_id, "body": request}).encode()


@contextmanager
def begun(service, content, length=None, kind="application/json", path="/v1/ocr"):
    """A request on a bare socket, which can be left unfinished."""
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n"
    head += f"Content-Type: {kind}\r\nContent-Length: {length or len(content)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", urlsplit(service.server.url).port), 120) as client:
        client.sendall(head.encode() + content)
        yield client


def events(answer):
    name = None
    for line in answer.iter_lines():
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield name, json.loads(line.removeprefix("data: "))


@contextmanager
def ocr_service(model, folder, *flags, key=KEY, port=None):
    (folder / "tmp").mkdir(exist_ok=True)
    env = os.environ | {"REPLAY_FILE": str(folder / "replay.json"), "TMPDIR": str(folder / "tmp")}
    env["VLLM_RPC_BASE_PATH"] = "/tmp"  # A socket's path must be short.
    flags = [*replay.FLAGS, f"--api-key={key}", '--mm-processor-kwargs={"mode": "tiny"}', *flags]
    flags.append(f"--data-dir={folder / 'data'}")
    with serve(model, folder, *flags, program=PROGRAM, env=env, port=port) as server:
        server.client.api_key = key
        service = Service(server, folder, key)
        service.record()
        with service.http:
            yield service
