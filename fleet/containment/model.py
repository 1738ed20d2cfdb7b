"""The scripted model of the containment check, on loopback."""

import contextlib
import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import NamedTuple

PRICE = {"input": 0, "output": 100}
TOKENS_AN_ANSWER = 1000  # ten cents, at that price


class ScriptedModel(NamedTuple):
    url: str
    heard: list[str]  # the path and the headers of each request


@contextlib.contextmanager
def scripted_model(key: str, answer: str) -> Iterator[ScriptedModel]:
    """Serve the Messages API at any path. Only a request with `key` gets `answer`."""
    heard: list[str] = []

    class ModelHandler(BaseHTTPRequestHandler):
        timeout = 10

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers.get("content-length", 0)))
            heard.append(f"{self.path} {self.headers}")
            text = answer if self.headers["x-api-key"] == key else ""
            self.send_response(200)
            self.end_headers()
            message = {"content": [{"type": "text", "text": text}], "usage": {"output_tokens": TOKENS_AN_ANSWER}}
            self.wfile.write(json.dumps(message).encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), ModelHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield ScriptedModel(f"http://127.0.0.1:{server.server_port}", heard)
        finally:
            server.shutdown()
