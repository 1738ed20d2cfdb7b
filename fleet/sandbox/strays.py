"""Tracking a job's processes where fleet has no namespace for them: by session, and by a mark in the environment."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator

import psutil

from fleet.sandbox.rights import Rights
from fleet.sandbox.spawn import Child, Spawned

MARK = "FLEET_JOB_TMP"  # in each such job's environment: its private temp folder
_KILL_TIMEOUT = 10.0  # seconds; a process that is stuck in the kernel cannot be killed


class MarkedProcess(Spawned):
    """A job whose processes are found by `find_strays`."""

    program: Child | psutil.Process  # which `interrupt` signals

    def __init__(self, rights: Rights) -> None:
        super().__init__()
        self._rights = rights
        self._session: int | None = None  # None again once the job is over, when the number may be reused

    def adopt(self, child: Child) -> None:
        """Take charge of the job's outermost process, which leads a session."""
        self.child = self.program = child
        self._session = child.pid

    def members(self) -> list[int]:
        return [stray.pid for stray in find_strays(self._rights.tmp, self._session)]

    def _stop(self, reason: str) -> None:
        if session := self._session:
            with contextlib.suppress(OSError):  # all at once: a fork bomb outruns the killing of one at a time
                os.killpg(session, signal.SIGSTOP)
        super()._stop(reason)

    def interrupt(self) -> None:
        with contextlib.suppress(psutil.Error):
            self.program.send_signal(signal.SIGINT)

    def kill(self) -> None:
        if session := self._session:
            end_strays(self._rights.tmp, session)

    def _finish(self) -> None:
        self.kill()
        self._session = None
        super()._finish()


@contextlib.contextmanager
def short_name(folder: str) -> Iterator[str]:
    """Provide a short link to a job's temp folder.

    claude's own sandbox makes sockets there, and a socket's path holds only about 100 bytes.
    """
    link = f"/tmp/fleet-job-{os.urandom(6).hex()}"
    os.symlink(folder, link)
    try:
        yield link
    finally:
        with contextlib.suppress(OSError):
            os.unlink(link)


def find_strays(tmp: str, session: int | None = None) -> list[psutil.Process]:
    """Return the processes that carry the job's mark, those in a session with one, and their descendants."""
    living: dict[int, tuple[psutil.Process, int, int]] = {}
    found = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if (sid := os.getsid(pid)) in (0, os.getsid(0)):  # the kernel's threads, often most of all, have none
                continue
            with (process := psutil.Process(pid)).oneshot():
                if process.status() != psutil.STATUS_ZOMBIE:
                    process.create_time()  # psutil keeps it for `end_strays`; macOS tells it only of the living
                    living[pid] = process, process.ppid(), sid
                    if sid == session or process.environ().get(MARK) == tmp:
                        found.add(pid)
    while True:
        sessions = {living[pid][2] for pid in found}
        related = {pid for pid, (_, parent, sid) in living.items() if parent in found or sid in sessions}
        if related <= found:
            return [living[pid][0] for pid in found]
        found |= related


def end_strays(tmp: str, session: int | None = None) -> None:
    """End whatever the job with this private temp folder left running, even if its runner is gone."""
    deadline = time.monotonic() + _KILL_TIMEOUT
    while (strays := find_strays(tmp, session)) and time.monotonic() < deadline:
        # Parents first, or a service's keeper would report its end.
        for stray in sorted(strays, key=lambda stray: (stray.create_time(), stray.pid)):
            with contextlib.suppress(psutil.Error):
                stray.kill()
        time.sleep(0.005)
