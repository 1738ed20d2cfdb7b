"""How the relay ends when its server fails. tests/agents/test_extensions.py runs it under each CLI."""

import json
import subprocess
import sys

import pytest

from fleet.agents import mcp_relay
from fleet.agents.mcp_status import ServerStatus
from fleet.agents.pi.reader import PiReader
from fleet.agents.provider import Request
from tests.support.fleets import until
from tests.support.mcp_server import WebServer

HELLO = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize"}).encode() + b"\n"


@pytest.fixture
def status_of(tmp_path):
    def start(**settings):
        status = tmp_path / "status"
        status.write_text("")
        usual = {"transport": "http", "headers": {"X-Token": "t"}, "env": {}, "unset": [], "cwd": str(tmp_path)}
        (tmp_path / "s.json").write_text(json.dumps(usual | {"status": str(status), "start_seconds": 100} | settings))
        argv = [sys.executable, "-I", "-S", mcp_relay.__file__, tmp_path / "s.json"]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env={}, bufsize=0) as relay:
            relay.stdin.write(HELLO)
            said = until(status.read_text)
            relay.kill()
        return said

    return start


def test_a_program_that_is_missing_silent_or_no_server_is_named_as_such(status_of):
    missing = status_of(transport="stdio", command=["no-such-server"])
    assert missing == "did not start: cannot run no-such-server: No such file or directory"
    assert status_of(transport="stdio", command=["/bin/true"]) == "did not start: exit 0"
    assert (
        status_of(transport="stdio", command=["/bin/cat"], start_seconds=0) == "did not start: no answer in 0 seconds"
    )


def test_a_url_that_refuses_is_reported_with_its_status(status_of):
    with WebServer() as web:
        assert status_of(url=f"{web.url}/mcp") == "ready"
        assert status_of(url=f"{web.url}/mcp", headers={}).startswith("did not start: HTTP 401")


def test_headers_follow_a_redirect_only_within_their_server(status_of):
    with WebServer() as web, WebServer() as other:
        web.redirects |= {"/near": "/mcp", "/far": f"{other.url}/mcp"}
        assert status_of(url=f"{web.url}/near") == "ready"
        assert status_of(url=f"{web.url}/far").startswith(f"did not start: it points to {other.url};")


@pytest.mark.parametrize(("status", "cause"), [("", "failed"), ("ready", "ok"), ("stopped: exit 1", "ok")])
def test_an_answer_given_without_a_server_is_no_success(status, cause, tmp_path):
    (tmp_path / "status").write_text(status)
    reader = PiReader(Request("pi"), {})
    reader.watch(ServerStatus({"db": tmp_path / "status"}), list)
    reader.feed(json.dumps({"type": "message_end", "message": {"role": "assistant", "stopReason": "stop"}}))
    logged = [event.text for event in reader.poll()]
    assert reader.conclude(0, "").cause == cause
    assert logged == ["the MCP server db stopped: exit 1"] * status.startswith("stopped")
