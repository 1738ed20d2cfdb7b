"""The back end behind --no-sandbox: a clean environment and a clean end, and no confinement."""

import contextlib
import os
from collections.abc import Mapping

from fleet.base.errors import FleetError
from fleet.sandbox.environment import PROXY_VARIABLES, job_environment, real_home
from fleet.sandbox.rights import Process, Program, Rights, Sandbox
from fleet.sandbox.spawn import EXEC, shell_command, spawn
from fleet.sandbox.strays import MARK, MarkedProcess, short_name
from fleet.sandbox.toolchains import Toolchains


class Unconfined(Sandbox):
    """Runs a job with all of the user's rights, but with a private home and only the allowed variables."""

    confines = False
    remaps = False

    def version(self, launcher: Mapping[str, str]) -> str:
        return "no sandbox"

    def start(self, program: Program, rights: Rights, launcher: Mapping[str, str]) -> Process:
        toolchains = Toolchains(launcher)
        own = {name: launcher[name] for name in PROXY_VARIABLES if name in launcher}
        cleanup = contextlib.ExitStack()
        try:
            tmp = cleanup.enter_context(short_name(rights.tmp))
            own |= {**toolchains.variables, "HOME": rights.home, "TMPDIR": tmp}
            for name in toolchains.version_files:
                _link(os.path.join(real_home(launcher), name), os.path.join(rights.home, name))
            argv = shell_command(EXEC, program.argv)
            environment = job_environment(program, rights, launcher, own) | {MARK: rights.tmp}
            child = spawn(argv, program, [], environment, rights.cwd)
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
