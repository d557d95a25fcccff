"""SeaweedFS on loopback, as a real S3 server, and a proxy that adds faults to it."""

import http.client
import json
import os
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import s3fs

from testkit.command import wait_until

KEY, SECRET = "tester", "the-secret"
_PORTS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]


class Seaweed:
    def __init__(self, folder):
        self.folder = folder
        with ExitStack() as stack:
            probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORTS]
            self.ports = {
                name: one.getsockname()[1] for name, one in zip(_PORTS, probes, strict=True)
            }
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.files = s3fs.S3FileSystem(
            key=KEY,
            secret=SECRET,
            endpoint_url=self.env["AWS_ENDPOINT_URL"],
            use_listings_cache=False,
        )

    def start(self):
        keys = [{"accessKey": KEY, "secretKey": SECRET}]
        user = {"name": KEY, "credentials": keys, "actions": ["Admin"]}
        (config := self.folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        command = [
            "weed",
            "server",
            "-ip=127.0.0.1",
            f"-dir={self.folder}",
            "-s3",
            f"-s3.config={config}",
        ]
        command += [f"-{name}={port}" for name, port in self.ports.items()]
        command += ["-s3.port.iceberg=0", "-master.telemetry=false", "-master.electionTimeout=1s"]
        command += ["-master.volumeSizeLimitMB=64", "-volume.max=64"]
        with (self.folder / "log").open("a") as log:
            pipes = {"stdout": log, "stderr": log}
            self.process = subprocess.Popen(
                command, cwd=self.folder, start_new_session=True, **pipes
            )
        wait_until(self._works)

    def _works(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(Exception):
            if not self.files.exists("bucket"):
                self.files.mkdir("bucket")
            self.files.pipe_file("bucket/probe", b"1")
            return self.files.cat_file("bucket/probe")

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@contextmanager
def seaweed(folder):
    server = Seaweed(folder)
    try:
        server.start()
        yield server
    finally:
        server.kill()


@contextmanager
def failing_on(server, name, status, code):
    """Give the address of a proxy that answers each GET of the object `name` with this error."""

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.command == "GET" and self.path.endswith(name):
                body = f"<Error><Code>{code}</Code><Message>It is odd</Message></Error>".encode()
                return self.answer(status, [("Content-Length", len(body))], body)
            store = http.client.HTTPConnection("127.0.0.1", server.ports["s3.port"])
            store.request(self.command, self.path, headers=self.headers)
            answer = store.getresponse()
            headers = [one for one in answer.getheaders() if one[0] != "Transfer-Encoding"]
            return self.answer(answer.status, headers, answer.read())

        do_HEAD = do_GET

        def answer(self, status, headers, body):
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()
