"""A job's network exit: sockets that listen where it can reach them, served by threads of the caller."""

import contextlib
import os
import select
import shlex
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from fleet.sandbox import jvm
from fleet.sandbox.network.policy import LOCALHOST, NetworkPolicy, Target
from fleet.sandbox.rights import Connection, Interceptor, Mount, Network
from fleet.sandbox.toolchains import PYTHON

if TYPE_CHECKING:
    from fleet.sandbox.network.proxy import Proxy

# Mounted at a path of its own, since a worktree may stand where the package is.
LISTENERS = Mount(os.path.join(os.path.dirname(os.path.abspath(__file__)), "listeners.py"), "/.listeners.py")
MOST_CONNECTIONS = 128  # at once; the others wait their turn
_FIRST_PROXY_PORT = 61080  # above the ports that the kernel hands out
_CONNECT_TIMEOUT = 20.0
_GRACE = 0.5  # for what a job sent just before it ended


class NetworkExit:
    """One job's proxy and forwarded ports.

    For a job with its own network, call `prepare` before the sandbox starts and `open` after. For a container call
    `listen_in`, and otherwise `listen_here`.
    """

    def __init__(
        self,
        network: Network,
        launcher: Mapping[str, str],
        on_connection: Callable[[Connection], None],
        interceptor: Interceptor | None = None,
    ) -> None:
        self._policy = NetworkPolicy(network, _resolve)
        self._reaches_sites = network.public or bool(network.hosts)
        self._launcher = launcher
        self._on_connection, self._interceptor = on_connection, interceptor
        self._port = next(p for p in range(_FIRST_PROXY_PORT, 65536) if p not in self._policy.forwarded)
        self._listeners: dict[int, socket.socket] = {}
        self._channel: socket.socket | None = None
        self._acceptor: threading.Thread | None = None
        self._wake, self._waker = socket.socketpair()
        self._changed = threading.Condition()  # guards the rest
        self._sockets: set[socket.socket] = set()
        self._serving = 0
        self._ending = self._closed = False

    @property
    def variables(self) -> dict[str, str]:
        """The variables that point a job at the proxy. Loopback bypasses it, so a job reaches its own servers."""
        url = f"http://127.0.0.1:{self._port}"
        upper = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": ",".join(LOCALHOST)}
        variables = upper | {name.lower(): value for name, value in upper.items()} | {"NODE_USE_ENV_PROXY": "1"}
        if self._reaches_sites:  # only then, since a JVM that is given options prints them
            variables |= jvm.proxy_variables("127.0.0.1", self._port)
        return variables

    def prepare(self, inherit: Callable[[int], int], listeners: str) -> str:
        """Return the shell command that opens the listening sockets inside the sandbox, before the job.

        `listeners` is the path of listeners.py there. `inherit` passes a descriptor on to the sandbox.
        """
        self._channel, inside = socket.socketpair()
        ports = [self._port, *(port for port in self._policy.forwarded if port >= 1024)]
        return shlex.join(_command(listeners, inherit(inside.detach()), 0, ports))

    def listen_here(self) -> list[int]:
        """Listen on this machine's loopback, for a job that shares it. Return the ports that the job must reach."""
        listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self._port = listener.getsockname()[1]
        self._add(listener)
        self._start_serving()
        return [self._port, *self._policy.forwarded]

    def listen_in(self, folder: str) -> list[int]:
        """Listen on a unix socket in `folder` for each port, named by its number. Return the ports."""
        ports = [self._port, *self._policy.forwarded]
        for port in ports:
            self._add(socket.create_server(f"{folder}/{port}", family=socket.AF_UNIX, backlog=512))
        self._start_serving()
        return ports

    def open(self, init_pid: Callable[[], int | None], stderr: int) -> None:
        """Take the sockets and let the job start. If the sandbox failed, there is nothing to serve."""
        if self._channel is None or not self._receive(self._channel):
            return
        if low := [port for port in self._policy.forwarded if port < 1024]:
            self._open_from_outside(low, init_pid(), stderr)
        self._start_serving()
        self._channel.send(b".")

    def close(self) -> None:
        """Stop serving and cut every connection. None is reported after this returns."""
        with self._changed:
            self._ending = True
            self._changed.notify_all()
        self._waker.close()
        if self._acceptor:
            self._acceptor.join()
        with self._changed:
            self._changed.wait_for(lambda: not self._serving, _GRACE)
            self._closed = True
            for sock in self._sockets:
                with contextlib.suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)
        for own in (self._wake, self._channel, *self._listeners.values()):
            if own:
                own.close()

    def _add(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._listeners[listener.fileno()] = listener

    def _start_serving(self) -> None:
        self._acceptor = threading.Thread(target=self._accept, name="exit", daemon=True)
        self._acceptor.start()

    def _receive(self, channel: socket.socket) -> bool:
        """Take the sockets that listeners.py sends, and return whether it sent them all."""
        while True:
            message, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
            if not descriptors:
                return message == b"."
            os.set_inheritable(descriptors[0], False)
            self._add(socket.socket(fileno=descriptors[0]))

    def _open_from_outside(self, ports: list[int], pid: int | None, stderr: int) -> None:
        """Listen on ports below 1024 in the job's network, which the job itself may not.

        If this fails, the job's stderr says so, and the ports are still reachable through the proxy.
        """
        if pid is None:
            return
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                command = _command(LISTENERS.source, theirs.fileno(), pid, ports)
                helper = subprocess.Popen(command, stderr=stderr, pass_fds=[theirs.fileno()])
            self._receive(ours)
            helper.wait()

    def _accept(self) -> None:
        """Serve each connection in a thread, until the job has ended and none is left waiting."""
        poll = select.poll()
        for descriptor in (self._wake.fileno(), *self._listeners):
            poll.register(descriptor, select.POLLIN)
        proxy = None
        while waiting := [self._listeners[fd] for fd, _ in poll.poll() if fd in self._listeners]:
            proxy = proxy or self._make_proxy()
            for listener in waiting:
                with self._changed:
                    self._changed.wait_for(lambda: self._serving < MOST_CONNECTIONS or self._ending)
                    if self._serving >= MOST_CONNECTIONS:
                        return
                    try:
                        sock, _ = listener.accept()
                    except OSError:  # out of descriptors, or the client gave up
                        if self._ending:
                            return
                        self._changed.wait(0.1)
                        continue
                    self._serving += 1
                threading.Thread(target=self._serve, args=(proxy, sock), name="exit", daemon=True).start()

    def _make_proxy(self) -> "Proxy":
        from fleet.sandbox.network.proxy import Proxy  # h11 is slow to import, so it waits for a connection

        return Proxy(self._policy, self._launcher, self._report, self._dial, self._interceptor)

    def _serve(self, proxy: "Proxy", sock: socket.socket) -> None:
        try:
            with contextlib.suppress(OSError), self._tracked(sock):
                address = sock.getsockname()
                port = int(os.path.basename(address)) if sock.family == socket.AF_UNIX else address[1]
                if port == self._port:
                    proxy.serve(sock)
                else:
                    proxy.forward(sock, port)
        finally:
            with self._changed:
                self._serving -= 1
                self._changed.notify_all()

    def _report(self, connection: Connection) -> None:
        with self._changed:
            if not self._closed:
                self._on_connection(connection)

    def _dial(self, target: Target) -> contextlib.AbstractContextManager[socket.socket]:
        return self._tracked(socket.create_connection(target, _CONNECT_TIMEOUT))

    @contextlib.contextmanager
    def _tracked(self, sock: socket.socket) -> Iterator[socket.socket]:
        """Register a socket while it is in use, so that `close` can cut it."""
        with sock:
            sock.settimeout(None)
            if sock.family != socket.AF_UNIX:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._changed:
                if self._closed:
                    raise ConnectionAbortedError("the job has ended")
                self._sockets.add(sock)
            try:
                yield sock
            finally:
                with self._changed:
                    self._sockets.remove(sock)


def _command(program: str, channel: int, pid: int, ports: list[int]) -> list[str]:
    return [PYTHON, "-I", "-S", program, *map(str, (channel, pid, *ports))]


def _resolve(host: str) -> list[str]:
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))
