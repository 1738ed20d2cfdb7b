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
from typing import Any, BinaryIO, NoReturn

SAME_KERNEL, OWN_KERNEL = b"s", b"o"  # what it tells the runner when the job is ready to start

_CLONE_NEWUSER = 0x10000000
_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER = 4, 22, 2
_MOST_DESCRIPTORS = 250
_MOST_FLOWS = 480  # two for each connection; more would wait anyway, and could run out of descriptors
_CHUNK = 65536
_GRACE = 0.5  # seconds, for what a job sent just before it ended
_libc = ctypes.CDLL(None, use_errno=True)


class Flow:
    """One direction of a connection. Its sockets close when both directions have been dropped."""

    def __init__(self, source: socket.socket, target: socket.socket) -> None:
        self._source, self._target, self._unsent = source, target, b""
        self.is_outward = target.family == socket.AF_UNIX

    def awaited(self) -> tuple[int, int]:
        """Return the descriptor and the event that it needs to go on."""
        return (self._target.fileno(), select.POLLOUT) if self._unsent else (self._source.fileno(), select.POLLIN)

    def advance(self) -> bool:
        """Carry what can be carried now, and return whether more may come."""
        try:
            if data := self._unsent or self._source.recv(_CHUNK):
                self._unsent = data
                self._unsent = data[self._target.send(data) :]
                return True
        except BlockingIOError:
            return True
        except OSError:
            pass  # one side is gone, which the other learns next
        with contextlib.suppress(OSError):
            self._target.shutdown(socket.SHUT_WR)
        return False


class Forwarder(threading.Thread):
    """Listens on the container's loopback, and joins each connection to the runner's socket for that port.

    It is one thread, so that connections do not count against `max_processes`.
    """

    def __init__(self, sockets: str, ports: list[int]) -> None:
        super().__init__(daemon=True)
        listeners = [socket.create_server(("127.0.0.1", port), backlog=512) for port in ports]
        for port in ports:
            with contextlib.suppress(OSError):  # this machine has no IPv6
                listeners.append(socket.create_server(("::1", port), family=socket.AF_INET6, backlog=512))
        self._sockets, self._listeners = sockets, {each.fileno(): each for each in listeners}
        self._flows: list[Flow] = []
        self._ended, self._end = socket.socketpair()

    def finish(self) -> None:
        """Carry out what the job sent just before it ended."""
        self._end.close()
        self.join(_GRACE)

    def run(self) -> None:
        while True:
            accepted = self._listeners if len(self._flows) < _MOST_FLOWS else {}
            events = dict.fromkeys([self._ended.fileno(), *accepted], select.POLLIN)
            for descriptor, event in map(Flow.awaited, self._flows):
                events[descriptor] = events.get(descriptor, 0) | event
            poll = select.poll()
            for descriptor, event in events.items():
                poll.register(descriptor, event)
            ready = dict(poll.poll())
            if list(ready) == [self._ended.fileno()] and not any(flow.is_outward for flow in self._flows):
                return
            self._flows = [flow for flow in self._flows if flow.awaited()[0] not in ready or flow.advance()]
            for descriptor in ready.keys() & accepted:
                with contextlib.suppress(OSError):  # the client gave up, or the runner has
                    self._connect(accepted[descriptor].accept()[0])

    def _connect(self, inside: socket.socket) -> None:
        inside.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        outside = socket.socket(socket.AF_UNIX)
        outside.connect(f"{self._sockets}/{inside.getsockname()[1]}")
        for sock in (inside, outside):
            sock.setblocking(False)
        self._flows += [Flow(inside, outside), Flow(outside, inside)]


def boot_id() -> str:
    """Return what tells the running kernel from any other, such as gVisor."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read()
    return ""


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


def _confine(user: tuple[int, int], call_filter: bytes | None) -> None:
    """Stop being root, take on the system-call filter, and close this process to the job.

    Where the user is the container's root, a new user namespace gives the same files another owner's number.
    """
    if os.getuid() == 0:
        _call(_libc.unshare, _CLONE_NEWUSER)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user[0]} 0 1"), ("gid_map", f"{user[1]} 0 1")):
            if os.path.exists(f"/proc/self/{name}"):  # gVisor has no setgroups
                with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                    file.write(text.encode())
    _call(_libc.prctl, _PR_SET_DUMPABLE, 0, 0, 0, 0)
    if call_filter:
        instructions = ctypes.create_string_buffer(call_filter)
        program = struct.pack("HP", len(call_filter) // 8, ctypes.addressof(instructions))
        _call(_libc.prctl, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0)


def _become(job: dict[str, Any], descriptors: list[int], gate: int) -> NoReturn:
    """Become the job once the gate opens, with each descriptor under the number that it had in the runner."""
    try:
        os.read(gate, 1)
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


def _obey(orders: BinaryIO, pid: int, gate: int) -> None:
    """Start the job at the runner's first byte, interrupt it at each later one, and exit when no more can come."""
    with contextlib.suppress(OSError):
        if orders.read(1):
            os.write(gate, b".")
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
    forwarder = Forwarder(sockets, job["ports"])
    _confine(job["user"], job["filter"])
    gate, opener = os.pipe()
    if not (pid := os.fork()):
        _become(job, descriptors, gate)
    for descriptor in descriptors:
        os.close(descriptor)
    threading.Thread(target=_obey, args=(orders, pid, opener), daemon=True).start()
    forwarder.start()
    control.sendall(SAME_KERNEL if boot_id() == job["boot_id"] else OWN_KERNEL)
    code = _wait_for(pid)
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)
    forwarder.finish()
    control.sendall(f"{code} {os.times().children_user + os.times().children_system}".encode())
    os._exit(0)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except (OSError, EOFError) as error:
        sys.exit(f"fleet's first process failed in it: {error}")
