import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.fleets import scripted, until


@pytest.fixture
def received(fleet):
    """What a loopback service that FLEET_NOTIFY names has been told."""
    messages = []

    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        fleet.env["FLEET_NOTIFY"] = f"json://127.0.0.1:{server.server_port}/"
        yield messages
        server.shutdown()


def test_failure_and_finish_are_told_without_an_agents_words(fleet, received):
    fleet.plan(scripted("a", 'echo "my own words $FLEET_NOTIFY" | tee /dev/stderr; test -e ready'))("run", code=1)
    fleet.write("ready", "")
    fleet("run")
    assert [message["title"] for message in received] == ["fleet crew failed", "fleet crew finished"]
    assert "workers_failed, 0 of 1 workers done" in received[0]["message"]
    assert "own words" not in json.dumps(received)
    assert "json://" not in fleet.result("a")


def test_a_wait_for_approval_is_told_while_others_still_run(fleet, received):
    workers = scripted("scout", "true", type="research"), scripted("coder", "true", depends_on=["scout"])
    fleet.plan(*workers, scripted("long", fleet.hold("long")), signals=True).launch()
    assert "coder waits for approval" in until(lambda: received)[0]["message"]
    assert received[0]["title"] == "fleet crew needs a person"


def test_a_bad_url_is_refused_at_launch_and_not_shown(fleet):
    fleet.env["FLEET_NOTIFY"] = "nosuch://secret-token"
    refusal = fleet.plan(scripted("a", "true"))("run", code=2).text
    assert "FLEET_NOTIFY" in refusal
    assert "secret-token" not in refusal
