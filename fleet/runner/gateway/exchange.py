"""One request of a job's, from its head to the last byte of its response."""

import contextlib
import functools
import io
import json
import select
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import NamedTuple, TypeVar

import h11

from fleet.agents.api_errors import http_error
from fleet.agents.data import Data
from fleet.agents.prices import Prices
from fleet.agents.provider import Conclusion
from fleet.runner.gateway.bill import Bill, BillEntry
from fleet.runner.gateway.endpoint import Connections, Endpoint, RealLogin
from fleet.runner.gateway.requests import (
    LARGEST_BODY,
    ModelRequest,
    Operation,
    Refusal,
    needs_research,
    operation_of,
    read_model_request,
)
from fleet.runner.gateway.usage import Served, UsageReader
from fleet.runner.secrets import Secrets
from fleet.sandbox.network.proxy import HOP_BY_HOP, Headers, Peer

_NOT_PASSED = {*HOP_BY_HOP, b"transfer-encoding", b"alt-svc"}
_LARGEST_ERROR = 2**20
_TICK = 5.0  # seconds between looks at whether the job still waits for a silent endpoint
_SEND_SECONDS = 300.0
# How long a silent endpoint is waited for once the job has hung up. It stops a stream then, and bills any other answer.
_PATIENCE = {True: 30.0, False: 600.0}

T = TypeVar("T")


class Shared(NamedTuple):
    """What all of a job's exchanges share."""

    login: RealLogin
    connections: Connections
    bill: Bill
    prices: Prices
    secrets: Secrets
    has_web: bool
    is_granted: Callable[[Endpoint], bool]  # whether the plan opens that host to the job anyway
    on_answer: Callable[[Conclusion | None], None]  # told of each answer of a model's: what went wrong, if anything


class Exchange:
    """Vets a request, forwards it under the user's login, and counts its response while passing it back."""

    def __init__(self, shared: Shared, client: Peer, head: h11.Request, endpoints: list[Endpoint], url: str) -> None:
        """`endpoints` are those on the host that the job asked, and `url` is the path and the query there."""
        self._shared, self._client, self._head, self._endpoints = shared, client, head, endpoints
        self._endpoint = endpoints[0]
        self._method = head.method.decode()
        self._path, _, self._query = url.partition("?")
        self._streams = True
        self._left_at: float | None = None  # when the job was seen to have hung up

    def run(self) -> None:
        """Raises Refusal if nothing has been answered, and OSError or h11.ProtocolError if either side broke off."""
        shared, headers = self._shared, self._head.headers.raw_items()
        below = (self._path[len(each.path) :] for each in self._endpoints if self._path.startswith(each.path))
        operation = next(filter(None, (operation_of(self._method, path) for path in below)), None)
        if self._header(b"upgrade") == "websocket":  # on this status, the CLIs use POST at once
            raise Refusal("The gateway refused a WebSocket, which it cannot count.", HTTPStatus.UPGRADE_REQUIRED)
        if operation is None:
            return self._pass_unknown(headers)
        if operation.needs_web and not shared.has_web:
            raise needs_research(self._name)
        headers, query = shared.login.added(headers, self._query, operation.format)
        headers = [each for each in headers if each[0].lower() != b"accept-encoding"]
        headers.append((b"Accept-Encoding", b"identity"))  # or its usage could not be read
        if self._method != "POST":
            return self._forward(headers, query, self._read_body())
        is_free = not (operation.is_billed or operation.needs_web)
        with shared.bill.slot(is_free=is_free) as has_waited:  # before the body is read, so that few are in memory
            return self._ask(operation, headers, query, has_waited)

    @property
    def _name(self) -> str:
        return f"{self._method[:20]} {self._endpoint.authority}{self._path[:200]}"

    @property
    def _has_hung_up(self) -> bool:
        """Whether the job has given up a request. While it waits, a client sends nothing but its goodbye."""
        return bool(select.select([self._client.sock], [], [], 0)[0])

    def _header(self, name: bytes) -> str:
        return b", ".join(value for key, value in self._head.headers if key == name).decode("latin-1").lower()

    def _pass_unknown(self, headers: Headers) -> None:
        """Pass on, without the user's login, a request that the job could make to any other host that it may reach."""
        query = self._query
        if not self._shared.is_granted(self._endpoint):
            if not (self._shared.has_web and self._method in ("GET", "HEAD")):
                raise Refusal(f"The gateway refused {self._name}, which is not a path that it knows.")
            headers, query = self._shared.login.removed(headers, query)
        self._forward(headers, query, self._read_body(), is_plain=True)

    def _ask(self, operation: Operation, headers: Headers, query: str, has_waited: bool) -> None:
        shared, body = self._shared, self._read_body()
        if has_waited and self._has_hung_up:
            raise ConnectionAbortedError("nobody would read the answer")
        asked = read_model_request(self._path, body, self._header(b"content-encoding"), web=shared.has_web)
        if not (operation.is_billed and operation.format):
            return self._forward(headers, query, body)
        self._streams = asked.streams
        with self._connected() as server, shared.bill.entry(asked) as entry:
            self._send(server, headers, query, body)
            del body
            if not shared.prices.is_known(asked.model):  # while the model thinks
                threading.Thread(target=shared.prices.rates, args=(asked.model,), daemon=True).start()
            response = self._answer_to(asked, entry, server)
            if response.status_code >= 300:
                return self._pass_error(server, response, shared.on_answer)
            shared.on_answer(None)
            return self._pass_counted(server, response, entry, UsageReader(operation.format))

    def _forward(self, headers: Headers, query: str, body: bytes, *, is_plain: bool = False) -> None:
        """Forward a request that costs nothing. If it `is_plain`, it has no login of the user's."""
        with self._connected() as server:
            self._send(server, headers, query, body)
            response = self._patiently(server.receive_response)
            if response.status_code >= 300 and not is_plain:
                self._pass_error(server, response)
                return
            self._client.send(self._head_of(response))
            for data, is_last in self._body_of(server):
                self._pass(data, is_last)

    def _read_body(self) -> bytes:
        client, body = self._client, io.BytesIO()
        if client.http.they_are_waiting_for_100_continue:
            client.send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := client.receive(), h11.Data):
            body.write(event.data)
            if body.tell() > LARGEST_BODY:
                raise Refusal(f"The gateway refused a request of more than {LARGEST_BODY >> 20} MB.")
        return body.getvalue()

    @contextlib.contextmanager
    def _connected(self) -> Iterator[Peer]:
        """Lend a connection to the endpoint. If that fails before its answer has begun, the job gets a 502."""
        try:
            with self._shared.connections.to(self._endpoint) as server:
                yield server
        except (OSError, h11.ProtocolError) as error:
            if self._client.http.our_state is not h11.SEND_RESPONSE:
                raise
            why = error if isinstance(error, OSError) else "the connection ended, or its answer is not HTTP"
            raise Refusal(
                f"{self._endpoint.target} did not answer the gateway: {why}.", HTTPStatus.BAD_GATEWAY
            ) from None

    def _send(self, server: Peer, headers: Headers, query: str, body: bytes) -> None:
        endpoint, url = self._endpoint, self._path + (f"?{query}" if query else "")
        headers = [each for each in headers if each[0].lower() not in (*_NOT_PASSED, b"content-length")]
        headers += [(b"Content-Length", b"%d" % len(body))] if body or self._method == "POST" else []
        if not endpoint.is_secure and (proxy := self._shared.connections.proxy_for(endpoint)):
            url, headers = f"http://{endpoint.authority}{url}", headers + proxy.headers
        server.sock.settimeout(_SEND_SECONDS)
        server.send(
            h11.Request(method=self._method, target=url, headers=[(b"Host", endpoint.authority.encode()), *headers])
        )
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):  # it may have answered early
            server.send(h11.Data(data=body))
            server.send(h11.EndOfMessage())
        server.sock.settimeout(_TICK)

    def _answer_to(self, asked: ModelRequest, entry: BillEntry, server: Peer) -> h11.Response:
        """Wait for the head of a model's response. If the gateway gives up, the vendor may still bill the input."""
        bill = self._shared.bill
        try:
            return self._patiently(server.receive_response)
        except (OSError, h11.ProtocolError) as error:
            if isinstance(error, TimeoutError) or (self._shared.connections.is_closed and not asked.streams):
                bill.record(entry, Served(usage=bill.estimate_input(asked), is_estimate=True))
            raise

    def _pass_counted(self, server: Peer, response: h11.Response, entry: BillEntry, reader: UsageReader) -> None:
        """Pass a model's response back as it comes. If the job hangs up, a stream is cut, unless it is at its cap."""
        bill = self._shared.bill
        sent = bill.estimate_input(entry.asked)
        try:
            self._unless_gone(lambda: self._client.send(self._head_of(response)))
            for data, is_last in self._body_of(server):
                reader.feed(data, is_last)
                bill.record(entry, reader.total(sent) if reader.has_ended else reader.served)
                self._unless_gone(functools.partial(self._pass, data, is_last))
                if self._left_at and self._streams and not is_last and bill.limit_reached() != "budget":
                    break
        finally:
            reader.feed(b"", is_last=True)
            bill.record(entry, reader.total(sent))

    def _pass_error(
        self, server: Peer, response: h11.Response, tell: Callable[[Conclusion], None] = lambda _: None
    ) -> None:
        """Tell `tell` what an error means, and pass it back. It is read whole, since it may quote the key."""
        if response.status_code < 400:
            raise Refusal(f"The gateway refused a redirect ({response.status_code}) in answer to {self._name}.")
        body = b""
        for data, _ in self._body_of(server):
            body += data
            if len(body) > _LARGEST_ERROR:
                break
        body = self._shared.secrets.redact(body)
        tell(_meaning_of(response, body))
        self._client.send(self._head_of(response, length=len(body)))
        self._pass(body if self._method != "HEAD" else b"", is_last=True)

    def _head_of(self, response: h11.Response, length: int | None = None) -> h11.Response:
        redact = self._shared.secrets.redact
        is_chunked = any(name == b"transfer-encoding" for name, _ in response.headers)
        dropped = _NOT_PASSED | {b"content-length"} if is_chunked or length is not None else _NOT_PASSED
        headers = [(name, redact(value)) for name, value in response.headers.raw_items() if name.lower() not in dropped]
        headers += [] if length is None else [(b"Content-Length", b"%d" % length)]
        return h11.Response(status_code=response.status_code, reason=redact(response.reason), headers=headers)

    def _body_of(self, server: Peer) -> Iterator[tuple[bytes, bool]]:
        """Yield all that has arrived of a body, and whether that is its end, each time that something arrives."""
        event = None
        while not isinstance(event, h11.EndOfMessage):
            event, pieces = self._patiently(server.receive), []
            try:
                while isinstance(event, h11.Data):
                    pieces.append(event.data)
                    event = server.http.next_event()
            finally:  # what came before a fault is still passed on
                yield b"".join(pieces), isinstance(event, h11.EndOfMessage)

    def _pass(self, data: bytes, is_last: bool) -> None:
        if data:
            self._client.send(h11.Data(data=data))
        if is_last:
            self._client.send(h11.EndOfMessage())

    def _unless_gone(self, send: Callable[[], None]) -> None:
        """Send something to the job, or note that it has hung up."""
        if self._left_at is None:
            try:
                send()
            except OSError:
                self._left_at = time.monotonic()

    def _patiently(self, receive: Callable[[], T]) -> T:
        """Wait for the endpoint for as long as the job does, and then a while. Raises TimeoutError after that."""
        began = time.monotonic()
        while True:
            try:
                return receive()
            except TimeoutError as error:
                if error.errno:  # the kernel's, and not the tick
                    raise
                if self._left_at is None and self._has_hung_up:
                    self._left_at = time.monotonic()
                if self._left_at and time.monotonic() - max(self._left_at, began) >= _PATIENCE[self._streams]:
                    raise


def _meaning_of(response: h11.Response, body: bytes) -> Conclusion:
    error = http_error(response.status_code, body.decode(errors="replace"))
    wait = Data.parse(dict(response.headers).get(b"retry-after", b"")).number
    return error._replace(retry_at=time.time() + wait) if wait and error.cause == "rate_limit" else error


def refuse(client: Peer, status: HTTPStatus, message: str) -> None:
    """Answer with an error that every vendor's SDK shows. Only after a 502 do they try again."""
    retries = status == HTTPStatus.BAD_GATEWAY
    error = {"type": "api_error" if retries else "invalid_request_error", "code": status, "message": message}
    body = json.dumps({"type": "error", "error": error}).encode()
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body))), ("Connection", "close")]
    headers.append(("X-Should-Retry", str(retries).lower()))
    client.send(h11.Response(status_code=status, reason=status.phrase, headers=headers))
    client.send(h11.Data(data=body))
    client.send(h11.EndOfMessage())
    client.hang_up()
