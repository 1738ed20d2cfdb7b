"""A memory limit on a whole process tree.

It watches memory in use. A limit on address space would break CUDA and the JVM, which reserve far more
than they touch.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from fleet.sandbox.rights import Process

if TYPE_CHECKING:
    import psutil

_INTERVAL = 0.1


def limit_memory(
    megabytes: int, members: "Callable[[], Sequence[psutil.Process]]", job: Process, stderr: int
) -> Callable[[], None]:
    """Kill the job when its members pass the limit. Returns the function that ends the watch."""
    ended = threading.Event()
    report = os.dup(stderr)  # the caller may close its own

    def watch() -> None:
        with open(report, "wb", buffering=0) as file:
            while not ended.wait(_INTERVAL):
                if _exceeds(members(), megabytes << 20):
                    job.kill()
                    with contextlib.suppress(OSError):
                        file.write(f"\nfleet: stopped at its memory limit of {megabytes} MB\n".encode())
                    return

    def end() -> None:
        ended.set()
        watcher.join(5)  # it may be blocked on a pipe that nobody reads

    watcher = threading.Thread(target=watch, name="memory", daemon=True)
    watcher.start()
    return end


def _exceeds(members: "Sequence[psutil.Process]", limit: int) -> bool:
    """Return whether the processes use more than `limit` bytes together.

    Resident sizes are quick to read but count shared pages twice, so the exact figure confirms them.
    """
    return all(sum(_used(member, exact) for member in members) > limit for exact in (False, True))


def _used(member: "psutil.Process", exact: bool) -> int:
    import psutil

    if exact:
        with contextlib.suppress(psutil.Error):
            info = member.memory_full_info()
            return int(getattr(info, "pss", info.rss))
    with contextlib.suppress(psutil.Error):
        return member.memory_info().rss
    return 0
