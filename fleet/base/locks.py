"""File locks, which tell whether a process is alive.

Fleet never trusts a saved pid alone: the kernel drops an `flock` when its holder dies.
"""

import contextlib
import fcntl
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path


def take(path: Path) -> int:
    """Wait for the lock. It lasts until the descriptor, which no program inherits, is closed."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


@contextlib.contextmanager
def held(path: Path) -> Iterator[int]:
    descriptor = take(path)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sign(descriptor: int, pid: int) -> None:
    """Write into a held lock the pid of the process to signal."""
    os.pwrite(descriptor, f"{pid:<12}".encode(), 0)


def holder(path: Path) -> int | None:
    """Return the pid that signed a held lock, 0 if nobody has signed it, or None if the lock is free."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(file.read().strip() or 0)
    return None


def signal_holder(path: Path, number: int) -> None:
    if pid := holder(path):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def kill_holder_after(path: Path, seconds: float) -> None:
    """Wait up to `seconds` for the lock to be free, then kill its holder and the process group that it leads."""
    pid, deadline = holder(path), time.monotonic() + seconds
    while pid and holder(path) == pid and time.monotonic() < deadline:
        time.sleep(0.02)
    for target in (pid, -pid) if pid and holder(path) == pid else ():
        with contextlib.suppress(ProcessLookupError):
            os.kill(target, signal.SIGKILL)


@contextlib.contextmanager
def shared(path: Path) -> Iterator[None]:
    """Hold the lock in shared mode, which waits for its holder and keeps out the next. This creates no file."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(FileNotFoundError):
            fcntl.flock(stack.enter_context(open(path, "rb")), fcntl.LOCK_SH)
        yield


def wait_until_free(path: Path) -> None:
    with shared(path):
        pass
