"""The back end of --no-sandbox: the user's full rights, but a private home, only allowed variables and a clean end."""

import contextlib
import os
from collections.abc import Mapping

from fleet.sandbox.environment import PROXY_VARIABLES, job_environment, real_home
from fleet.sandbox.rights import Process, Program, Rights, Sandbox
from fleet.sandbox.spawn import EXEC, shell_command, spawn
from fleet.sandbox.strays import MARK, MarkedProcess, short_name
from fleet.sandbox.toolchains import Toolchains


class Unconfined(Sandbox):
    confines = False
    remaps = False
    shares_loopback = True

    def version(self, launcher: Mapping[str, str]) -> str:
        return "no sandbox"

    def start(self, program: Program, rights: Rights, launcher: Mapping[str, str]) -> Process:
        toolchains = Toolchains(launcher)
        own = {name: launcher[name] for name in PROXY_VARIABLES if name in launcher}
        process = MarkedProcess(rights)
        with process.starting("job"):
            tmp = process.cleanup.enter_context(short_name(rights.tmp))
            own |= {**toolchains.variables_outside_projects(), "HOME": rights.home, "TMPDIR": tmp}
            for name in toolchains.version_files:
                link = os.path.join(rights.home, name)
                os.makedirs(os.path.dirname(link), exist_ok=True)
                with contextlib.suppress(FileExistsError):
                    os.symlink(os.path.join(real_home(launcher), name), link)
            argv = shell_command(EXEC, program.command)
            environment = job_environment(program, rights, launcher, own, confined=False) | {MARK: rights.tmp}
            process.adopt(spawn(argv, program, [], environment, rights.cwd))
            process.limit(rights, process.members)
        return process
