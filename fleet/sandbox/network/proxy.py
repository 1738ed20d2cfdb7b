"""Serves one connection from a job: vets where it goes, reports it, and carries it there."""

import contextlib
import socket
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus

import h11

from fleet.sandbox.network.policy import Policy, Refused, Target
from fleet.sandbox.network.upstream import Upstream, upstream_for
from fleet.sandbox.network.wire import Peer, Request, end_to_end, read_request, splice
from fleet.sandbox.rights import Connection

Dialer = Callable[[Target], contextlib.AbstractContextManager[socket.socket]]

_HEAD_TIMEOUT = 60.0


class Proxy:
    def __init__(
        self, policy: Policy, launcher: Mapping[str, str], report: Callable[[Connection], None], dial: Dialer
    ) -> None:
        self._policy = policy
        self._launcher = launcher
        self._report = report
        self._dial = dial

    def forward(self, sock: socket.socket, port: int) -> None:
        """Plain TCP to a port on this machine's loopback."""
        target = Target("localhost", port)
        self._report(Connection(*target, None))
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            splice(sock, self._connect(stack, target))

    def serve(self, sock: socket.socket) -> None:
        """One HTTP request. Whatever the job sends, this answers or hangs up, and never raises."""
        client = Peer(sock, h11.SERVER)
        with contextlib.suppress(OSError, h11.ProtocolError):
            sock.settimeout(_HEAD_TIMEOUT)
            try:
                request = read_request(client)
            except ValueError as error:
                _answer(client, HTTPStatus.BAD_REQUEST, str(error))
                return
            sock.settimeout(None)  # a model may think for a long time
            try:
                self._carry(client, request)
            except Refused as refusal:
                _answer(client, HTTPStatus.FORBIDDEN, str(refusal))
            except (OSError, h11.ProtocolError) as error:
                _answer(client, HTTPStatus.BAD_GATEWAY, f"{request.target} did not answer: {error}")

    def _route(self, request: Request) -> tuple[Sequence[str], Upstream | None]:
        target, refusal = request.target, None
        try:
            secure = not request.path and target.port != 80  # some clients tunnel plain HTTP too
            return self._policy.vet(target), upstream_for(target, secure, self._launcher)
        except Refused as error:
            refusal = str(error)
            raise
        finally:
            self._report(Connection(*target, refusal))

    def _carry(self, client: Peer, request: Request) -> None:
        addresses, upstream = self._route(request)
        with contextlib.ExitStack() as stack:
            if upstream and request.path and not addresses:
                server = self._connect(stack, upstream.address)
                _exchange(client, request, server, upstream)
                return
            server = self._connect(stack, request.target, addresses, upstream)
            if request.path:
                _exchange(client, request, server, None)
                return
            client.receive()  # the end of the CONNECT request
            client.send(h11.Response(status_code=200, reason=b"Connection established", headers=[]))
            server.sendall(client.http.trailing_data[0])
            splice(client.sock, server)

    def _connect(
        self,
        stack: contextlib.ExitStack,
        target: Target,
        addresses: Sequence[str] = (),
        upstream: Upstream | None = None,
    ) -> socket.socket:
        """To the first vetted address that answers, never to the name, which could resolve anew."""
        hosts = addresses or (("127.0.0.1", "::1") if target.host == "localhost" else (target.host,))
        errors = []
        for host in hosts:
            try:
                if upstream is None:
                    return stack.enter_context(self._dial(Target(host, target.port)))
                server = self._connect(stack, upstream.address)
                _tunnel(server, Target(host, target.port), upstream)
                return server
            except OSError as error:
                errors.append(error)
        raise errors[0]


def _tunnel(sock: socket.socket, target: Target, upstream: Upstream) -> None:
    proxy = Peer(sock, h11.CLIENT)
    headers = [(b"Host", str(target).encode()), *upstream.headers]
    proxy.send(h11.Request(method="CONNECT", target=str(target), headers=headers))
    proxy.send(h11.EndOfMessage())
    status = proxy.receive_response(chunk=1).status_code  # what follows the head belongs to the job
    if status // 100 != 2:
        raise ConnectionError(f"your proxy at {upstream.address} said {status}")


def _exchange(client: Peer, request: Request, sock: socket.socket, upstream: Upstream | None) -> None:
    """Pass one request on and its response back, each body as it comes."""
    server = Peer(sock, h11.CLIENT)
    headers = [(b"Host", request.authority.encode()), *end_to_end(request.head.headers.raw_items())]
    url = request.path
    if upstream:
        url, headers = f"http://{request.authority}{url}", headers + upstream.headers
    server.send(h11.Request(method=request.head.method, target=url, headers=headers))
    if client.http.they_are_waiting_for_100_continue:
        client.send(h11.InformationalResponse(status_code=100, headers=[]))
    with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # the server may have answered early
        client.copy_body(server)
    response = server.receive_response()
    headers = end_to_end(response.headers.raw_items())
    client.send(h11.Response(status_code=response.status_code, reason=response.reason, headers=headers))
    server.copy_body(client)


def _answer(client: Peer, status: HTTPStatus, message: str) -> None:
    """The message is in the status line too, which is all that many clients show of a failed CONNECT."""
    text = f"fleet: {message}".encode("unicode_escape")
    headers = [
        ("Content-Type", "text/plain"),
        ("Content-Length", str(len(text) + 1)),
        ("Connection", "close"),
    ]
    client.send(h11.Response(status_code=status, reason=text, headers=headers))
    client.send(h11.Data(data=text + b"\n"))
    client.send(h11.EndOfMessage())
    client.hang_up()
