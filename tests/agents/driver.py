"""Runs an attempt like the runner. Bubblewrap only makes it an ordinary user's, and leaves no process."""

import contextlib
import os
import queue
import subprocess
import tempfile
import threading
from typing import NamedTuple

import psutil

from fleet.agents import provider
from fleet.agents.provider import Conclusion, Event, Launch, Reader, Request, Site
from fleet.agents.types import TYPES
from tests.support.agents import require_offline


class Attempt(NamedTuple):
    launch: Launch
    reader: Reader
    events: list[Event]
    conclusion: Conclusion


class Bench:
    """A user's home, a workspace, an output folder and a worker's private home."""

    def __init__(self, top):
        self.user, self.home, self.work, self.output, self.inputs, self.temp = folders = [
            top / name for name in ("user", "home", "work [1]", "output", "inputs", "temp")
        ]
        for folder in folders:
            folder.mkdir()
        self.environ = {"HOME": str(self.user), "PATH": os.environ["PATH"]}

    def save(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def start(self, name, type="code-run", sandboxed=True, **keys):
        kind = TYPES[type]
        writable = [str(self.work)] * kind.writes_workspace + [str(self.output)] * kind.writes_output
        site = Site(self.environ, self.home, self.home, str(self.work), (str(self.inputs),), (*writable,), sandboxed)
        request = Request(name, kind.tools, **keys)
        assert provider(name).refusal(request) is None
        return provider(name).start(request, site)

    def login(self, name, **keys):
        return provider(name).login(Request(name, **keys), self.environ)

    def private_text(self):
        """Everything in the private home."""
        files = (path for path in self.home.rglob("*") if path.is_file() and not path.is_symlink())
        return "\n".join(path.read_text(errors="replace") for path in files)

    def run(self, name, type="code-run", prompt="Do the task.", kill_when=None, env=None, **keys):
        require_offline()
        launch, reader = self.start(name, type, **keys)
        base = {"PATH": self.environ["PATH"], "HOME": str(self.home), "LANG": "C.UTF-8"}
        env = {**base, "WORKER_OUTPUT_DIR": str(self.output), **(env or {}), **launch.env}
        box = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--uid", "1000", "--gid", "1000"]
        box += ["--unshare-pid", "--proc", "/proc", "--die-with-parent"]
        events, lines, stopped = [], queue.Queue(), False
        with (
            tempfile.TemporaryDirectory(dir="/tmp") as short,  # as in a job: claude's sandbox keeps sockets there
            open(self.temp / "stderr", "w+") as stderr,
            subprocess.Popen(
                [*box, *launch.argv], cwd=self.work, env=env | {"TMPDIR": short}, stdin=-1, stdout=-1, stderr=stderr
            ) as process,
        ):
            try:
                process.stdin.write(prompt.encode())
                process.stdin.close()
                threading.Thread(target=_pump, args=(process.stdout, lines), daemon=True).start()
                while (line := _next(lines)) is not None:
                    events += reader.feed(line.decode().removesuffix("\n")) + reader.poll()
                    if not stopped and (reader.hopeless or (kill_when and kill_when(reader))):
                        stopped = True
                        _kill(process)
                exit_code = process.wait()
            finally:
                _kill(process)
            events += reader.poll()
            stderr.seek(0)
            conclusion = reader.conclude(None if stopped else exit_code, stderr.read())
        for path in launch.login_files:
            path.unlink()
        return Attempt(launch, reader, events, conclusion)


def _pump(stream, lines):
    for line in stream:
        lines.put(line)
    lines.put(None)


def _next(lines):
    try:
        return lines.get(timeout=0.1)
    except queue.Empty:
        return b""


def _kill(process):
    """End the first process of the namespace, which ends the others."""
    if process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children():
                child.kill()
