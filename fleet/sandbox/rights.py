"""What one job may touch, and what a sandbox back end must offer."""

import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import socket


class Mount(NamedTuple):
    """A path of the host (`source`) that a job sees at `target`."""

    source: str
    target: str
    writable: bool = False
    lower: str | None = None  # with `overlays`: a folder whose files show through `source`, and never change


def mount_at(path: str | os.PathLike[str], mounts: Sequence[Mount]) -> Mount | None:
    """Return the mount through which a job sees a path: the deepest around it, and of equal ones the later."""
    around = [mount for mount in reversed(mounts) if PurePath(path).is_relative_to(mount.target)]
    return max(around, key=lambda mount: len(mount.target), default=None)


class Network(NamedTuple):
    """The hosts and ports that a job may reach. The default is no network at all."""

    public: bool = False
    hosts: tuple[str, ...] = ()  # allow_hosts
    ports: tuple[int, ...] = ()  # allow_ports
    endpoints: tuple[str, ...] = ()  # URLs of the model provider


class Rights(NamedTuple):
    cwd: str  # as the job sees it
    home: str  # a private folder; with `remaps`, the job sees it at the real home's path
    tmp: str  # a private folder; with `remaps`, the job sees it as /tmp
    mounts: tuple[Mount, ...] = ()  # in any order: the deeper target wins, and of equal ones the later
    hidden: tuple[str, ...] = ()  # folders or files below a mount whose contents the job cannot read
    network: Network = Network()
    gpu: bool = False
    memory_mb: int | None = None
    installs: bool = False  # it makes the workspace's own toolchains, so the user's must not stand in their place
    gpu_devices: tuple[str, ...] | None = None  # with `gpu`: only these, where others have the rest
    home_lower: str | None = None  # as a mount's `lower`
    memory_key: str = "memory_mb"  # the plan's key that set `memory_mb`
    max_processes: int | None = None
    cpu_seconds: float | None = None
    image: str | None = None  # for the container back end, as is `runtime`
    runtime: str | None = None
    image_id: str | None = None  # what `image` named when the run began
    agent_cli: str | None = None  # the job's program, if it is one that an image borrows when it has none


class Connection(NamedTuple):
    """A connection that a job asked for."""

    host: str
    port: int
    refusal: str | None  # why it was refused, with the key that would allow it


class Interceptor(ABC):
    """Something that answers a job's connections to some hosts, in their place."""

    @abstractmethod
    def takes(self, host: str, port: int) -> bool: ...

    @abstractmethod
    def serve(self, sock: "socket.socket", host: str, port: int, received: bytes = b"") -> None:
        """Serve a connection to its end, and never raise. `received` is the start of a plain HTTP request."""


class Program(NamedTuple):
    """A command to run in a sandbox, and where its input and output go."""

    argv: Sequence[str]
    env: Mapping[str, str]  # added to PATH, locale, HOME, TMPDIR and the proxy's variables
    stdin: int
    stdout: int
    stderr: int
    on_connection: Callable[[Connection], None] = lambda connection: None  # told of each, allowed or refused
    wrapper: Sequence[str] = ()  # a command that runs first, with `argv` as further arguments, and then becomes that
    descriptors: Sequence[int] = ()  # for the wrapper to inherit
    interceptor: Interceptor | None = None  # of connections that pass the job's network exit

    @property
    def command(self) -> list[str]:
        return [*self.wrapper, *self.argv]


class Process(ABC):
    """A job and everything that it starts."""

    stopped: str | None = None  # which limit it passed, as its reason to fail; final once `wait` has returned
    has_own_kernel = False  # as under gVisor

    @abstractmethod
    def wait(self) -> int:
        """Block until the program exits, end all that it left running, and return its exit code."""

    @abstractmethod
    def interrupt(self) -> None:
        """SIGINT the program, so that it can say what it spent."""

    @abstractmethod
    def kill(self) -> None: ...

    def wait_or_kill(self, seconds: float) -> int:
        """Do as `wait` does, but kill the job if it is still running after `seconds`."""
        timer = threading.Timer(seconds, self.kill)
        timer.daemon = True
        timer.start()
        try:
            return self.wait()
        finally:
            timer.cancel()


Start = Callable[[Program, Rights], Process]  # a way to start a job


class Sandbox(ABC):
    """A back end that runs programs within their rights."""

    confines: bool  # False: nothing is enforced
    remaps: bool  # False: the job sees each mount at its source, and its home and temp folder where they are
    overlays = False  # True: it takes a mount's `lower`, if this machine allows
    shares_loopback = False  # True: jobs have no network of their own, so a port is one for the whole machine
    python = os.path.realpath(sys.executable)  # fleet's own, as a job sees it
    gaps: tuple[str, ...] = ()  # what it cannot enforce on this machine, a sentence each

    @abstractmethod
    def version(self, launcher: Mapping[str, str]) -> str:
        """Return the name and version of the program behind it, as in "bubblewrap 0.12.0"."""

    def refusal(self, paths: Iterable[str], gpu: bool) -> str | None:
        """Return why a fleet must not start, with the fix. `paths` are its folder, its workspace and its grants."""
        return None

    @abstractmethod
    def start(self, program: Program, rights: Rights, launcher: Mapping[str, str]) -> Process:
        """Start the program. `launcher` is the user's environment, which locates toolchains and a company's proxy."""
