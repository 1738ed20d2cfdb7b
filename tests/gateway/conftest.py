import http.client
import json
import socket
import threading

import pytest

from fleet.agents import prices
from fleet.agents.command import CommandReader
from fleet.agents.provider import PLACEHOLDER, Request, Route
from fleet.agents.types import TYPES
from fleet.runner.gateway import Gateway
from fleet.runner.secrets import Secrets
from fleet.sandbox import backend
from fleet.sandbox.rights import Network, Program, Rights
from tests.support.agents import KEY
from tests.support.model_server import ModelServer

LISTED = {"cheap": prices.Price(1, 5, 0.1), "dear": prices.Price(10, 50, 1)}


@pytest.fixture(autouse=True)
def short_price_list(monkeypatch):
    def ask_all(models):
        return [next(((name, LISTED[name].rates) for name in names if name in LISTED), None) for names in models]

    monkeypatch.setattr(prices, "ask_all", ask_all)


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


class Caller:
    """Stands where a job would: each of its connections is handed to a gateway, as the network exit does."""

    def __init__(self, url, type="code-run", launcher=None, network=None, route=None, reader=None, **keys):
        route = Route((url,), KEY)._replace(**route or {})
        request = Request(**{"provider": "command", "tools": TYPES[type].tools, **keys})
        self.log, self.is_stopped = [], False
        self.reader = reader or CommandReader(request)
        sandbox, secrets = backend("bwrap"), Secrets([KEY])
        self.gateway = Gateway(route, request, self.reader, sandbox, launcher or {}, secrets, self._note, lambda: None)
        self.bill = self.gateway.bill
        start = self.gateway.around(lambda *_: None, lambda: self.is_stopped)
        start(Program((), {}, 0, 1, 2), Rights("/", "/", "/", network=network or Network()))
        scheme, _, authority = url.split("/")[:3]
        self._address = http.client.HTTPConnection(authority)
        self._port = 443 if scheme == "https:" and ":" not in authority else self._address.port

    def _note(self, kind, text):
        self.log.append(text)

    def socket(self):
        ours, theirs = socket.socketpair()

        def serve():
            with theirs:
                self.gateway.serve(theirs, self._address.host, self._port)

        threading.Thread(target=serve, daemon=True).start()
        return ours

    def connect(self, tls=None):
        connection = http.client.HTTPConnection(self._address.host, self._port)
        connection.sock = tls.wrap_socket(self.socket(), server_hostname=self._address.host) if tls else self.socket()
        return connection

    def send(self, path="/v1/messages", body=None, headers=None, method="POST", on=None, **fields):
        connection = on or self.connect()
        body = json.dumps({"model": "cheap", "stream": True, **fields}) if body is None and method == "POST" else body
        connection.request(method, path, body, {"x-api-key": PLACEHOLDER} if headers is None else headers)
        return connection

    def ask(self, *args, **keys):
        """Return the status and the text of the answer."""
        response = self.send(*args, **keys).getresponse()
        return response.status, response.read().decode()

    def spent(self):
        assert self.bill.wait_until_idle(60)
        return self.bill.spent()


@pytest.fixture
def caller():
    made = []

    def make(*args, **keys):
        made.append(Caller(*args, **keys))
        return made[-1]

    yield make
    for each in made:
        each.is_stopped = True
        each.gateway.close()
