"""The first program in the sandbox of a job with services. It starts each when told to, and then becomes the job.

    python -I -S service_keeper.py CHANNEL COMMAND...

Orders arrive on the channel, as lines of JSON. Each service gets a process of its own, its keeper, which reports on
the channel: `INDEX up`, or `INDEX` and what went wrong. The job's login arrives only with the last order.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
_NOT_FOUND = 127
_READY_LINES = 20  # kept, from the end of what a `ready` command prints
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25  # seconds between probes


class Keeper:
    """Starts one service, and reports when it is up and when it stops. Its stdout is the service's log."""

    def __init__(self, order: dict[str, Any]) -> None:
        self._command, self._port, self._ready = order["command"], order["port"], order["ready"]
        self._isolated, self._others_answer = order["isolated"], order["others_answer"]
        self._ready_code, self._ready_output = 0, b""

    def start(self) -> str | None:
        """Start the service and wait until it is up. Return why it never will be. The runner keeps the time."""
        if self._port and self._answers():
            return f"something else already listens on port {self._port}. Give the service another port"
        if self._others_answer and self._ready not in ([], ["true"], ["sh", "-c", "true"]) and self._is_up():
            return (
                "its `ready` command passes before it has started, so another server may be answering. "
                "Give the service a port of its own, such as $((5500 + FLEET_SLOT))"
            )
        self._service = subprocess.Popen(self._command, start_new_session=True)
        pause = _FIRST_PAUSE
        while True:
            is_gone, is_up = self._is_gone(os.WNOHANG), self._is_up()
            if code := self._service.poll():
                return _ended(code)
            if is_up:
                return None
            if self._ready_code == _NOT_FOUND:
                return "its `ready` command was not found"
            if is_gone and self._isolated:  # else it may have asked a daemon of the machine's to start it
                return "it exited, and left nothing running"
            time.sleep(pause := min(pause * 1.5, _LONGEST_PAUSE))

    def watch(self) -> str | None:
        """Wait until the service stops, and return how. None if it is up though no process of it is left here."""
        while not (self._service.returncode or self._is_gone(0)):
            continue
        if code := self._service.returncode:
            return _ended(code)
        return None if self._is_up() else "it exited"

    def _is_gone(self, options: int) -> bool:
        """Reap one of the service's processes, and return whether none is left."""
        try:
            pid, status = os.waitpid(-1, options)
        except ChildProcessError:
            return True
        if pid == self._service.pid:
            self._service.returncode = os.waitstatus_to_exitcode(status)
        return False

    def _is_up(self) -> bool:
        return self._answers() if self._port else self._is_ready()

    def _answers(self) -> bool:
        for address in ("127.0.0.1", "::1"):
            with contextlib.suppress(OSError), socket.create_connection((address, self._port), 1) as probe:
                if probe.getsockname() != probe.getpeername():  # the kernel may have lent it that very port
                    return True
        return False

    def _is_ready(self) -> bool:
        """Run the `ready` command. What a failure prints goes to the log, unless the last one printed the same."""
        try:
            with subprocess.Popen(self._ready, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as probe:
                assert probe.stdout
                output = b"".join(deque(probe.stdout, _READY_LINES))
            self._ready_code = probe.returncode
        except FileNotFoundError as error:
            self._ready_code, output = _NOT_FOUND, f"{error}\n".encode(errors="replace")
        if self._ready_code and output != self._ready_output:
            self._ready_output = output
            os.write(1, output)
        return not self._ready_code


def _ended(code: int) -> str:
    return f"it exited with code {code}" if code > 0 else f"it was ended by signal {-code}"


def _keep(order: dict[str, Any], channel: int) -> None:
    def report(text: str | None) -> None:
        if text:
            os.write(channel, f"{order['index']} {text}\n".encode(errors="replace"))

    os.setsid()  # out of reach of the job's Ctrl-C and `kill 0`
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream in (1, 2):
        os.dup2(order["output"], stream)
    if sys.platform == "linux":  # so that a service that makes itself a daemon stays this process's child
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    keeper = Keeper(order)
    try:
        failure = keeper.start()
    except OSError as error:
        failure = f"{error.filename} cannot be run: {error.strerror}"
    report(failure or "up")
    if not failure:
        report(keeper.watch())


def _detach(order: dict[str, Any], channel: int) -> None:
    """Start a keeper that is no child of this process, so that the job finds no children that it did not make."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        if not os.fork():
            _keep(order, channel)
    finally:
        os._exit(0)


def main(channel: int, command: list[str]) -> None:
    os.set_inheritable(channel, False)
    for line in open(channel, "rb", closefd=False):  # noqa: SIM115
        order = json.loads(line)
        if "index" in order:
            _detach(order, channel)
            os.close(order["output"])
            continue
        os.environ.pop("LC_CTYPE", None)  # Python may have set it. The order has the job's own, if it has one
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execve(command[0], command, {**os.environ, **order["env"]})
    sys.exit(125)  # the runner has died


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
