import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from fleet.sandbox import backend
from fleet.sandbox.rights import Mount, Program, Rights
from tests.support.containers import WITH_TOOLS
from tests.support.users import USERS, as_user
from tests.support.web import web_server

SANDBOXES = ["bwrap-root", "bwrap-ordinary", "srt", "podman"]


def mount(source, target=None, writable=False):
    return Mount(str(source), str(target or source), writable)


class Ran(NamedTuple):
    code: int
    out: str
    err: str


class Machine:
    """A user's home folder and environment, and a job's private folders."""

    def __init__(self, top):
        self.top, self.home = top, top / "home"
        self.private_home, self.private_tmp = top / "private/home", top / "private/tmp"
        for folder in (self.home, self.private_home, self.private_tmp):
            folder.mkdir(parents=True)
        self.launcher = {"HOME": str(self.home), "PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.backend = "bwrap"
        self.user = None  # the job is started by this very process
        self.engine, self.image = None, {}  # for a container: the podman, and the rights that choose the image
        self.stdin = os.devnull  # of a job that another process starts
        self.connections = []

    def file(self, name, text="", mode=0o644):
        path = self.top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def program(self, name, script):
        return self.file(name, f"#!/bin/sh\n{script}\n", 0o755)

    def on_path(self, *folders):
        self.launcher["PATH"] = ":".join([*(str(self.top / name) for name in folders), self.launcher["PATH"]])

    def rights(self, cwd=None, **fields):
        cwd = cwd or ("/tmp" if backend(self.backend).remaps else self.private_tmp)
        return Rights(str(cwd), str(self.private_home), str(self.private_tmp), **self.image | fields)

    def start(self, script, stdout, stderr=2, env=None, **rights):
        with open(os.devnull) as nothing:
            program = Program(_argv(script), env or {}, nothing.fileno(), stdout, stderr, self.connections.append)
            return backend(self.backend).start(program, self.rights(**rights), self.launcher)

    def caller(self, script, env=None, **rights):
        """The command line of a separate process that runs the job."""
        job = self.file("job.json", json.dumps([self.backend, _argv(script), env or {}, self.rights(**rights)]))
        argv = [sys.executable, str(Path(__file__).with_name("caller.py")), job]
        return as_user(self.user, argv, self.top) if self.user else argv

    @contextlib.contextmanager
    def spawn(self, script, **rights):
        """Start that process. SIGINT has it interrupt the job, and SIGTERM has it kill the job."""
        argv = self.caller(script, **rights)
        with subprocess.Popen(
            argv, env=self.launcher, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
        ) as caller:
            try:
                yield caller
            finally:
                caller.kill()

    def run(self, script, **rights):
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            if self.user:
                argv = self.caller(script, **rights)
                with open(self.stdin) as stdin:
                    code = subprocess.call(argv, env=self.launcher, stdin=stdin, stdout=out, stderr=err)
            else:
                code = self.start(script, out.fileno(), err.fileno(), **rights).wait()
            out.seek(0)
            err.seek(0)
            return Ran(code, out.read(), err.read())

    def output(self, script, **rights):
        ran = self.run(script, **rights)
        assert ran.code == 0, ran
        return ran.out.strip()

    def check(self, allowed, refused, **rights):
        """In one job, each shell command in `allowed` must succeed and each in `refused` must fail."""
        commands = [*allowed, *refused]
        script = "\n".join(f"if ({command}) >&2; then echo yes; else echo no; fi" for command in commands)
        ran = self.run(script, **rights)
        expected = ["yes"] * len(allowed) + ["no"] * len(refused)
        assert list(zip(commands, ran.out.split(), strict=False)) == list(zip(commands, expected, strict=True)), ran.err


def _argv(script):
    return ["sh", "-c", script] if isinstance(script, str) else list(map(str, script))


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture(params=USERS)
def anyone(request, machine):
    """The machine, with jobs started by root and by an ordinary user in turn."""
    machine.user = request.param
    return machine


def machine_for(request, kind):
    """A machine whose jobs are started by a process of their own, in that kind of sandbox."""
    if kind not in ("podman", "gvisor"):
        machine = Machine(request.getfixturevalue("tmp_path"))
        machine.backend, _, user = kind.partition("-")
        machine.user = user or ("ordinary" if os.getuid() else "root")
        machine.launcher["PATH"] += f":{os.path.dirname(shutil.which('node'))}" * (kind == "srt")
        return machine
    engine = request.getfixturevalue("rootless_podman" if kind == "podman" else "root_podman")
    machine = Machine(engine.scratch())
    machine.backend, machine.user, machine.engine = "container", engine.user, engine
    machine.image = {"image": WITH_TOOLS, "runtime": "runsc" if kind == "gvisor" else None}
    machine.on_path(engine.bin)
    return machine


@pytest.fixture(params=SANDBOXES)
def confined(request):
    """A machine with each sandbox in turn."""
    return machine_for(request, request.param)


@pytest.fixture(params=["bwrap-root", "bwrap-ordinary", "podman"])
def remapping(request):
    """The same, for those that show a folder at another path. tests/e2e has gVisor do that."""
    return machine_for(request, request.param)


@pytest.fixture(params=["bwrap", "none"])
def either(request, machine):
    """The machine, on each back end in turn."""
    machine.backend = request.param
    return machine


@pytest.fixture
def serve():
    """Starts loopback servers."""
    with contextlib.ExitStack() as servers:
        yield lambda address="127.0.0.1": servers.enter_context(web_server(address))
