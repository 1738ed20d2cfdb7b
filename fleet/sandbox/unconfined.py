"""The back end behind --no-sandbox: a clean environment and a clean end, and no confinement."""

import contextlib
import os
import subprocess
from collections.abc import Callable, Mapping

from fleet.base.errors import FleetError
from fleet.sandbox.environment import PROXY_VARIABLES, job_environment, real_home
from fleet.sandbox.rights import Connection, Process, Program, Rights, Sandbox
from fleet.sandbox.spawn import EXEC, shell_command
from fleet.sandbox.strays import MARK, MarkedProcess, short_name
from fleet.sandbox.toolchains import Toolchains


class Unconfined(Sandbox):
    confines = False
    remaps = False

    def version(self, launcher: Mapping[str, str]) -> str:
        return "no sandbox"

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
            own |= {
                **toolchains.variables,
                "HOME": rights.home,
                "TMPDIR": cleanup.enter_context(short_name(rights.tmp)),
            }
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
        return MarkedProcess(child, rights, program.stderr, cleanup)


def _link(source: str, link: str) -> None:
    os.makedirs(os.path.dirname(link), exist_ok=True)
    with contextlib.suppress(FileExistsError):
        os.symlink(source, link)
