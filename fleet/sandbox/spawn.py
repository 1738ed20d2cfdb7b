"""Starts the outermost program of a sandbox."""

import contextlib
import os
import queue
import subprocess
import threading
from collections.abc import Mapping, Sequence

from fleet.base.errors import FleetError
from fleet.sandbox.rights import Program

EXEC = """
command -v -- "$1" >/dev/null || {
    printf 'fleet: %s: command not found. Install it, or put it on PATH.\\n' "$1" >&2
    exit 127
}
exec "$@"
"""


def shell_command(script: str, argv: Sequence[str]) -> list[str]:
    """Runs `script` with `argv` as its arguments, which the shell never reads as code."""
    if not argv or any("\0" in word for word in argv):
        raise FleetError("A command cannot be empty or hold a NUL character. Correct it in fleet.json.")
    return ["/bin/sh", "-c", script, "fleet", *argv]


def exit_code(status: int) -> int:
    """As a shell reports it: 128 plus the number of the signal that ended the program."""
    return 128 - status if status < 0 else status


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


class Descriptors(contextlib.ExitStack):
    """Descriptors for bubblewrap to inherit, closed here once it has them."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: list[int] = []

    def add(self, descriptor: int) -> int:
        self.callback(os.close, descriptor)
        self.numbers.append(descriptor)
        return descriptor

    def pipe_of(self, text: str) -> int:
        """For a short text only: nobody reads it yet."""
        reader, writer = os.pipe()
        with open(writer, "wb") as file:
            file.write(os.fsencode(text))
        return self.add(reader)
