"""Starting a job's processes and waiting for them, in the same way for every back end."""

import contextlib
import os
import queue
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence

from fleet.base.errors import FleetError
from fleet.sandbox.rights import Process, Program

# The last step before a job's program, so that a missing one fails alike on every back end.
EXEC = """
command -v -- "$1" >/dev/null || {
    printf 'fleet: %s: command not found. Install it, or put it on PATH.\\n' "$1" >&2
    exit 127
}
exec "$@"
"""


def shell_command(script: str, argv: Sequence[str]) -> list[str]:
    """Return a command that runs `script` with `argv` as its arguments, which the shell never reads as code."""
    if not argv or any("\0" in word for word in argv):
        raise FleetError("A command cannot be empty or hold a NUL character. Correct it in fleet.json.")
    return [*shell_prefix(script), *argv]


def shell_prefix(script: str) -> list[str]:
    """Return the start of a command that runs `script` with whatever follows as its arguments."""
    return ["/bin/sh", "-c", script, "fleet"]


class Spawned(Process):
    """A job whose outermost process is `child`. `cleanup` is closed once nothing of the job is left."""

    def __init__(self) -> None:
        self.child: subprocess.Popen[bytes] | None = None
        self.cleanup = contextlib.ExitStack()
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def starting(self, what: str, *errors: type[Exception]) -> Iterator[None]:
        """End whatever has started if the block fails. An OSError, or one of `errors`, becomes a FleetError."""
        try:
            yield
        except BaseException as error:
            self.kill()
            self.wait()
            if isinstance(error, (OSError, *errors)):
                raise FleetError(f"The {what} could not start: {error}. Run `fleet doctor`.") from error
            raise

    def wait(self) -> int:
        status = self.child.wait() if self.child else 1
        with self._lock:
            self._finish()
        return 128 - status if status < 0 else status  # as a shell reports death by a signal

    def _finish(self) -> None:
        self.cleanup.close()


def spawn(
    argv: list[str], program: Program, descriptors: list[int], env: Mapping[str, str], cwd: str = "/"
) -> subprocess.Popen[bytes]:
    """Start a sandbox's outermost program in a session of its own.

    bubblewrap's parent-death signal fires when the thread that started it ends, so it is started from a thread that
    lasts as long as it does.
    """
    outcome: queue.SimpleQueue[subprocess.Popen[bytes] | Exception] = queue.SimpleQueue()

    def parent() -> None:
        try:
            child = subprocess.Popen(
                argv,
                stdin=program.stdin,
                stdout=program.stdout,
                stderr=program.stderr,
                pass_fds=[*descriptors, *program.descriptors],
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
        except Exception as error:
            outcome.put(error)
        else:
            outcome.put(child)
            child.wait()

    threading.Thread(target=parent, name="sandbox", daemon=True).start()
    result = outcome.get()
    if isinstance(result, Exception):
        raise result
    return result


class Descriptors(contextlib.ExitStack):
    """Descriptors for a child to inherit, which are closed here when the `with` block ends."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: list[int] = []

    def add(self, descriptor: int) -> int:
        self.callback(os.close, descriptor)
        self.numbers.append(descriptor)
        return descriptor

    def pipe_of(self, text: str) -> int:
        """Add a pipe that holds `text`. The text must fit the pipe's buffer, since nobody reads it yet."""
        reader, writer = os.pipe()
        with open(writer, "wb") as file:
            file.write(os.fsencode(text))
        return self.add(reader)
