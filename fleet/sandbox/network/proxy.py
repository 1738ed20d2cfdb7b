"""The HTTP proxy that vets, reports and carries each of a job's connections, by way of the user's proxy if any."""

import base64
import contextlib
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from ipaddress import ip_network
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import h11

from fleet.sandbox.network.policy import (
    NetworkPolicy,
    Refused,
    Target,
    as_address,
    is_loopback,
    split_authority,
    url_target,
)
from fleet.sandbox.rights import Connection, Interceptor

Headers = list[tuple[bytes, bytes]]

_CHUNK = 64 * 1024
_LONGEST_HEAD = 64 * 1024
HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"te", b"upgrade", b"expect", b"host"),
    *(b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
}
Dialer = Callable[[Target], contextlib.AbstractContextManager[socket.socket]]

_HEAD_TIMEOUT = 60.0


class Peer:
    """One end of an HTTP conversation."""

    def __init__(self, sock: socket.socket, our_role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.sock = sock
        self.http = h11.Connection(our_role, max_incomplete_event_size=_LONGEST_HEAD)

    @property
    def is_done(self) -> bool:
        """Whether a request and its response are complete, and the connection can carry another."""
        return self.http.our_state is h11.DONE and self.http.their_state is h11.DONE

    def receive(self, chunk: int = _CHUNK) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(self.sock.recv(chunk))
        return event

    def send(self, event: h11.Event) -> None:
        self.sock.sendall(self.http.send(event) or b"")

    def receive_response(self, chunk: int = _CHUNK) -> h11.Response:
        while isinstance(event := self.receive(chunk), h11.InformationalResponse):
            pass
        if not isinstance(event, h11.Response):
            raise ConnectionError("it closed the connection without an answer")
        return event

    def copy_body(self, to: "Peer") -> None:
        while isinstance(event := self.receive(), h11.Data):
            to.send(event)
        to.send(h11.EndOfMessage())

    def hang_up(self) -> None:
        """Stop sending, and read on for a while: closing with data unread resets the connection, losing the answer."""
        self.sock.shutdown(socket.SHUT_WR)
        self.sock.settimeout(2)
        for _ in range(1024):
            if not self.sock.recv(_CHUNK):
                return


class ProxyRequest(NamedTuple):
    target: Target
    head: h11.Request
    authority: str = ""  # this and `path` are empty for CONNECT
    path: str = ""


def read_request(client: Peer) -> ProxyRequest:
    """Read a CONNECT, or a request for an absolute http URL. Raises ValueError for anything else."""
    try:
        head = client.receive()
    except h11.RemoteProtocolError as error:
        raise ValueError("the request is malformed or its headers are too long") from error
    if not isinstance(head, h11.Request):
        raise ValueError("there is no request")
    text = head.target.decode("ascii")
    if head.method == b"CONNECT":
        host, port = split_authority(text)
        if port is None:
            raise ValueError("CONNECT needs host:port")
        return ProxyRequest(Target(host, port), head)
    url = urlsplit(text)
    if url.scheme != "http":
        raise ValueError("use CONNECT, or an absolute http:// URL")
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    return ProxyRequest(url_target(text), head, url.netloc.rpartition("@")[2], path)


def end_to_end(headers: Headers) -> Headers:
    """Return the headers to pass on. They close the connection after one request, so that each request is vetted."""
    chunked = any(name.lower() == b"transfer-encoding" for name, _ in headers)
    dropped = HOP_BY_HOP | {b"content-length"} if chunked else HOP_BY_HOP
    return [*(header for header in headers if header[0].lower() not in dropped), (b"Connection", b"close")]


def splice(one: socket.socket, other: socket.socket) -> None:
    """Copy both ways until both are done."""
    back = threading.Thread(target=_copy, args=(other, one), name="exit", daemon=True)
    back.start()
    _copy(one, other)
    back.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    try:
        while data := source.recv(_CHUNK):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)  # unlike closing, this wakes a thread that is blocked on the socket


class Upstream(NamedTuple):
    """The launcher's own proxy, through which this one chains. Its credentials never enter the sandbox."""

    address: Target
    headers: Headers  # to add to each request


def upstream_for(target: Target, secure: bool, launcher: Mapping[str, str]) -> Upstream | None:
    """Return the proxy that the launcher would use for `target`, or None if it would connect directly."""
    name = "HTTPS_PROXY" if secure else "HTTP_PROXY"
    url = _variable(launcher, name)
    if not url or is_loopback(target.host) or _bypasses(target, _variable(launcher, "NO_PROXY")):
        return None
    url = url if "://" in url else f"http://{url}"
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme == "http":
            login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
            headers = [(b"Proxy-Authorization", b"Basic " + login)] if parts.username else []
            return Upstream(url_target(url), headers)
    raise Refused(
        f"{target.host} cannot be reached, because {name} is not an http:// proxy. "
        "Set it to one, or add the host to NO_PROXY."
    )


def _variable(launcher: Mapping[str, str], name: str) -> str:
    return launcher.get(name.lower()) or launcher.get(name, "")


def _bypasses(target: Target, no_proxy: str) -> bool:
    address = as_address(target.host)
    for entry in no_proxy.replace(",", " ").split():
        if entry == "*":
            return True
        with contextlib.suppress(ValueError):
            if address is not None and address in ip_network(entry, strict=False):
                return True
        with contextlib.suppress(ValueError):
            host, port = split_authority(entry.lstrip("*."))
            if f".{target.host}".endswith(f".{host}") and port in (None, target.port):
                return True
    return False


class Proxy:
    """Serves one job's connections, each in the thread that calls it."""

    def __init__(
        self,
        policy: NetworkPolicy,
        launcher: Mapping[str, str],
        report: Callable[[Connection], None],
        dial: Dialer,
        interceptor: Interceptor | None = None,
    ) -> None:
        self._policy = policy
        self._launcher = launcher
        self._report = report
        self._dial = dial
        self._interceptor = interceptor

    def forward(self, sock: socket.socket, port: int) -> None:
        """Carry plain TCP to a port on this machine's loopback."""
        target = Target("localhost", port)
        if self._interceptor and self._interceptor.takes(*target):
            self._interceptor.serve(sock, *target)
            return
        self._report(Connection(*target, None))
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            splice(sock, self._connect(stack, target))

    def serve(self, sock: socket.socket) -> None:
        """Serve one HTTP request. Whatever the job sends, this answers or hangs up, and never raises."""
        client = Peer(sock, h11.SERVER)
        with contextlib.suppress(OSError, h11.ProtocolError):
            sock.settimeout(_HEAD_TIMEOUT)
            try:
                request = read_request(client)
            except ValueError as error:
                _answer(client, HTTPStatus.BAD_REQUEST, str(error))
                return
            sock.settimeout(None)  # a model may think for a long time
            if self._interceptor and self._interceptor.takes(*request.target):
                self._interceptor.serve(sock, *request.target, _hand_over(client, request))
                return
            try:
                self._carry(client, request)
            except Refused as refusal:
                _answer(client, HTTPStatus.FORBIDDEN, str(refusal))
            except (OSError, h11.ProtocolError) as error:
                _answer(client, HTTPStatus.BAD_GATEWAY, f"{request.target} did not answer: {error}")

    def _route(self, request: ProxyRequest) -> tuple[Sequence[str], Upstream | None]:
        """Vet and report a request. Return the addresses that it may use, and the upstream proxy if any."""
        target, refusal = request.target, None
        try:
            secure = not request.path and target.port != 80  # some clients tunnel plain HTTP too
            return self._policy.vet(target), upstream_for(target, secure, self._launcher)
        except Refused as error:
            refusal = str(error)
            raise
        finally:
            self._report(Connection(*target, refusal))

    def _carry(self, client: Peer, request: ProxyRequest) -> None:
        addresses, upstream = self._route(request)
        with contextlib.ExitStack() as stack:
            if upstream and request.path and not addresses:
                _exchange(client, request, self._connect(stack, upstream.address), upstream)
                return
            server = self._connect(stack, request.target, addresses, upstream)
            if request.path:
                _exchange(client, request, server, None)
                return
            _accept_connect(client)
            server.sendall(client.http.trailing_data[0])
            splice(client.sock, server)

    def _connect(
        self,
        stack: contextlib.ExitStack,
        target: Target,
        addresses: Sequence[str] = (),
        upstream: Upstream | None = None,
    ) -> socket.socket:
        """Connect to the first vetted address that answers, and never to the name, which could resolve anew."""
        hosts = addresses or (("127.0.0.1", "::1") if target.host == "localhost" else (target.host,))
        errors = []
        for host in hosts:
            try:
                if upstream is None:
                    return stack.enter_context(self._dial(Target(host, target.port)))
                server = self._connect(stack, upstream.address)
                tunnel(server, Target(host, target.port), upstream)
                return server
            except OSError as error:
                errors.append(error)
        raise errors[0]


def _accept_connect(client: Peer) -> None:
    client.receive()  # the end of the request
    client.send(h11.Response(status_code=200, reason=b"Connection established", headers=[]))


def _hand_over(client: Peer, request: ProxyRequest) -> bytes:
    """Leave the connection as if it led to the server itself, and return what that would have received so far."""
    if not request.path:
        _accept_connect(client)
        return b""
    headers = [*request.head.headers.raw_items(), (b"Connection", b"close")]  # its next may be for another host
    head = h11.Request(
        method=request.head.method,
        target=request.path,
        headers=[(b"Host", request.authority.encode()), *(each for each in headers if each[0].lower() != b"host")],
    )
    return h11.Connection(h11.CLIENT).send(head) + client.http.trailing_data[0]


def tunnel(sock: socket.socket, target: Target, upstream: Upstream) -> None:
    """Have the user's proxy, which `sock` leads to, connect it to `target`."""
    proxy = Peer(sock, h11.CLIENT)
    headers = [(b"Host", str(target).encode()), *upstream.headers]
    proxy.send(h11.Request(method="CONNECT", target=str(target), headers=headers))
    proxy.send(h11.EndOfMessage())
    status = proxy.receive_response(chunk=1).status_code  # what follows the head belongs to the job
    if status // 100 != 2:
        raise ConnectionError(f"your proxy at {upstream.address} said {status}")


def _exchange(client: Peer, request: ProxyRequest, sock: socket.socket, upstream: Upstream | None) -> None:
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
    """Send an error response. The message is in the status line too, since many clients show no more of a CONNECT."""
    text = f"fleet: {message}".encode("unicode_escape")
    headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(text) + 1)), ("Connection", "close")]
    client.send(h11.Response(status_code=status, reason=text, headers=headers))
    client.send(h11.Data(data=text + b"\n"))
    client.send(h11.EndOfMessage())
    client.hang_up()
