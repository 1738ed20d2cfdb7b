"""Starts the outermost program of a sandbox."""

import queue
import subprocess
import threading
from collections.abc import Mapping

from fleet.sandbox.rights import Program


def spawn(argv: list[str], program: Program, descriptors: list[int], env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """bubblewrap's parent-death signal follows the starting thread, so that thread lasts as long as the job."""
    started: queue.SimpleQueue[subprocess.Popen[bytes] | Exception] = queue.SimpleQueue()

    def parent() -> None:
        try:
            child = subprocess.Popen(
                argv,
                stdin=program.stdin,
                stdout=program.stdout,
                stderr=program.stderr,
                pass_fds=descriptors,
                env=env,
                cwd="/",
                start_new_session=True,
            )
        except Exception as error:
            started.put(error)
        else:
            started.put(child)
            child.wait()

    threading.Thread(target=parent, name="sandbox", daemon=True).start()
    result = started.get()
    if isinstance(result, Exception):
        raise result
    return result
