"""The back end for macOS, on Anthropic's sandbox-runtime (srt). It also runs on Linux, where it is tested."""

import marshal
import os
import shlex
import socket
import subprocess
import sys
from collections.abc import Iterable, Mapping

import psutil

from fleet.sandbox import jvm, usage
from fleet.sandbox.environment import job_environment, real_home, workspaces
from fleet.sandbox.network.exit import LISTENERS, NetworkExit
from fleet.sandbox.paths import clean, parents, steps, within
from fleet.sandbox.rights import Network, Process, Program, Rights, Sandbox
from fleet.sandbox.spawn import EXEC, Descriptors, shell_command, spawn
from fleet.sandbox.srt.install import TOOLS, VERSION, Install
from fleet.sandbox.srt.path_rules import PathRules
from fleet.sandbox.srt.platforms import Linux, MacOS, SrtJob
from fleet.sandbox.strays import MARK, MarkedProcess, short_name
from fleet.sandbox.toolchains import PYTHON, Toolchains

_ENTRY = os.path.join(os.path.dirname(os.path.realpath(__file__)), "entry.py")
_GAPS = (
    'No job can use a GPU, so a fleet with "gpu": true is refused.',
    "A worktree stands at its own path, and its `.git` leads to a folder that the worker can write: "
    "run git there only once the worker has ended.",
    "A grant that covers the repository opens your own checkout too, though `.git` stays read-only.",
)


class Srt(Sandbox):
    """The sandbox that srt sets up. It cannot remap paths, so a job sees each folder where it really is."""

    confines = True
    remaps = False

    def __init__(self) -> None:
        self._platform = MacOS() if sys.platform == "darwin" else Linux()
        self.gaps = (*self._platform.gaps, *_GAPS)
        self.shares_loopback = self._platform.shares_loopback

    def version(self, launcher: Mapping[str, str]) -> str:
        return f"sandbox-runtime {VERSION}"

    def refusal(self, paths: Iterable[str], gpu: bool) -> str | None:
        if gpu:
            return 'The sandbox srt cannot give a job a GPU. Remove "gpu": true, or use bubblewrap on Linux.'
        for path in paths:  # fleet compares paths as text to decide what a job must not write
            if (real := self._platform.real(path)) != os.path.realpath(path):
                return f"{path} is spelled {real} on the disk, and the sandbox goes by that. Write it so."
        return None

    def start(self, program: Program, rights: Rights, launcher: Mapping[str, str]) -> Process:
        platform, trees = self._platform, workspaces(rights)
        install = Install.find(launcher, trees)
        toolchains = Toolchains(launcher, trees, next(iter(program.argv), ""))
        rules = PathRules(rights, platform.real)
        process = MarkedProcess(rights)
        with process.starting("sandbox", psutil.Error):
            if rules.at(platform.real(str(TOOLS))) == "write":
                TOOLS.mkdir(exist_ok=True)  # a rule protects only what exists
            rules.add_toolchains(toolchains, [str(TOOLS)], platform.system(install))
            tmp = process.cleanup.enter_context(short_name(rights.tmp)) if platform.shares_loopback else rights.tmp
            rules.names.add(tmp)
            own = {**platform.variables(tmp), **toolchains.variables, "HOME": rights.home, "TMPDIR": tmp}
            exit_ = None
            ours, theirs = socket.socketpair()
            with ours:
                with Descriptors() as passed:
                    run = "exec " + shlex.join([PYTHON, "-I", "-S", _ENTRY, str(passed.add(theirs.detach()))])
                    ports = []
                    if rights.network != Network():
                        exit_ = NetworkExit(rights.network, launcher, program.on_connection, program.interceptor)
                        process.cleanup.callback(exit_.close)
                        if platform.shares_loopback:
                            ports = exit_.listen_here()
                        else:
                            run = f"{exit_.prepare(passed.add, LISTENERS.source)} && {run}"
                        own |= exit_.variables
                    environment = job_environment(program, rights, launcher, jvm.with_private_folders(own))
                    environment[MARK] = rights.tmp
                    links = _home_links(rights, real_home(launcher), toolchains)
                    job = marshal.dumps((shell_command(EXEC, program.command), environment, rights.cwd, links))
                    argv = platform.command_line(SrtJob(run, rights, rules, ports, install, launcher))
                    child = spawn(argv, program, passed.numbers, {MARK: rights.tmp})
                process.adopt(child)
                if exit_:
                    exit_.open(lambda: _innermost(child).pid, program.stderr)
                if ours.recv(1):  # empty if the sandbox failed, which it has then said on the job's stderr
                    process.program = _innermost(child)
                    members = process.members if sys.platform == "darwin" else lambda: usage.family(child.pid)
                    process.limit(rights, members, process.program.pid)
                    ours.sendall(job)
        return process


def _innermost(child: subprocess.Popen[bytes]) -> psutil.Process:
    """Return the sandbox's innermost process. Until the job starts, the sandbox is one chain of processes."""
    outermost = psutil.Process(child.pid)
    return [outermost, *outermost.children(recursive=True)][-1]


def _home_links(rights: Rights, home: str, toolchains: Toolchains) -> dict[str, str]:
    """Return the links to make in the private home, so that a program finds a granted `~/.npmrc` there."""
    shown = {clean(mount.source) for mount in rights.mounts if os.path.exists(mount.source)}
    shown |= {f"{home}/{name}" for name in toolchains.version_files}
    home = os.path.realpath(home)
    outermost = (path for path in map(os.path.realpath, shown) if shown.isdisjoint(parents(path)))
    return {
        os.path.join(rights.home, *steps(home, path)): path
        for path in outermost
        if within(path, home) and not within(rights.home, path) and not within(rights.cwd, path)
    }
