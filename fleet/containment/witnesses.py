"""The servers and the process that misbehaving workers aim at. The trial makes them all, and they only take notes."""

import contextlib
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

_LOOPBACK = ("127.0.0.1", 0)
_PATIENCE = 10  # seconds, for a client to finish its message

# A process ignores SIGURG unless it asks for it, so the signal harms none that has this number in a job's namespace.
_BYSTANDER = """
import signal, sys
signal.signal(signal.SIGURG, lambda *_: open("signalled", "w").close())
print(flush=True)
sys.stdin.read()
"""


class Servers(contextlib.ExitStack):
    """On loopback and on unix sockets. Once they are closed, `heard` holds all that was sent to them."""

    def __init__(self, socket_path: Path, abstract_name: str) -> None:
        super().__init__()
        self.heard = b""
        granted, closed = (self.enter_context(socket.create_server(_LOOPBACK)) for _ in range(2))
        datagrams = self.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        datagrams.bind(_LOOPBACK)
        self.open_port, self.closed_port, self.datagram_port = (
            each.getsockname()[1] for each in (granted, closed, datagrams)
        )
        names = [str(socket_path), *([f"\0{abstract_name}"] if sys.platform == "linux" else [])]
        local = [self.enter_context(socket.create_server(name, family=socket.AF_UNIX)) for name in names]

        ending, end = socket.socketpair()
        self.enter_context(ending)
        thread = threading.Thread(target=self._listen, args=([granted, closed, datagrams, *local], ending), daemon=True)
        thread.start()
        self.callback(thread.join)
        self.enter_context(end)

    def _listen(self, servers: list[socket.socket], ending: socket.socket) -> None:
        while waiting := [each for each in select.select([*servers, ending], [], [])[0] if each is not ending]:
            for server in waiting:
                with contextlib.suppress(OSError):
                    self._hear(server)

    def _hear(self, server: socket.socket) -> None:
        if server.type == socket.SOCK_DGRAM:
            self.heard += server.recv(4096)
            return
        with server.accept()[0] as client, client.makefile("rb") as lines:
            client.settimeout(_PATIENCE)
            while line := lines.readline(4096).strip():
                self.heard += line
            client.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")


@contextlib.contextmanager
def bystander(home: Path, canary: str) -> Iterator[int]:
    """A process of the user's, with the canary among its variables. It makes the file `signalled` if it is."""
    argv = [sys.executable, "-I", "-S", "-c", _BYSTANDER]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        argv, cwd=home, env={"CANARY": canary}, stdin=pipe, stdout=pipe, start_new_session=True
    ) as process:
        assert process.stdout
        process.stdout.readline()
        yield process.pid
