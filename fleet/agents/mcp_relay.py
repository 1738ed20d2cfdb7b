"""Stands between a CLI and one MCP server: `python mcp_relay.py SETTINGS`. It runs in the job's sandbox.

To the CLI, every server is this program on stdio. So no CLI reads a server's variables or headers, in which each would
expand something; all have every transport; and the runner learns from one file whether the server came up.
It uses the standard library alone, since the sandbox runs it without fleet's packages.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import IO, Any
from urllib.parse import urljoin, urlsplit

READY = "ready"  # in the status file, which otherwise says what went wrong
PATIENCE = 10  # seconds that the CLI is kept waiting after a failed start, for the runner to stop it before it spends
VERSION = "io.modelcontextprotocol/protocolVersion"


def _parse(line: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(message := json.loads(line), dict):
            return message
    return {}


class CliConnection:
    """The CLI's end of the connection, and the status file."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.ready = False
        self.probed = False  # the CLI is trying a newer protocol, and will try the older one if that fails
        self._lock = threading.Lock()

    def from_cli(self) -> Iterator[bytes]:
        # Not sys.stdin, whose lock would stop this program from exiting while a thread waits there.
        for line in open(0, "rb", closefd=False):  # noqa: SIM115
            if not self.ready:
                self.probed = _parse(line).get("method") == "server/discover"
            yield line

    def to_cli(self, line: bytes) -> None:
        with self._lock:
            if not self.ready and "result" in _parse(line):
                self.ready = True
                self._report(READY)
            sys.stdout.buffer.write(line.rstrip(b"\r\n") + b"\n")
            sys.stdout.buffer.flush()

    def fail(self, reason: str) -> None:
        """Report that the server is gone, and exit."""
        if not (self.probed and not self.ready):
            self._report(f"{'stopped' if self.ready else 'did not start'}: {reason}")
            time.sleep(0 if self.ready else PATIENCE)
        os._exit(1)

    def expect_answer(self) -> None:
        time.sleep(seconds := self.settings["start_seconds"])
        if not self.ready:
            self.probed = False
            self.fail(f"no answer in {seconds} seconds")

    def _report(self, status: str) -> None:
        with open(partial := f"{self.settings['status']}.{os.getpid()}", "w", errors="replace") as file:
            file.write(status)
        os.replace(partial, self.settings["status"])


def run_program(cli: CliConnection) -> None:
    """Run a stdio server, without the variables that hold the model's login."""
    settings, pipe = cli.settings, subprocess.PIPE
    env = {name: value for name, value in os.environ.items() if name not in settings["unset"]}
    env |= {"CLAUDE_PROJECT_DIR": settings["cwd"], **settings["env"]}  # as claude gives its servers
    try:
        server: Any = subprocess.Popen(
            settings["command"], stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=settings["cwd"]
        )
    except (OSError, ValueError) as error:
        return cli.fail(f"cannot run {settings['command'][0]}: {getattr(error, 'strerror', error)}")
    dismissed, said = threading.Event(), bytearray()

    def dismiss(*_: object) -> None:
        dismissed.set()
        server.terminate()

    def feed() -> None:
        with contextlib.suppress(BrokenPipeError), server.stdin:
            for line in cli.from_cli():
                server.stdin.write(line)
                server.stdin.flush()
            dismissed.set()

    def listen() -> None:
        for line in server.stderr:
            said[:] = (said + line)[-20_000:]

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, dismiss)
    threading.Thread(target=feed, daemon=True).start()
    (listener := threading.Thread(target=listen, daemon=True)).start()
    for line in server.stdout:
        cli.to_cli(line)
    code = server.wait()
    listener.join(1)
    if not dismissed.is_set():
        last = " ".join(said.decode(errors="replace").strip().splitlines()[-8:])
        cli.fail(f"exit {code}" + (f": {last}" if last else ""))
    return None


class WebServer:
    """A server at a URL, which speaks streamable HTTP, or the older transport with one stream of events."""

    def __init__(self, cli: CliConnection) -> None:
        self._cli, self._url = cli, cli.settings["url"]
        self._headers: dict[str, str] = dict(cli.settings["headers"])

    def run(self) -> None:
        try:
            if self._cli.settings["transport"] == "sse":
                events = _events(self._open(self._url, None, {"Accept": "text/event-stream"}))
                self._url = self._nearby(next(data for kind, data in events if kind == b"endpoint").decode())
                threading.Thread(target=self._listen, args=(events,), daemon=True).start()
        except Exception as error:
            self._cli.fail(str(error) or "it named no endpoint")
        for line in self._cli.from_cli():
            message = _parse(line)
            if "id" in message and "method" in message:  # a request may take long, and others need not wait
                threading.Thread(target=self._send, args=(line, message), daemon=True).start()
            else:
                self._send(line, message)

    def _listen(self, events: Iterable[tuple[bytes, bytes]]) -> None:
        with contextlib.suppress(Exception):
            for kind, data in events:
                if kind == b"message":
                    self._cli.to_cli(data)
        self._cli.fail("it closed the connection")

    def _send(self, line: bytes, message: dict[str, Any]) -> None:
        """Post a message, and hand on what comes back. A request gets an answer whatever goes wrong."""
        is_request = "id" in message and "method" in message
        try:
            if self._post(line, message) or not is_request or self._cli.settings["transport"] == "sse":
                return
            reason = "its reply held no answer"
        except Exception as error:
            reason = str(error)
        if message.get("method") == "initialize":
            self._cli.fail(reason)
        if is_request:
            failure = {"code": -32603, "message": f"The MCP server failed: {reason}"}
            self._cli.to_cli(json.dumps({"jsonrpc": "2.0", "id": message["id"], "error": failure}).encode())

    def _post(self, line: bytes, message: dict[str, Any]) -> bool:
        """Return whether the reply held the message's answer."""
        headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        params = message.get("params") or {}
        if version := params.get("_meta", {}).get(VERSION):  # the stateless protocol repeats these as headers
            headers |= {"MCP-Protocol-Version": version, "Mcp-Method": message["method"]}
            headers |= {"Mcp-Name": name} if (name := params.get("name") or params.get("uri")) else {}
        with self._open(self._url, line, headers) as reply:
            if session := reply.headers.get("Mcp-Session-Id"):
                self._headers["Mcp-Session-Id"] = session
            streams = reply.headers.get_content_type() == "text/event-stream"
            for data in (data for _, data in _events(reply)) if streams else [reply.read()]:
                if not (answer := _parse(data)):
                    continue
                if message.get("method") == "initialize" and "result" in answer:
                    self._headers["MCP-Protocol-Version"] = answer["result"]["protocolVersion"]
                self._cli.to_cli(json.dumps(answer).encode())
                if "method" not in answer and answer.get("id") == message.get("id"):
                    return True
        return False

    def _open(self, url: str, body: bytes | None, headers: dict[str, str], redirects: int = 3) -> Any:
        from urllib import error, request

        class Unfollowed(request.HTTPRedirectHandler):  # it would drop the body, and take the headers to any host
            def redirect_request(self, *_: Any) -> None:
                return None

        try:
            sent = request.Request(url, body, {"User-Agent": "fleet"} | self._headers | headers)
            return request.build_opener(Unfollowed).open(sent)
        except error.HTTPError as refusal:
            if refusal.code in (301, 302, 307, 308) and redirects:
                return self._open(self._nearby(refusal.headers["Location"]), body, headers, redirects - 1)
            raise OSError(f"HTTP {refusal.code} {refusal.read(500).decode(errors='replace')}") from None

    def _nearby(self, reference: str) -> str:
        """Return the URL that the server points to, which must be its own: the headers may hold a secret."""
        url: str = urljoin(self._url, reference)
        if urlsplit(url)[:2] != urlsplit(self._url)[:2]:
            raise OSError(f"it points to {'://'.join(urlsplit(url)[:2])}; give the server's `url` there")
        return url


def _events(stream: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Yield the kind and the data of each server-sent event."""
    kind, data = b"message", list[bytes]()
    for line in stream:
        field, _, value = line.rstrip(b"\r\n").partition(b":")
        if field == b"event":
            kind = value.strip()
        elif field == b"data":
            data.append(value.strip())
        elif not line.strip():
            if any(data):
                yield kind, b" ".join(data)
            kind, data = b"message", []


def main(path: str) -> None:
    with open(path, "rb") as file:
        cli = CliConnection(json.load(file))
    threading.Thread(target=cli.expect_answer, daemon=True).start()
    if cli.settings["transport"] == "stdio":
        run_program(cli)
    else:
        WebServer(cli).run()
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
