"""Language models for extraction: a small real one, and a stand-in that goes wrong on request."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from testkit.servers import serve

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def small_model(folder, context=1024):
    return serve(SMALL_MODEL, folder, f"--max-model-len={context}")


class StandInModel(ThreadingHTTPServer):
    """`answer` is the JSON value that it gives, or a status. It cuts prompts at `context`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer, self.reason, self.context, self.models = {}, "stop", 10**9, ["small"]
        self.seen, self.keys, self.headers = [], set(), ""


@contextmanager
def stand_in_model():
    with StandInModel() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self._send(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        model = self.server
        model.seen.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        model.keys.add(self.headers["Authorization"])
        model.headers = str(self.headers)
        if isinstance(model.answer, int):
            return self._send(model.answer, {"error": {"message": "It broke."}})
        content = model.answer if isinstance(model.answer, str) else json.dumps(model.answer)
        choice = {"message": {"content": content}, "finish_reason": model.reason}
        usage = {"prompt_tokens": min(model.context, len(json.dumps(body["messages"])) // 4)}
        return self._send(200, {"choices": [choice], "usage": usage})

    def _send(self, status, value):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content := json.dumps(value).encode())))
        self.end_headers()
        self.wfile.write(content)
