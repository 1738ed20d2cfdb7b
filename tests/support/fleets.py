"""Drives the `fleet` command as a user would: in its own process, with a scratch home."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import jsonschema

from fleet.base.locks import holder
from fleet.hosts.runtime import runtime_folder

TOP = Path(__file__).parents[2]
PROGRAM = [sys.executable, "-P", "-m", "fleet"]
PATIENCE = 120  # seconds: a bound on a hang, never a measure of speed
_STATUS = jsonschema.Draft202012Validator(json.loads((TOP / "schemas/status.schema.json").read_text()))


def until(condition, what="the condition"):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def scripted(id, command, **keys):
    return {"id": id, "provider": "command", "command": command, **keys}


class Fleet:
    """A fleet's folder. `signals` is a folder outside it through which a test and its workers can meet."""

    def __init__(self, root, home, signals, warm=None):
        """`warm` is a quicker stand-in for the program. It serves commands that are waited for, and no others."""
        self.root, self.home, self.signals = root, home, signals
        self.env = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}
        self.cwd = home
        self.program = [*PROGRAM]
        self._warm = warm
        self._children = []
        for folder in (root, home, signals):
            folder.mkdir(parents=True, exist_ok=True)

    def plan(self, *workers, signals=False, config=None, **keys):
        """Write fleet.json. With `signals`, every job may write the signals folder."""
        config = {**({"write": [str(self.signals)]} if signals else {}), **(config or {})}
        plan = {**keys, "config": config, **({"workers": list(workers)} if workers else {})}
        self.write("fleet.json", json.dumps(plan, indent=1))
        return self

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def __call__(self, command, *args, code=0, root=True):
        """`fleet COMMAND ROOT ARGS...`, which must exit with `code`. `.text` is stdout, then stderr."""
        argv = self.argv(command, *args, root=root)
        if self._warm and self.program == PROGRAM:
            argv[: len(PROGRAM)] = self._warm
        done = subprocess.run(
            argv, env=self.env, cwd=self.cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE
        )
        done.text = done.stdout + done.stderr
        log = self.root / ".fleet/supervisor.log"
        assert code in (None, done.returncode), f"exit {done.returncode}\n{done.text}{log.exists() and log.read_text()}"
        return done

    def argv(self, command, *args, root=True):
        return [*self.program, command, *([str(self.root)] if root else []), *map(str, args)]

    def spawn(self, command, *args, **popen):
        """The same, without waiting. In a session of its own, it can be hung up on even if the tests cannot."""
        if popen.get("start_new_session"):
            popen.setdefault("preexec_fn", lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **popen}
        self._children.append(
            subprocess.Popen(self.argv(command, *args), env=self.env, cwd=self.cwd, text=True, **options)
        )
        return self._children[-1]

    def run(self, *args, code=0):
        return self("run", "--yes", *args, code=code)

    def launch(self, *args):
        return self("launch", "--yes", *args)

    def status(self):
        status = json.loads(self("status", "--json").stdout)
        _STATUS.validate(status)
        return status

    def workers(self):
        return {worker["id"]: worker for worker in self.status()["workers"]}

    def statuses(self):
        return {id: worker["status"] for id, worker in self.workers().items()}

    def result(self, id):
        return (self.root / "workers" / id / "output/result.md").read_text()

    def signal(self, name):
        """Shell for a worker: say that it got here, by a line in a file."""
        return f'echo "$WORKER_ID" >> {shlex.quote(str(self.signals / name))}'

    def hold(self, name):
        """Shell for a worker: signal `name`, then wait for the test to `release` it."""
        released = shlex.quote(str(self.signals / f"{name}.go"))
        return f"{self.signal(name)}; until [ -e {released} ]; do sleep 0.05; done"

    def signalled(self, name):
        """The workers that have signalled, in order."""
        path = self.signals / name
        return path.read_text().splitlines() if path.exists() else []

    def await_signal(self, name, times=1):
        until(lambda: len(self.signalled(name)) >= times, f"the signal {name}")

    def release(self, name):
        (self.signals / f"{name}.go").touch()

    def close(self):
        for child in self._children:
            child.kill()
            child.wait()
        if holder(self.root / ".fleet/supervisor.lock") is not None or runtime_folder(self.root).exists():
            self("kill", "--force", code=None)
