"""HTTP/1.1 on a socket, by way of h11, and plain copying between two sockets."""

import contextlib
import socket
import threading
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

import h11

from fleet.sandbox.network.policy import Target, split_authority, url_target

Headers = list[tuple[bytes, bytes]]

_CHUNK = 64 * 1024
_LONGEST_HEAD = 64 * 1024
_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"te", b"upgrade", b"expect", b"host"),
    *(b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
}


class Peer:
    """One end of an HTTP conversation."""

    def __init__(self, sock: socket.socket, our_role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.sock = sock
        self.http = h11.Connection(our_role, max_incomplete_event_size=_LONGEST_HEAD)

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
        """Read on for a while: closing with data unread resets the connection, and the answer is lost."""
        self.sock.shutdown(socket.SHUT_WR)
        self.sock.settimeout(2)
        for _ in range(1024):
            if not self.sock.recv(_CHUNK):
                return


class Request(NamedTuple):
    """What a job asks of the proxy."""

    target: Target
    head: h11.Request
    authority: str = ""  # this and `path` are empty for CONNECT
    path: str = ""


def read_request(client: Peer) -> Request:
    """Raises ValueError for anything but CONNECT or a request for an absolute http URL."""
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
        return Request(Target(host, port), head)
    url = urlsplit(text)
    if url.scheme != "http":
        raise ValueError("use CONNECT, or an absolute http:// URL")
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    return Request(url_target(text), head, url.netloc.rpartition("@")[2], path)


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """The headers to pass on. A connection carries one request, so that each is vetted."""
    headers = list(headers)
    chunked = any(name.lower() == b"transfer-encoding" for name, _ in headers)
    dropped = _HOP_BY_HOP | {b"content-length"} if chunked else _HOP_BY_HOP
    return [*(header for header in headers if header[0].lower() not in dropped), (b"Connection", b"close")]


def splice(one: socket.socket, other: socket.socket) -> None:
    """Copy both ways until both are done."""
    back = threading.Thread(target=_copy, args=(other, one), name="exit", daemon=True)
    back.start()
    _copy(one, other)
    back.join()


def shut(sock: socket.socket) -> None:
    """Unlike closing, this wakes a thread that is blocked on the socket."""
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


def _copy(source: socket.socket, sink: socket.socket) -> None:
    try:
        while data := source.recv(_CHUNK):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        shut(sink)
