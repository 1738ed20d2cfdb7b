"""The Linux back end: each job in its own namespaces, by way of bubblewrap."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

from fleet.base.errors import FleetError
from fleet.base.text import one_line
from fleet.sandbox import limits, seccomp, system, usage
from fleet.sandbox.environment import job_environment, real_home, search_path, workspaces
from fleet.sandbox.filesystem import FileSystem
from fleet.sandbox.paths import is_program, within_any
from fleet.sandbox.rights import Network, Process, Program, Rights, Sandbox
from fleet.sandbox.spawn import EXEC, Descriptors, Spawned, shell_command, spawn
from fleet.sandbox.toolchains import Toolchains

# This shell is process 1: when it exits the kernel ends all that is left, and only then does bubblewrap
# return. Its child reports that the sandbox is up and becomes the job. If the caller died while
# bubblewrap was still starting, too early for the parent-death signal, that report fails and no job runs.
_INIT = "({prepare} && echo >/proc/self/fd/{ready}{gate} || exit 125{exec}); exit $?"
_GATE = " && read _ </proc/self/fd/{}"  # where a job with limits waits until they are in force
MOST_ARGUMENTS = 9000  # bubblewrap's own limit, which counts the command too

_CONFINEMENT = (
    *("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"),
    *("--unshare-cgroup-try", "--cap-drop", "ALL", "--new-session", "--die-with-parent", "--as-pid-1"),
)


class Bubblewrap(Sandbox):
    """The sandbox on Linux. It can show a folder at any path, and gives each job its own network."""

    confines = True
    remaps = True
    overlays = True  # from bubblewrap 0.11 and Linux 5.11 on

    def version(self, launcher: Mapping[str, str]) -> str:
        ran = subprocess.run([find_bwrap(launcher, ()), "--version"], capture_output=True, env={})
        return one_line(ran.stdout.decode(errors="replace"))

    def start(self, program: Program, rights: Rights, launcher: Mapping[str, str]) -> Process:
        trees = workspaces(rights)
        bwrap = find_bwrap(launcher, trees)
        home = real_home(launcher)
        toolchains = Toolchains(launcher, trees, next(iter(program.argv), ""))
        own = {**toolchains.variables, "HOME": home, "TMPDIR": "/tmp"}
        process = _Confined()
        with process.starting("sandbox"):
            exit_ = None
            if rights.network != Network():
                from fleet.sandbox.network.exit import LISTENERS, NetworkExit

                exit_ = NetworkExit(rights.network, launcher, program.on_connection, program.interceptor)
                process.cleanup.callback(exit_.close)
                own |= exit_.variables
                rights = rights._replace(mounts=(*rights.mounts, LISTENERS))
            files = FileSystem(rights, home, toolchains)
            process.cleanup.callback(files.remove_mount_points)
            files.make_mount_points()
            own["PATH"] = os.pathsep.join(files.with_aside(search_path(launcher)))
            environment = job_environment(program, rights, launcher, own)
            with Descriptors() as passed:
                words = options(files, rights.cwd, environment, passed)
                ready, report = os.pipe()
                process.cleanup.callback(os.close, ready)
                prepare = exit_.prepare(passed.add, LISTENERS.target) if exit_ else ":"
                gate, opener = "", None
                if limits.are_set(rights):
                    closed, opener = os.pipe()
                    process.cleanup.callback(os.close, opener)
                    gate = _GATE.format(passed.add(closed))
                script = _INIT.format(prepare=prepare, ready=passed.add(report), gate=gate, exec=EXEC)
                process.launch(bwrap, words, shell_command(script, program.command), program, passed)
            if exit_:
                exit_.open(process.init_pid, program.stderr)
            if os.read(ready, 1):  # empty if bubblewrap failed, which it has then said on the job's stderr
                process.limit(rights, process.members, process.waiting_pid() if opener else None)
                if opener:
                    os.write(opener, b"\n")
        return process


def find_bwrap(launcher: Mapping[str, str], untrusted: Sequence[str]) -> str:
    """Return the first bwrap on PATH that lies outside the `untrusted` trees, which workers can write."""
    for folder in search_path(launcher):
        if is_program(f"{folder}/bwrap") and not within_any(folder, untrusted):
            return f"{folder}/bwrap"
    raise FleetError(
        "bubblewrap (bwrap) is not on PATH. Install it: `sudo apt install bubblewrap`, "
        "`sudo dnf install bubblewrap` or `sudo pacman -S bubblewrap`."
    )


class _Confined(Spawned):
    """A job under bubblewrap, which is its `child`."""

    def launch(self, bwrap: str, words: list[str], command: list[str], program: Program, passed: Descriptors) -> None:
        """Start bubblewrap. Its options and the job's variables go through a pipe, so that no argv shows them.

        bubblewrap's own environment is empty: a job's LD_PRELOAD must not act outside the sandbox.
        """
        if len(words) + len(command) + 4 > MOST_ARGUMENTS:
            raise FleetError(
                "This job needs more mounts than bubblewrap takes, which is about 2,900. "
                "Give it fewer dependencies, or grant a folder in place of the many paths below it."
            )
        reader, writer = os.pipe()
        with contextlib.suppress(BrokenPipeError), open(writer, "wb") as file:
            with open(reader, "rb"):
                argv = [bwrap, "--args", str(reader), "--", *command]
                self.child = spawn(argv, program, [reader, *passed.numbers], {})
            file.write(os.fsencode("\0".join(words) + "\0"))

    def interrupt(self) -> None:
        self._signal(2, signal.SIGINT)

    def kill(self) -> None:
        if not self._signal(1, signal.SIGKILL) and self.child:
            self.child.kill()

    def members(self) -> list[int]:
        if self.child is None or self.child.returncode is not None:
            return []
        return usage.family(self.child.pid)[1:]

    def init_pid(self) -> int | None:
        return self._find(1)

    def waiting_pid(self) -> int | None:
        return self._find(2)

    def _find(self, inner_pid: int) -> int | None:
        """Return the process with that pid in the sandbox: 1 is the shell, and 2 the job.

        Parents come first, so a nested sandbox's numbers do not mislead.
        """
        return next((pid for pid in self.members() if _inner_pid(pid) == inner_pid), None)

    def _signal(self, inner_pid: int, number: int) -> bool:
        """Signal the process with that pid in the sandbox. Return whether it exists."""
        if pid := self._find(inner_pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return pid is not None


def _inner_pid(pid: int) -> int | None:
    """Return the number that a process has inside its sandbox."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        return next((int(line.split()[-1]) for line in status if line.startswith(b"NSpid:")), None)
    return None


def options(files: FileSystem, cwd: str, environment: Mapping[str, str], passed: Descriptors) -> list[str]:
    """Translate a job's file system and variables into bubblewrap's options."""
    uid, gid = system.user_ids()
    words = [*_CONFINEMENT, "--uid", str(uid), "--gid", str(gid), "--hostname", system.USER]
    if calls := seccomp.program(os.uname().machine):
        words += ["--seccomp", str(passed.pipe_of(calls))]
    sealed = [] if "/" in files.nodes else ["/"]
    for target, node in files.in_order():
        match node.kind:
            case "bind" if node.lower and node.writable:
                words += ["--overlay-src", node.lower, "--overlay", node.source, files.work_folders[target], target]
            case "bind" if node.lower:
                words += ["--overlay-src", node.lower, "--overlay-src", node.source, "--ro-overlay", target]
            case "bind":  # "try", since another job may remove a file between now and the mount
                words += ["--bind-try" if node.writable else "--ro-bind-try", node.source, target]
            case "device":
                words += ["--dev-bind", node.source, target]
            case "link":
                words += ["--symlink", node.source, target]
            case "copy":
                words += ["--file", str(passed.add(os.open(node.source, os.O_RDONLY))), target]
            case "text":
                words += ["--file", str(passed.pipe_of(node.source)), target]
            case "empty file":
                words += ["--ro-bind-data", str(passed.pipe_of("")), target]
            case "empty folder":
                words += ["--tmpfs", target]
                sealed.append(target)
            case "proc" | "dev":
                words += [f"--{node.kind}", target]
    for target in sealed:  # last, because mount points are made in them
        words += ["--remount-ro", target]
    for name, value in environment.items():
        words += ["--setenv", name, value]
    words += ["--chdir", cwd]
    if any("\0" in word for word in words):
        raise FleetError("A path in this job's rights holds a NUL character. Remove it from fleet.json.")
    return words
