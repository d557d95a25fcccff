"""An OpenAI-compatible server on loopback whose answers and faults a test scripts."""

import base64
import io
import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

from testkit.outputs import block
from testkit.pdfs import mark_of, page_text

MODEL = "deepseek-ai/DeepSeek-OCR"


@dataclass
class Seen:
    """A request."""

    body: dict
    headers: object
    was_aborted: bool = False

    @cached_property
    def picture(self):
        url = self.body["messages"][0]["content"][0]["image_url"]["url"]
        return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))

    @property
    def prompt(self):
        return self.body["messages"][0]["content"][1]["text"]

    @property
    def extra_args(self):
        return self.body.get("vllm_xargs", {})

    @cached_property
    def mark(self):
        return mark_of(self.picture)


@dataclass
class Answer:
    text: str = ""
    end: str = "stop"  # A finish reason, or "drop", "hang", "loop" (on `again`) or "error".
    again: str = ""
    status: int = 200


def honest(seen):
    return block("text", page_text(seen.mark or 0))


class StandIn:
    def __init__(self, answer=honest, models=(MODEL,), key=None, remember=True):
        self.answer, self.models, self.key, self.remember = answer, models, key, remember
        self.seen, self.port, self.root = [], 0, None
        self.connections, self.stopped = set(), threading.Event()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def marks(self):
        return sorted(seen.mark for seen in self.seen)

    def __enter__(self):
        self.stopped = threading.Event()
        self.server = _Server(("127.0.0.1", self.port), _Handler)
        self.server.stand_in, self.port = self, self.server.server_port
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.stopped.set()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.stand_in = self.server.stand_in
        self.stand_in.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.stand_in.connections.discard(self.connection)

    def log_message(self, *_):
        pass

    def do_GET(self):
        if self.stand_in.key and self.headers["Authorization"] != f"Bearer {self.stand_in.key}":
            self._json(401, {"error": {"message": "Unauthorized"}})
        elif self.path == "/v1/models":
            models = [{"id": name, "root": self.stand_in.root} for name in self.stand_in.models]
            self._json(200, {"data": models})
        else:
            self._json(404, {"error": {"message": "Not Found"}})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        seen, stopped = Seen(body, self.headers), self.stand_in.stopped
        if self.stand_in.remember:
            self.stand_in.seen.append(seen)
        answer = self.stand_in.answer(seen)
        answer = Answer(answer) if isinstance(answer, str) else answer
        if answer.status != 200:
            return self._json(answer.status, {"error": {"message": answer.text}})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        try:
            self._text(answer.text)
            while answer.end == "loop" and not stopped.wait(0.002):
                self._text(answer.again)
        except OSError:
            seen.was_aborted = True
        if answer.end == "hang":
            stopped.wait()
        if answer.end in ("drop", "hang", "loop"):
            self.close_connection = True
            return None
        last = {"choices": [{"index": 0, "delta": {}, "finish_reason": answer.end}]}
        error = {"error": {"message": "the engine broke", "code": 500}}
        self._send([json.dumps(error if answer.end == "error" else last), "[DONE]"])
        return self.wfile.write(b"0\r\n\r\n")

    def _text(self, text):
        """Four characters to an event, about a token."""
        deltas = ({"content": text[i : i + 4]} for i in range(0, len(text), 4))
        self._send(json.dumps({"choices": [{"index": 0, "delta": delta}]}) for delta in deltas)

    def _send(self, events):
        if data := "".join(f"data: {event}\n\n" for event in events).encode():
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _json(self, status, value):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
