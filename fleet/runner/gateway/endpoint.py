"""The gateway's side towards the model's endpoint: verified connections, and the real login."""

import contextlib
import functools
import re
import socket
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import unquote_plus, urlsplit

import certifi
import h11

from fleet.agents.provider import PLACEHOLDER, Route
from fleet.base.errors import FleetError
from fleet.runner.gateway.requests import Refusal, WireFormat
from fleet.sandbox.network.policy import Refused, Target, url_target
from fleet.sandbox.network.proxy import Headers, Peer, Upstream, tunnel, upstream_for

_LOGIN_HEADERS = (b"authorization", b"x-api-key", b"x-goog-api-key", b"api-key")
_USUAL_HEADER = {"messages": b"x-api-key", "gemini": b"x-goog-api-key"}
_LOGIN_PARAMETER = re.compile(r"\$?(api[-_]?)?key|(access|oauth|bearer)_token", re.IGNORECASE)
_CONNECT_SECONDS, _PREPARE_SECONDS = 20.0, 2.0
_IDLE_SECONDS = 30.0  # an older connection may have been dropped on the way, in silence


class Endpoint(NamedTuple):
    """One base URL of a job's model."""

    target: Target
    is_secure: bool
    authority: str  # as a Host header spells it
    path: str  # without a slash at its end

    @classmethod
    def at(cls, url: str) -> "Endpoint":
        parts = urlsplit(url)
        return cls(url_target(url), parts.scheme == "https", parts.netloc, parts.path.rstrip("/"))


class RealLogin:
    """Puts the user's login in the place of whatever login a request has."""

    def __init__(self, route: Route) -> None:
        self._key = route.key.strip().encode()
        self._headers = [(name.encode(), value.strip().encode()) for name, value in route.headers]
        self._names = {*_LOGIN_HEADERS, b"cookie", *(name.lower() for name, _ in self._headers)}
        try:
            h11.Request(method="GET", target="/", headers=[(b"Host", b"a"), (b"Key", self._key), *self._headers])
        except h11.LocalProtocolError:  # its message would quote the key
            raise FleetError("the model's key holds a character that no header may, such as a line break") from None

    def removed(self, headers: Headers, query: str) -> tuple[Headers, str]:
        """Return a request's headers and query without any login."""
        kept = (each for each in query.split("&") if not _LOGIN_PARAMETER.fullmatch(unquote_plus(each.split("=")[0])))
        return [header for header in headers if header[0].lower() not in self._names], "&".join(kept)

    def added(self, headers: Headers, query: str, format: WireFormat | None) -> tuple[Headers, str]:
        """Return them with the user's. The key goes only into a login header: a vendor may quote any other back."""
        marked = {name.lower() for name, value in headers if PLACEHOLDER.encode() in value}
        names = [name for name in _LOGIN_HEADERS if name in marked] or [
            _USUAL_HEADER.get(format or "", b"authorization")
        ]
        fixed = {name.lower() for name, _ in self._headers}
        names = [name for name in names if self._key and name not in fixed]
        keys = [(name, b"Bearer " + self._key if name == b"authorization" else self._key) for name in names]
        headers, query = self.removed(headers, query)
        return [*headers, *keys, *self._headers], query


class Connections:
    """The gateway's connections to its endpoints, by way of the user's proxy if any. An idle one is used again."""

    def __init__(self, authorities: tuple[str, ...], launcher: Mapping[str, str]) -> None:
        self.is_closed = False
        self._authorities, self._launcher = authorities, launcher
        self._lock = threading.Lock()
        self._busy: set[Peer] = set()
        self._idle: dict[Peer, tuple[Target, float]] = {}  # to where, and since when
        self._preparing: threading.Thread | None = None

    @functools.cached_property
    def tls(self) -> ssl.SSLContext:
        """What verifies an endpoint: the system's authorities, Mozilla's as in Node, and the user's own."""
        context = ssl.create_default_context()
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many a company's CA fails it, and no CLI asks for it
        for path in (certifi.where(), *self._authorities):
            context.load_verify_locations(path)
        return context

    def proxy_for(self, endpoint: Endpoint) -> Upstream | None:
        try:
            return upstream_for(endpoint.target, endpoint.is_secure, self._launcher)
        except Refused as error:
            raise Refusal(str(error)) from None

    def prepare(self, endpoint: Endpoint) -> None:
        """Begin to connect, unless a connection is idle, so that two handshakes take the time of one."""

        def connect() -> None:
            with contextlib.suppress(OSError, Refusal):  # the request itself will meet that again
                self._put_back(Peer(self._connect(endpoint), h11.CLIENT), endpoint.target)

        with self._lock:
            if not (self._idle or (self._preparing and self._preparing.is_alive())):
                self._preparing = threading.Thread(target=connect, daemon=True)
                self._preparing.start()

    @contextlib.contextmanager
    def to(self, endpoint: Endpoint) -> Iterator[Peer]:
        """Lend a connection for one request. Raises OSError, or Refusal if the endpoint cannot be trusted."""
        if self._preparing:
            self._preparing.join(_PREPARE_SECONDS)
        server = self._take_idle(endpoint.target) or Peer(self._connect(endpoint), h11.CLIENT)
        try:
            with self._lock:
                if self.is_closed:
                    raise ConnectionAbortedError("the job has ended")
                self._busy.add(server)
            yield server
        finally:
            if server.is_done:
                server.http.start_next_cycle()
            self._put_back(server, endpoint.target)

    def close(self) -> None:
        """Cut every connection, which wakes the threads that wait on them."""
        with self._lock:
            self.is_closed = True
            for server in self._busy:
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(server.sock, socket.SHUT_RDWR)  # below TLS, which another thread is in
            while self._idle:
                self._idle.popitem()[0].sock.close()

    def _put_back(self, server: Peer, target: Target) -> None:
        with self._lock:
            self._busy.discard(server)
            if server.http.our_state is h11.IDLE and not self.is_closed:
                self._idle[server] = target, time.monotonic()
            else:
                server.sock.close()

    def _take_idle(self, target: Target) -> Peer | None:
        with self._lock:
            for server, (to, since) in list(self._idle.items()):
                is_stale = time.monotonic() - since > _IDLE_SECONDS or _has_spoken(server.sock)
                if is_stale or to == target:
                    del self._idle[server]
                    if not is_stale:
                        return server
                    server.sock.close()
        return None

    def _connect(self, endpoint: Endpoint) -> socket.socket:
        proxy = self.proxy_for(endpoint)
        with socket.create_connection(proxy.address if proxy else endpoint.target, _CONNECT_SECONDS) as sock:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if not endpoint.is_secure:
                return sock.dup()
            if proxy:
                tunnel(sock, endpoint.target, proxy)
            try:
                return self.tls.wrap_socket(sock, server_hostname=endpoint.target.host)
            except ssl.SSLCertVerificationError as error:
                raise Refusal(
                    f"The gateway refused the certificate of {endpoint.target.host}: {error.verify_message}. "
                    "If it is your company's, name its CA's file in NODE_EXTRA_CA_CERTS or SSL_CERT_FILE."
                ) from None


def _has_spoken(sock: socket.socket) -> bool:
    """Return whether the other end of an idle connection has closed it, or has sent what nobody asked for."""
    sock.setblocking(False)
    try:
        sock.recv(1)
    except OSError as error:
        return not isinstance(error, BlockingIOError | ssl.SSLWantReadError)
    return True
