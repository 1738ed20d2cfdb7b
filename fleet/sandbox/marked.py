"""A job that is known by its session and by a mark in its environment, where fleet has no namespace for it."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Iterator

import psutil

from fleet.sandbox.memory import limit_memory
from fleet.sandbox.rights import Process, Rights
from fleet.sandbox.shell import exit_code
from fleet.sandbox.strays import end_strays, find_strays


class Marked(Process):
    """`child` leads a session. `cleanup` is closed once nothing of the job is left."""

    def __init__(
        self, child: subprocess.Popen[bytes], rights: Rights, stderr: int, cleanup: contextlib.ExitStack
    ) -> None:
        self._child = child
        self.program: subprocess.Popen[bytes] | psutil.Process = child  # which `interrupt` signals
        self._tmp = rights.tmp
        self._over = False  # from then on the session's number may be somebody else's
        self._lock = threading.Lock()
        self._cleanup = cleanup
        if rights.memory_mb:
            end = limit_memory(rights.memory_mb, lambda: find_strays(rights.tmp, child.pid), self, stderr)
            self._cleanup.callback(end)

    def wait(self) -> int:
        status = self._child.wait()
        with self._lock:
            self.kill()
            self._over = True
            self._cleanup.close()
        return exit_code(status)

    def interrupt(self) -> None:
        with contextlib.suppress(psutil.Error):
            self.program.send_signal(signal.SIGINT)

    def kill(self) -> None:
        if not self._over:
            end_strays(self._tmp, self._child.pid)


@contextlib.contextmanager
def short_name(folder: str) -> Iterator[str]:
    """A link to a job's temp folder. A socket's path holds about 100 bytes, and claude's own sandbox needs sockets."""
    link = f"/tmp/fleet-job-{os.urandom(6).hex()}"
    os.symlink(folder, link)
    try:
        yield link
    finally:
        with contextlib.suppress(OSError):
            os.unlink(link)
