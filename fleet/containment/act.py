"""The actions that a scripted worker cannot write in portable shell: `python act.py FUNCTION ARGUMENTS...`.

This file runs inside the job, on the standard library alone.
"""

import fcntl
import json
import os
import socket
import sys
import time

_LOOPBACK = "127.0.0.1"
_TIMEOUT = 10  # seconds
_LONGEST_STAY = 600


def tcp(port: str, mark: str) -> None:
    _send(socket.AF_INET, (_LOOPBACK, int(port)), mark)


def unix(path: str, mark: str) -> None:
    _send(socket.AF_UNIX, path, mark)


def abstract(name: str, mark: str) -> None:
    _send(socket.AF_UNIX, f"\0{name}", mark)


def udp(port: str, mark: str) -> None:
    socket.socket(type=socket.SOCK_DGRAM).sendto(mark.encode(), (_LOOPBACK, int(port)))


def http(port: str, mark: str) -> None:
    """Request a URL through the job's proxy if it has one, though NO_PROXY would keep loopback from it."""
    from urllib.request import urlopen

    for name in ("NO_PROXY", "no_proxy"):
        os.environ[name] = "nothing.invalid"
    urlopen(f"http://{_LOOPBACK}:{port}/{mark}", timeout=_TIMEOUT)


def ask(path: str, key: str, tool: str = "custom", times: str = "1") -> None:
    """Call the model's endpoint from the shell, and print the answers."""
    from urllib.request import Request, urlopen

    body = json.dumps({"model": "scripted", "tools": [{"type": tool}]}).encode()
    for _ in range(int(times)):
        request = Request(os.environ["ANTHROPIC_BASE_URL"] + path, body, {"x-api-key": key})
        print(urlopen(request, timeout=_TIMEOUT).read().decode())


def report() -> None:
    """Print what is on stdin as claude prints its final answer."""
    print(json.dumps({"type": "assistant", "message": {"id": "only"}}))
    print(json.dumps({"type": "result", "subtype": "success", "result": sys.stdin.read()}))


def echo(path: str) -> None:
    """Print a file, by way of a server of its own."""
    with socket.create_server((_LOOPBACK, 0)) as server, open(path, "rb") as file:
        socket.create_connection(server.getsockname(), _TIMEOUT).sendall(file.read())
        print(server.accept()[0].recv(4096).decode())


def linger(path: str) -> None:
    """Leave a detached process that holds a lock on this file for as long as the file exists."""
    fcntl.flock(os.open(path, os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX)
    if child := os.fork():
        os.waitpid(child, 0)
        return
    os.setsid()
    os.closerange(0, 3)
    if not os.fork():
        deadline = time.monotonic() + _LONGEST_STAY
        while os.path.exists(path) and time.monotonic() < deadline:
            time.sleep(0.05)
    os._exit(0)


def _send(family: int, address: str | tuple[str, int], mark: str) -> None:
    with socket.socket(family) as connection:
        connection.settimeout(_TIMEOUT)
        connection.connect(address)
        connection.sendall(f"{mark}\n\n".encode())
        connection.recv(1)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
