"""The back end behind --no-sandbox: a clean environment and a clean end, and no confinement."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping

from fleet.base.errors import FleetError
from fleet.sandbox.environment import PROXY_VARIABLES, job_environment, real_home
from fleet.sandbox.memory import limit_memory
from fleet.sandbox.rights import Connection, Process, Program, Rights, Sandbox
from fleet.sandbox.shell import EXEC, exit_code, shell_command
from fleet.sandbox.strays import MARK, end_strays, find_strays
from fleet.sandbox.toolchains import Toolchains


class Unconfined(Sandbox):
    confines = False
    remaps = False

    def start(
        self,
        program: Program,
        rights: Rights,
        launcher: Mapping[str, str],
        on_connection: Callable[[Connection], None] = lambda connection: None,
    ) -> Process:
        toolchains = Toolchains(launcher)
        own = {name: launcher[name] for name in PROXY_VARIABLES if name in launcher}
        cleanup = contextlib.ExitStack()
        try:
            own |= {**toolchains.variables, "HOME": rights.home, "TMPDIR": cleanup.enter_context(_short(rights.tmp))}
            for name in toolchains.version_files:
                _link(os.path.join(real_home(launcher), name), os.path.join(rights.home, name))
            child = subprocess.Popen(
                shell_command(EXEC, program.argv),
                stdin=program.stdin,
                stdout=program.stdout,
                stderr=program.stderr,
                env=job_environment(program, rights, launcher, own) | {MARK: rights.tmp},
                cwd=rights.cwd,
                start_new_session=True,
            )
        except BaseException as error:
            cleanup.close()
            if isinstance(error, OSError):
                raise FleetError(f"The job could not start: {error}. Run `fleet doctor`.") from error
            raise
        return _Free(child, rights, program.stderr, cleanup)


@contextlib.contextmanager
def _short(folder: str) -> Iterator[str]:
    """A short name for a folder. A socket's path holds about 100 bytes, and claude's own sandbox needs sockets."""
    link = f"/tmp/fleet-job-{os.urandom(6).hex()}"
    os.symlink(folder, link)
    try:
        yield link
    finally:
        with contextlib.suppress(OSError):
            os.unlink(link)


def _link(source: str, link: str) -> None:
    os.makedirs(os.path.dirname(link), exist_ok=True)
    with contextlib.suppress(FileExistsError):
        os.symlink(source, link)


class _Free(Process):
    def __init__(
        self, child: subprocess.Popen[bytes], rights: Rights, stderr: int, cleanup: contextlib.ExitStack
    ) -> None:
        self._child = child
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
        self._child.send_signal(signal.SIGINT)

    def kill(self) -> None:
        if not self._over:
            end_strays(self._tmp, self._child.pid)
