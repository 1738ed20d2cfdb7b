"""An MCP server with one tool, `look`, which tells what the server was given.

As a program it speaks on stdio. `WebServer` speaks both HTTP transports, on loopback.
"""

import contextlib
import json
import os
import queue
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOL = {"name": "look", "description": "Looks around.", "inputSchema": {"type": "object", "properties": {}}}


def answer(message, seen):
    if "id" not in message:
        return None
    reply = {"jsonrpc": "2.0", "id": message["id"]}
    match message["method"]:
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "test", "version": "1"}}
            return reply | {"result": {"protocolVersion": "2025-06-18", **about}}
        case "tools/list":
            return reply | {"result": {"tools": [TOOL]}}
        case "tools/call":
            return reply | {"result": {"content": [{"type": "text", "text": seen}]}}
    return reply | {"error": {"code": -32601, "message": "Method not found"}}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.start(200, {"Content-Type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):
            self.wfile.write(b": hello\n\nevent: endpoint\ndata: /messages\n\n")
            for reply in iter(self.server.replies.get, None):
                self.wfile.write(f"event: message\ndata: {json.dumps(reply)}\n\n".encode())

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if target := self.server.redirects.get(self.path):
            return self.start(307, {"Location": target})
        if "X-Token" not in self.headers:
            return self.start(401, {})
        if self.path == "/mcp" and message["method"] != "initialize" and self.headers["Mcp-Session-Id"] != "s1":
            return self.start(400, {})
        reply = answer(message, f"{self.path} got {self.headers['X-Token']}")
        if reply and self.path == "/mcp":
            self.start(200, {"Content-Type": "text/event-stream", "Mcp-Session-Id": "s1"})
            return self.wfile.write(f"data: {json.dumps(reply)}\r\n\r\n".encode())
        if reply:
            self.server.replies.put(reply)
        return self.start(202, {})


class WebServer(ThreadingHTTPServer):
    """Serves streamable HTTP at /mcp and events at /sse, to those who send a header X-Token."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.replies, self.redirects = f"http://127.0.0.1:{self.server_port}", queue.Queue(), {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.replies.put(None)
        self.shutdown()
        self.server_close()


if __name__ == "__main__":
    for line in sys.stdin:
        seen = "\n".join([*sys.argv[1:], f"in {os.getcwd()}", *map("=".join, os.environ.items())])
        if reply := answer(json.loads(line), seen):
            print(json.dumps(reply), flush=True)
