"""Finds and ends the processes of a job that no namespace of fleet's holds together."""

import contextlib
import os
import time

import psutil

MARK = "FLEET_JOB_TMP"  # in each such job's environment: its private temp folder
_PATIENCE = 10.0  # seconds; a process that is stuck in the kernel cannot be killed


def find_strays(tmp: str, session: int | None = None) -> list[psutil.Process]:
    """Processes that carry the job's mark, those in a session with one, and their descendants."""
    living: dict[int, tuple[psutil.Process, int, int]] = {}
    found = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE and os.getsid(pid) != os.getsid(0):
                living[pid] = process, process.ppid(), os.getsid(pid)
                if living[pid][2] == session or process.environ().get(MARK) == tmp:
                    found.add(pid)
    while True:
        sessions = {living[pid][2] for pid in found}
        related = {pid for pid, (_, parent, sid) in living.items() if parent in found or sid in sessions}
        if related <= found:
            return [living[pid][0] for pid in found]
        found |= related


def end_strays(tmp: str, session: int | None = None) -> None:
    """End whatever the job with this private temp folder left running, even if its runner is gone."""
    deadline = time.monotonic() + _PATIENCE
    while (strays := find_strays(tmp, session)) and time.monotonic() < deadline:
        for stray in strays:
            with contextlib.suppress(psutil.Error):
                stray.kill()
        time.sleep(0.005)
