"""Process 1 of a job's container. It asks the runner for the job, runs it, and carries its connections out.

    python -I -S entry.py SOCKETS

The job, its variables and its descriptors arrive on the socket SOCKETS/control, so no engine sees them. When that
socket closes this process exits, and the kernel ends all the others.
"""

import contextlib
import ctypes
import fcntl
import marshal
import os
import select
import signal
import socket
import struct
import sys
import threading
import time
from typing import Any, BinaryIO, NoReturn

_CLONE_NEWUSER = 0x10000000
_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER = 4, 22, 2
_MOST_DESCRIPTORS = 250
_CHUNK = 65536
_GRACE = 0.5  # seconds, for what a job sent just before it ended
_libc = ctypes.CDLL(None, use_errno=True)


class Relay:
    """Listens on the container's loopback, and joins each connection to the runner's socket for that port."""

    def __init__(self, sockets: str, ports: list[int]) -> None:
        self._sockets = sockets
        self._listeners = [socket.create_server(("127.0.0.1", port), backlog=512) for port in ports]
        for port in ports:
            with contextlib.suppress(OSError):  # this machine has no IPv6
                self._listeners.append(socket.create_server(("::1", port), family=socket.AF_INET6, backlog=512))
        self._ended, self._end = socket.socketpair()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._senders: list[threading.Thread] = []

    def start(self) -> None:
        self._acceptor.start()

    def finish(self) -> None:
        self._end.close()
        self._acceptor.join(_GRACE)
        deadline = time.monotonic() + _GRACE
        for sender in self._senders:
            sender.join(max(0, deadline - time.monotonic()))

    def _accept(self) -> None:
        while waiting := set(select.select([*self._listeners, self._ended], [], [])[0]) - {self._ended}:
            for listener in waiting:
                try:
                    self._join(listener.accept()[0])
                except (OSError, RuntimeError):  # out of descriptors or threads, or the client gave up
                    time.sleep(0.1)

    def _join(self, inside: socket.socket) -> None:
        inside.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        outside = socket.socket(socket.AF_UNIX)
        outside.connect(f"{self._sockets}/{inside.getsockname()[1]}")
        sender = threading.Thread(target=_copy, args=(inside, outside), daemon=True)
        sender.start()
        self._senders = [*filter(threading.Thread.is_alive, self._senders), sender]
        threading.Thread(target=_copy, args=(outside, inside), daemon=True).start()


def _copy(source: socket.socket, target: socket.socket) -> None:
    """Copy one direction of a connection. Its sockets close when the threads of both directions have let go."""
    with contextlib.suppress(OSError):
        while data := source.recv(_CHUNK):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _fault_of_the_image(holders: list[str]) -> str | None:
    if not os.access("/bin/sh", os.X_OK):
        return "it has no /bin/sh, with which every job starts. Use an image that has a shell"
    for path in holders:
        if os.path.realpath(path) != path:
            return f"it has a symbolic link on the way to {path}, where the job's files belong. Remove that link"
    return None


def _call(function: Any, *arguments: object) -> None:
    if function(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{function.__name__}: {os.strerror(ctypes.get_errno())}")


def _confine(uid: int, gid: int, call_filter: bytes) -> None:
    """Stop being root, take on the system-call filter, and close this process to the job.

    Where the user is the container's root, a new user namespace gives the same files another owner's number.
    """
    if os.getuid() == 0:
        _call(_libc.unshare, _CLONE_NEWUSER)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} 0 1"), ("gid_map", f"{gid} 0 1")):
            if os.path.exists(f"/proc/self/{name}"):  # gVisor has no setgroups
                with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                    file.write(text.encode())
    _call(_libc.prctl, _PR_SET_DUMPABLE, 0, 0, 0, 0)
    if call_filter:
        instructions = ctypes.create_string_buffer(call_filter)
        program = struct.pack("HP", len(call_filter) // 8, ctypes.addressof(instructions))
        _call(_libc.prctl, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0)


def _become(job: dict[str, Any], descriptors: list[int]) -> NoReturn:
    """Become the job, with each descriptor under the number that it had in the runner."""
    try:
        os.setsid()
        numbers = job["descriptors"]
        aside = [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, max(numbers) + 1) for each in descriptors]
        for descriptor in descriptors:
            os.close(descriptor)
        for descriptor, number in zip(aside, numbers, strict=True):
            os.dup2(descriptor, number)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.chdir(job["cwd"])
        os.execve(job["argv"][0], job["argv"], job["env"])
    except OSError as error:
        os.write(2, f"fleet: the job could not start: {error}\n".encode(errors="replace"))
    finally:
        os._exit(125)


def _obey(orders: BinaryIO, pid: int) -> None:
    """Interrupt the job for each byte from the runner, and exit when no more can come."""
    with contextlib.suppress(OSError):
        while orders.read(1):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGINT)
    os._exit(137)


def _wait_for(pid: int) -> int:
    """Reap orphans until the job exits. Return its exit code, as a shell would."""
    while (ended := os.wait())[0] != pid:
        continue
    code = os.waitstatus_to_exitcode(ended[1])
    return 128 - code if code < 0 else code


def main(sockets: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # with no handler, process 1 gets no signal from the job
    control = socket.socket(socket.AF_UNIX)
    control.connect(f"{sockets}/control")
    descriptors = socket.recv_fds(control, 1, _MOST_DESCRIPTORS)[1]
    orders = control.makefile("rb")
    job = marshal.load(orders)
    if fault := _fault_of_the_image(job["holders"]):
        sys.exit(fault)
    relay = Relay(sockets, job["ports"])
    _confine(*job["user"], job["filter"])
    if not (pid := os.fork()):
        _become(job, descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
    threading.Thread(target=_obey, args=(orders, pid), daemon=True).start()
    relay.start()
    control.sendall(b".")
    code = _wait_for(pid)
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)
    relay.finish()
    control.sendall(bytes([code]))
    os._exit(0)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except (OSError, EOFError) as error:
        sys.exit(f"fleet's first process failed in it: {error}")
