"""The container engines, podman and docker: how each is called, so that none of its settings widens a job's rights."""

import csv
import io
import json
import os
import re
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence

from fleet.base.errors import FleetError
from fleet.base.text import one_line
from fleet.sandbox import system
from fleet.sandbox.environment import real_home, search_path
from fleet.sandbox.paths import find_program
from fleet.sandbox.rights import Mount

INSTALL = (
    "Install docker, or podman 4.8 or later. Most distributions have a package of it. Those of Debian 12 and Ubuntu "
    "22.04 are too old, so there use `conda install -c conda-forge podman` or `sudo apt install docker.io`."
)
_PATIENCE = 120  # seconds, for an answer
_OLDEST_PODMAN = (4, 8)  # the first in which a later file of settings can empty a list that an earlier one appends to
_SETTINGS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "containers.conf")
_INHERITED = ("HOME", "USER", "TMPDIR", "DBUS_SESSION_BUS_ADDRESS", "XDG_", "CONTAINERS_", "DOCKER_")
_CONFINEMENT = (
    *("--rm", "--pull=never", "--read-only", "--workdir=/", "--init=false", "--no-healthcheck", "--stop-timeout=0"),
    *("--network=none", "--ipc=private", "--cgroupns=private", "--userns=host", f"--hostname={system.USER}"),
    *("--cap-drop=all", "--security-opt=no-new-privileges", "--log-driver=none"),
    "--security-opt=label=disable",  # SELinux would otherwise need the user's files relabelled
)
# Process 1 gives these up before the job starts. It needs them to listen on a low port, and to become another user.
_AS_ROOT = ("--user=0:0", "--cap-add=NET_BIND_SERVICE", "--cap-add=SETFCAP")


class Engine(ABC):
    """A container engine on this machine."""

    name: str

    def __init__(self, program: str, environ: Mapping[str, str]) -> None:
        self.program, self.environ = program, dict(environ)

    def version(self) -> str:
        """Return its name and version, as in "podman 5.8.2"."""
        found = re.search(r"\d+\.\d+[\w.+-]*", self.ask([self.program, "--version"]))
        return f"{self.name} {found[0] if found else 'of an unknown version'}"

    def ask(self, argv: Sequence[str]) -> str:
        """Run one of its commands and return the answer. Raises FleetError with the end of what it said."""
        try:
            done = subprocess.run(
                argv, env=self.environ, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise FleetError(f"{self.name} does not answer: {error}") from None
        if done.returncode:
            raise FleetError(f"{self.name} says: {last_words(done.stderr) or f'exit {done.returncode}'}")
        return done.stdout.decode(errors="replace")

    @abstractmethod
    def require_usable(self) -> None:
        """Raise FleetError, with the fix, if it cannot hold a job to its rights."""

    @abstractmethod
    def command(self) -> list[str]:
        """Return the start of a command line that looks at an image, or ends a container."""

    @abstractmethod
    def run_command(
        self, runtime: str | None, volumes: Iterable[str], variables: Iterable[str], empty: str
    ) -> list[str]:
        """Return a command line that starts a container, up to its name, mounts and image.

        The image's `volumes` must not become writable, and its `variables`, such as LD_PRELOAD, must not act on
        process 1. `empty` is an empty folder.
        """

    @abstractmethod
    def runtime_fix(self, runtime: str) -> str:
        """Return how to make a runtime work."""

    @abstractmethod
    def variables_for_another_home(self) -> dict[str, str]:
        """Return the variables with which a process that has another HOME finds the same images."""


class Podman(Engine):
    name = "podman"

    def require_usable(self) -> None:
        version = self.version()
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_PODMAN:
            raise FleetError(f"{version} is too old to keep its own settings from a job. {INSTALL}")

    def command(self) -> list[str]:
        return [self.program, "--remote=false"]

    def run_command(
        self, runtime: str | None, volumes: Iterable[str], variables: Iterable[str], empty: str
    ) -> list[str]:
        chosen = [f"--runtime={runtime}"] if runtime else []
        if is_gvisor := "runsc" in (runtime or ""):  # the job's network exit is a socket of the host's
            chosen += [f"--runtime-flag={flag}" for flag in ("host-uds=open", "network=none", "ignore-cgroups")]
        return [
            *("env", f"CONTAINERS_CONF_OVERRIDE={_SETTINGS}", *self.command(), *chosen),
            *(f"--hooks-dir={empty}", f"--default-mounts-file={os.devnull}", "run", *_CONFINEMENT, *_AS_ROOT),
            *("--pid=private", "--uts=private", "--cgroups=no-conmon", "--systemd=false", "--sdnotify=ignore"),
            *("--image-volume=ignore", "--unsetenv-all", "--passwd=false", "--no-hosts"),
            f"--read-only-tmpfs={is_gvisor}",  # with a read-only /dev, gVisor refuses writes to /dev/null
            "--mount=type=tmpfs,destination=/dev/shm",
        ]

    def runtime_fix(self, runtime: str) -> str:
        fix = (
            f"Install {runtime}. If podman still does not find it, name it under [engine.runtimes] in containers.conf."
        )
        if "runsc" in runtime and os.getuid():
            fix += " Without root, gVisor also needs newuidmap, and a range for you in /etc/subuid and /etc/subgid."
        return fix

    def variables_for_another_home(self) -> dict[str, str]:
        home = real_home(self.environ)
        own = {name: value for name, value in self.environ.items() if name not in ("HOME", "XDG_STATE_HOME", "PATH")}
        return {"XDG_DATA_HOME": f"{home}/.local/share", "XDG_CONFIG_HOME": f"{home}/.config", **own}


class Docker(Engine):
    name = "docker"
    _socket = ""

    def require_usable(self) -> None:
        if "Docker Desktop" in self._info("OperatingSystem"):
            raise FleetError("Docker Desktop runs containers in another machine. Use Docker Engine, or podman.")

    def command(self) -> list[str]:
        """Raises FleetError, and connects to nothing, if the daemon is on another machine."""
        if not self._socket:
            question = [self.program, "context", "inspect", "--format={{.Endpoints.docker.Host}}"]
            address = self.environ.get("DOCKER_HOST") or self.ask(question).strip()
            if not address.startswith("unix://"):
                raise FleetError(
                    "docker's daemon is not at a socket of this machine, so it lacks a job's files. "
                    "Unset DOCKER_HOST, or run `docker context use default`."
                )
            self._socket = address
            self.environ = {name: value for name, value in self.environ.items() if not name.startswith("DOCKER_")}
        return [self.program, f"--host={self._socket}"]

    def run_command(
        self, runtime: str | None, volumes: Iterable[str], variables: Iterable[str], empty: str
    ) -> list[str]:
        user = [f"--user={os.getuid()}:{os.getgid()}"]
        if not os.getuid() or "name=rootless" in self._info("SecurityOptions"):
            user = [*_AS_ROOT, "--security-opt=seccomp=unconfined"]  # its own filter forbids becoming another user
        return [
            *(*self.command(), f"--config={empty}"),  # the user's config.json would add proxies, with their passwords
            *("run", *_CONFINEMENT, *user, *([f"--runtime={runtime}"] if runtime else [])),
            *(mount_option(Mount(empty, volume)) for volume in volumes),
            *(f"--env={name}" for name in variables),  # with no value, this unsets it
        ]

    def runtime_fix(self, runtime: str) -> str:
        return (
            f'Name {runtime} under "runtimes" in /etc/docker/daemon.json. '
            'gVisor needs "runtimeArgs": ["--host-uds=open"] there.'
        )

    def variables_for_another_home(self) -> dict[str, str]:
        self.command()
        return {"DOCKER_HOST": self._socket}

    def _info(self, field: str) -> str:
        return str(json.loads(self.ask([*self.command(), "info", f"--format={{{{json .{field}}}}}"])))


def installed(launcher: Mapping[str, str]) -> Iterator[Engine]:
    """Yield the engines on PATH, podman first."""
    folders = search_path(launcher)
    environ = {name: value for name, value in launcher.items() if name.startswith(_INHERITED)}
    environ["PATH"] = os.pathsep.join([*folders, os.defpath])
    for kind in (Podman, Docker):
        if program := find_program(kind.name, folders):
            yield kind(program, environ)


def mount_option(mount: Mount) -> str:
    """Return the option for a bind mount. Both engines read it as a row of CSV, so a path cannot add a field."""
    if any(character in mount.source + mount.target for character in "\0\r"):
        raise FleetError(f"The path {mount.target!r} holds a NUL or a carriage return, which no container can show.")
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}", *["readonly"] * (not mount.writable)]
    row = io.StringIO()
    csv.writer(row).writerow(fields)
    return "--mount=" + row.getvalue().removesuffix("\r\n")


def last_words(output: bytes) -> str:
    """Return the end of what an engine printed, less its warnings and its pointer to the help."""
    lines = output.decode(errors="replace").splitlines()
    said = [line for line in lines if not re.search(r"level=warning|^WARNING|^(See|Run) 'docker ", line)]
    return one_line(" ".join(said)[-500:], 500).rstrip(".")
