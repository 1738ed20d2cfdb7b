"""The back end for a job with an `image`: a container of podman's or docker's, with the rights of any other job."""

import contextlib
import marshal
import os
import shlex
import signal
import socket
import struct
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence

import psutil

from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.base.runtime import RUNTIME, make_runtime
from fleet.sandbox import seccomp, system, usage
from fleet.sandbox.container import entry
from fleet.sandbox.container.engines import installed, last_words, mount_option
from fleet.sandbox.container.images import Image, find
from fleet.sandbox.container.lending import LENT_PYTHON, OWN, PROGRAMS, lend_agent, lend_python
from fleet.sandbox.container.mounts import ContainerFiles
from fleet.sandbox.environment import PROXY_VARIABLES, job_environment, real_home, without_folders, workspaces
from fleet.sandbox.filesystem import FileNode
from fleet.sandbox.network.exit import NetworkExit
from fleet.sandbox.probe import run_job
from fleet.sandbox.rights import Mount, Network, Process, Program, Rights, Sandbox
from fleet.sandbox.spawn import EXEC, Spawned, shell_command, spawn
from fleet.sandbox.toolchains import Toolchains

_ENTRY = Mount(os.path.realpath(entry.__file__), f"{OWN}/entry.py")
_SOCKETS = f"{OWN}/sockets"
_PATIENCE = 120  # seconds, for a container to start
_KILLED = 137

# This shell outlives the runner, whose end closes its stdin. Process 1 exits by itself then, unless the job has
# stopped it, which gVisor allows. So the shell also has the engine kill the container, until that is gone.
_GUARD = """
trap : TERM
exec 3<&0 </dev/null
(read -r _ <&3; while sleep 0.3; do {engine} kill {name}; done) >/dev/null 2>&1 &
"$@" 3<&- || {engine} rm --force {name} >/dev/null 2>&1
kill $! 2>/dev/null
rm -rf {stage}
"""
_LIST_MISSING = 'n=0; for each; do command -v "$each" >/dev/null || [ -e "$each" ] || echo $n; n=$((n + 1)); done'


class Container(Sandbox):
    """The sandbox in an image. The engine shows the files; the rest is done by entry.py, its process 1."""

    confines = True
    remaps = True
    python = LENT_PYTHON

    def version(self, launcher: Mapping[str, str]) -> str:
        return " and ".join(engine.version() for engine in installed(launcher))

    def start(self, program: Program, rights: Rights, launcher: Mapping[str, str]) -> Process:
        assert rights.image and not rights.gpu
        trees, home = workspaces(rights), real_home(launcher)
        argv = shell_command(EXEC, program.command)
        launcher = without_folders(launcher, trees)
        image = find(rights.image_id or rights.image, launcher)
        own = {name: value for name, value in image.env.items() if name not in PROXY_VARIABLES}
        own |= {"HOME": home, "TMPDIR": "/tmp"}
        python, lent = lend_python()
        if rights.agent_cli:
            path = program.env.get("PATH", own["PATH"])
            lent |= lend_agent(rights.agent_cli, launcher, lambda names: _missing(names, path, rights, launcher))
        process = _Contained()
        with process.starting("container", psutil.Error):
            stage, ports = process.make_stage(), []
            if rights.network != Network():
                exit_ = NetworkExit(rights.network, launcher, program.on_connection, program.interceptor)
                process.cleanup.callback(exit_.close)
                ports = exit_.listen_in(f"{stage}/sockets")
                own |= exit_.variables
            environment = job_environment(program, rights, {"TZ": launcher["TZ"]} if "TZ" in launcher else {}, own)
            if rights.agent_cli:
                environment["PATH"] += f":{PROGRAMS}"
            lent |= {_ENTRY.target: FileNode("bind", _ENTRY.source), _SOCKETS: FileNode("bind", f"{stage}/sockets")}
            files = ContainerFiles(rights, home, Toolchains({"HOME": home}, trees), lent)
            process.cleanup.callback(files.remove_mount_points)
            files.make_mount_points()
            if "\0" in rights.cwd:
                raise FleetError("A path in this job's rights holds a NUL character. Remove it from fleet.json.")
            job: dict[str, object] = {"argv": argv, "env": environment, "cwd": rights.cwd, "ports": ports}
            job |= {
                "holders": files.holders(),
                "user": system.user_ids(),
                "filter": seccomp.program(os.uname().machine),
            }
            process.launch(image, rights, files.write(stage), [*python, "-I", "-S", _ENTRY.target, _SOCKETS])
            process.release(rights, process.hand_over(job, program, image, rights))
        return process


def _missing(names: Sequence[str], path: str, rights: Rights, launcher: Mapping[str, str]) -> Collection[str]:
    """Return those of the programs and paths that the job's image lacks, by asking in a container of their own."""
    image = {"image": rights.image, "image_id": rights.image_id, "runtime": rights.runtime}
    code, said = run_job(launcher, "container", shell_command(_LIST_MISSING, names), {"PATH": path}, **image)
    if code:
        raise FleetError(f"The shell of the image {rights.image} does not work: {last_words(said.encode())}.")
    return {name for number, name in enumerate(names) if str(number) in said.split()}


class _Contained(Spawned):
    """A job in a container. Its `child` is the guard: the shell that runs the engine."""

    def __init__(self) -> None:
        super().__init__()
        self._stage = ""
        self._listener, self._control = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
        self._lifeline, self._guards_end = socket.socketpair()
        self._said = tempfile.TemporaryFile()  # noqa: SIM115 - what the engine and process 1 print
        self._code = _KILLED
        for held in (self._listener, self._control, self._lifeline, self._guards_end, self._said):
            self.cleanup.enter_context(held)

    def make_stage(self) -> str:
        """Make the folder for the container's sockets and generated files, which no other job sees."""
        stage = RUNTIME / f"container-{os.urandom(8).hex()}"
        make_runtime(stage)
        self.cleanup.callback(remove, stage)
        for name in ("sockets", "empty"):
            (stage / name).mkdir()
        self._stage = str(stage)
        return self._stage

    def launch(self, image: Image, rights: Rights, mounts: list[Mount], first: list[str]) -> None:
        """Start the engine. Its command line holds paths, and nothing else of the job's."""
        engine, name = image.engine, f"fleet-{os.path.basename(self._stage)}"
        self._listener.bind(f"{self._stage}/sockets/control")
        self._listener.listen()
        volumes = image.volumes_outside(mount.target for mount in mounts)
        run = engine.run_command(rights.runtime, volumes, image.env, f"{self._stage}/empty")
        run += [f"--name={name}", *map(mount_option, mounts), f"--entrypoint={first[0]}", "--", image.id, *first[1:]]
        guard = _GUARD.format(engine=shlex.join(engine.command()), name=name, stage=shlex.quote(self._stage))
        with self._guards_end:
            streams = Program((), {}, self._guards_end.fileno(), self._said.fileno(), self._said.fileno())
            self.child = spawn(shell_command(guard, run), streams, [], engine.environ)

    def hand_over(self, job: Mapping[str, object], program: Program, image: Image, rights: Rights) -> bytes:
        """Give process 1 the job, and return its answer. Raises FleetError with what the engine said."""
        descriptors = [program.stdin, program.stdout, program.stderr, *program.descriptors]
        job = {**job, "descriptors": [0, 1, 2, *program.descriptors], "boot_id": entry.boot_id()}
        if connected := self._accept():
            with contextlib.suppress(ConnectionError):
                socket.send_fds(self._control, [b"."], descriptors)
                self._control.sendall(marshal.dumps(job))
                if answer := self._control.recv(1):
                    return answer
        assert self.child
        if not connected and self.child.poll() is None:  # the engine hangs; the guard lives on to clear up
            os.killpg(self.child.pid, signal.SIGTERM)
        self.child.wait()
        said = last_words(os.pread(self._said.fileno(), 100_000, 0)) or f"nothing happened for {_PATIENCE} seconds"
        under = f" under {rights.runtime}" if rights.runtime else ""
        fix = f" {image.engine.runtime_fix(rights.runtime)}" if rights.runtime and not connected else ""
        raise FleetError(f"The image {rights.image} does not start{under} in {image.engine.name}: {said}.{fix}")

    def release(self, rights: Rights, kind: bytes) -> None:
        """Hold the job to its limits, and let it start. `kind` is process 1's answer."""
        caller = struct.unpack("iII", self._control.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        self.has_own_kernel = kind == entry.OWN_KERNEL
        if not self.has_own_kernel:
            self.limit(rights, lambda: usage.family(caller), waiting=usage.family(caller)[1])
        elif rights.max_processes:
            raise FleetError(
                f"`max_processes` cannot hold under {rights.runtime or 'this runtime'}, whose own kernel hides a job's "
                "processes. Set it to 0 there. `memory_mb` and `cpu_seconds` do hold."
            )
        else:  # the caller is one of the runtime's processes, which all lie below the engine's monitor
            monitor = psutil.Process(caller).ppid()
            self.limit(rights, lambda: usage.family(monitor)[1:])
        self._control.sendall(b".")

    def _accept(self) -> bool:
        """Wait for process 1 to call, and return whether it has. Nothing can call after it."""
        assert self.child
        deadline = time.monotonic() + _PATIENCE
        with self._listener:
            self._listener.settimeout(0.1)
            while self.child.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(TimeoutError):
                    self._control = self.cleanup.enter_context(self._listener.accept()[0])
                    return True
        return False

    def wait(self) -> int:
        """The exit code is the one that process 1 reports. An engine's own says nothing sure about the job."""
        super().wait()
        return self._code

    def _finish(self) -> None:
        if self.child:
            self.child.cpu_seconds = 0  # the engine's is not the job's
            with contextlib.suppress(OSError, ValueError):
                code, seconds = self._control.recv(100, socket.MSG_DONTWAIT).split()
                self._code, self.child.cpu_seconds = int(code), float(seconds)
        super()._finish()

    def interrupt(self) -> None:
        with contextlib.suppress(OSError):
            self._control.send(b".", socket.MSG_DONTWAIT)

    def kill(self) -> None:
        for sock in (self._control, self._lifeline):
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_WR)
