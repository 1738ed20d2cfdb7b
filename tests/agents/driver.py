"""Runs an attempt as the runner does, in fleet's sandbox, but in the test's process and with no limits."""

import functools
import os
import queue
import threading
from typing import NamedTuple

from fleet.agents import provider
from fleet.agents.provider import Conclusion, Event, Invocation, Reader, Request
from fleet.agents.types import TYPES
from fleet.runner.gateway import Gateway
from fleet.runner.job import Job, JobFolder
from fleet.runner.prepare import prepare
from fleet.sandbox import backend
from fleet.sandbox.rights import Connection, Mount, Network, Program, Rights
from tests.support.agents import require_offline


class Attempt(NamedTuple):
    launch: Invocation
    reader: Reader
    events: list[Event]
    conclusion: Conclusion
    connections: list[Connection]


class Bench:
    """A user's home, a workspace, an output folder and a worker's private home."""

    def __init__(self, top):
        self.user, self.home, self.work, self.output, self.inputs, self.temp = folders = [
            top / name for name in ("user", "home", "work [1]", "output", "inputs", "temp")
        ]
        for folder in folders:
            folder.mkdir()
        self.environ = {"HOME": str(self.user), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        self._folder = JobFolder(top)

    def save(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def start(self, name, type="code-run", **keys):
        return prepare(self._job(name, type, **keys), self._folder, self.environ)[:2]

    def login(self, name, **keys):
        return provider(name).login(Request(name, **keys), self.environ)

    def private_text(self):
        """Everything in the private home."""
        files = (path for path in self.home.rglob("*") if path.is_file() and not path.is_symlink())
        return "\n".join(path.read_text(errors="replace") for path in files)

    def run(self, name, type="code-run", prompt="Do the task.", kill_when=None, env=None, hosts=(), ports=(), **keys):
        """With `sandboxed=False` it runs as under --no-sandbox. It reaches its model, `hosts` and `ports`.

        A key stays with the gateway, which must refuse nothing, and count what the CLI does.
        """
        require_offline()
        job = self._job(name, type, **{"gateway": keys.get("sandboxed", True), **keys})._replace(env=env or {})
        launch, reader, _ = prepared = prepare(job, self._folder, self.environ)
        sandbox, logged, connections = backend(job.sandbox), [], []
        start = functools.partial(sandbox.start, launcher=self.environ)
        if gateway := launch.route and Gateway(
            *(launch.route, job.request, reader, sandbox, self.environ, prepared.secrets()),
            *(lambda *entry: logged.append(entry), lambda: None),
        ):
            start = gateway.around(start, lambda: False)
        rights = job.rights._replace(
            mounts=(*(Mount(path, path) for path in launch.read), *job.rights.mounts),
            network=Network(hosts=hosts, ports=ports, endpoints=launch.endpoints),
        )
        env = {"WORKER_OUTPUT_DIR": str(self.output), **job.env, **launch.env}
        self._folder.prompt.write_text(prompt)
        events, lines, stopped = [], queue.Queue(), False
        stdout, outlet = os.pipe()
        threading.Thread(target=_pump, args=(stdout, lines), daemon=True).start()
        with open(self.temp / "stderr", "w+") as stderr:
            with open(self._folder.prompt) as stdin, open(outlet, "w"):
                program = Program(launch.argv, env, stdin.fileno(), outlet, stderr.fileno(), connections.append)
                process = start(program, rights)
            try:
                while (line := _next(lines)) is not None:
                    events += reader.feed(line.decode().removesuffix("\n")) + reader.poll()
                    if not stopped and (reader.hopeless or (kill_when and kill_when(reader))):
                        stopped = True
                        process.kill()
            except BaseException:
                process.kill()
                raise
            finally:
                exit_code = process.wait()
                if gateway:
                    gateway.close()
            events += reader.poll()
            stderr.seek(0)
            conclusion = reader.conclude(None if stopped else exit_code, stderr.read())
        for path in launch.login_files:
            path.unlink()
        assert not logged
        assert not (gateway and gateway.bill.notices())
        return Attempt(launch, reader, events, conclusion, connections)

    def _job(self, name, type, sandboxed=True, **keys):
        kind = TYPES[type]
        request = Request(name, kind.tools, **keys)
        assert provider(name).refusal(request) is None
        writable = {self.inputs: False, self.work: kind.writes_workspace, self.output: kind.writes_output}
        writable |= {skill.folder: False for skill in request.skills}
        mounts = tuple(Mount(str(path), str(path), may) for path, may in writable.items())
        rights = Rights(str(self.work), str(self.home), str(self._folder.tmp), mounts)
        return Job(request, rights, "bwrap" if sandboxed else "none", {}, (), None, None)


def _pump(descriptor, lines):
    with open(descriptor, "rb") as stream:
        for line in stream:
            lines.put(line)
    lines.put(None)


def _next(lines):
    try:
        return lines.get(timeout=0.1)
    except queue.Empty:
        return b""
