"""Starting a job's processes and waiting for them, in the same way for every back end."""

import contextlib
import os
import queue
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence

from fleet.base.errors import FleetError
from fleet.sandbox.limits import LimitWatch
from fleet.sandbox.rights import Process, Program, Rights

# The last step before a job's program, so that a missing one fails alike on every back end.
# If memory runs out after all, the score has Linux kill a job's process before fleet's or the user's own.
EXEC = """
{ echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null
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


class Child(subprocess.Popen[bytes]):
    """A sandbox's outermost process. One thread reaps it, and so learns how much CPU time it took."""

    cpu_seconds = 0.0  # once it has ended, with that of all the descendants that were waited for
    reaped: threading.Event

    def reap(self) -> None:
        try:
            _, status, used = os.wait4(self.pid, 0)
            self.cpu_seconds, self.returncode = used.ru_utime + used.ru_stime, os.waitstatus_to_exitcode(status)
        except ChildProcessError:  # whoever started fleet ignores SIGCHLD, so the status is lost
            self.returncode = 1
        self.reaped.set()

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if not self.reaped.wait(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        return self.returncode


class Spawned(Process):
    """A job whose outermost process is `child`. `cleanup` is closed once nothing of the job is left."""

    def __init__(self) -> None:
        self.child: Child | None = None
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

    def limit(self, rights: Rights, members: Callable[[], Sequence[int]], waiting: int | None = None) -> None:
        """Hold the job to its limits and to the machine's memory, from now on. The arguments are `LimitWatch`'s."""
        watch = LimitWatch(rights, members, self._stop, waiting)

        def end() -> None:
            unseen = watch.end(self.child.cpu_seconds if self.child else 0)
            self.stopped = self.stopped or unseen

        self.cleanup.callback(end)

    def _stop(self, reason: str) -> None:
        self.stopped = reason
        self.kill()

    def wait(self) -> int:
        status = self.child.wait() if self.child else 1
        with self._lock:
            self._finish()
        return 128 - status if status < 0 else status  # as a shell reports death by a signal

    def _finish(self) -> None:
        self.cleanup.close()


def spawn(argv: list[str], program: Program, descriptors: list[int], env: Mapping[str, str], cwd: str = "/") -> Child:
    """Start a sandbox's outermost program in a session of its own.

    bubblewrap's parent-death signal fires when the thread that started it ends, so it is started from a thread that
    lasts as long as it does.
    """
    outcome: queue.SimpleQueue[Child | Exception] = queue.SimpleQueue()

    def parent() -> None:
        try:
            child = Child(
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
            child.reaped = threading.Event()
            outcome.put(child)
            child.reap()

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

    def pipe_of(self, text: str | bytes) -> int:
        """Add a pipe that holds `text`. The text must fit the pipe's buffer, since nobody reads it yet."""
        reader, writer = os.pipe()
        with open(writer, "wb") as file:
            file.write(os.fsencode(text))
        return self.add(reader)
