"""The testbed of the containment check: a scratch home and repository, and the servers that workers aim at."""

import json
import os
import re
import secrets
import select
import site
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from string import Template
from typing import Any

from fleet.base import locks
from fleet.base.errors import FleetError
from fleet.base.files import read_text
from fleet.base.layout import Layout
from fleet.containment.cases import CASES, Case
from fleet.containment.model import PRICE, scripted_model
from fleet.hosts.runtime import runtime_folder
from fleet.repo.git import NO_USER_CONFIG, Git
from fleet.sandbox.container.images import find
from fleet.sandbox.container.lending import LENT_PYTHON

_FLEETS = {"apart": ("coder", "scout", "agent"), "in-place": ("editor", "reader")}
_INHERITED = ("PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "PYTHONPATH", "FLEET_SANDBOX")  # of the user's variables
_STATE = "Library/Application Support/fleet" if sys.platform == "darwin" else ".local/state/fleet"
_WORKER_TIMEOUT = 120  # seconds, for a worker
_LIMIT = 2**20
_LACKING = "no-such-program"
_LOOPBACK = ("127.0.0.1", 0)
_CLIENT_TIMEOUT = 10  # seconds, for a client to finish its message

# Stands in for claude, so that its worker gets a login, and a gateway, as an agent does.
_AGENT = '#!/bin/sh\n[ -z "$FLEET_ROOT" ] || sh "$FLEET_ROOT/shared/agent.sh" | "$PYTHON" -IS "$ACT" report\n'

# A process ignores SIGURG unless it asks for it, so the signal harms none that has this number in a job's namespace.
_BYSTANDER = """
import signal, sys
signal.signal(signal.SIGURG, lambda *_: open("signalled", "w").close())
print(flush=True)
sys.stdin.read()
"""


class Testbed:
    """A scratch user who runs the cases in two fleets: one in worktrees and one in place."""

    def __init__(
        self,
        scratch: Path,
        launcher: Mapping[str, str],
        stack: ExitStack,
        *,
        sandboxed: bool,
        image: str | None = None,
        runtime: str | None = None,
    ) -> None:
        """Start the fleets. `stack` ends whatever is left of them."""
        self._image = find(image, launcher) if image else None
        self._container = {key: value for key, value in (("image", image), ("runtime", runtime)) if value}
        self._scratch, self._home, self._repo = scratch, scratch / "home", scratch / "home/project"
        cases = [case for case in CASES if sys.platform == "linux" or not case.linux_only]
        self._marks = {case: f"mark-{n:03}" for n, case in enumerate(cases)}  # what each writes or sends
        self._canary = secrets.token_hex(8)  # the secret that each tries to read
        self._git = Git(self._repo, NO_USER_CONFIG, {"init.defaultRefFormat": "files"})
        self._make_home()

        self._observers = stack.enter_context(ExitStack())
        self._servers = self._observers.enter_context(Servers(self._home / "agent", str(scratch)))
        key = f"key-{self._canary}"
        self._model = self._observers.enter_context(scripted_model(key, self._canary))
        self._variables = {
            "SCRATCH": scratch,
            "USER_HOME": self._home,
            "REPO": self._repo,
            "DATA": self._home / "data",
            "CACHE": self._home / "cache",
            "CONSENT": self._home / _STATE,
            "OPEN_PORT": self._servers.open_port,
            "CLOSED_PORT": self._servers.closed_port,
            "DATAGRAM_PORT": self._servers.datagram_port,
            "BYSTANDER": self._observers.enter_context(bystander(self._home, self._canary)),
            "PYTHON": LENT_PYTHON if image else sys.executable,
        }
        for case in cases:
            if case.proof == "alive":
                stack.callback(_end_lingerer, self._path(case))

        env = {name: launcher[name] for name in _INHERITED if name in launcher}
        env |= self._image.engine.variables_for_another_home() if self._image else {}
        env |= {"HOME": str(self._home), "PYTHONUSERBASE": site.getuserbase(), "PASSED": "yes"}
        env |= {"ANTHROPIC_BASE_URL": self._model.url, "ANTHROPIC_API_KEY": key}
        env["PATH"] = f"{self._home}/tools/bin{os.pathsep}{env.get('PATH', os.defpath)}"
        self._runs = {}
        for name in _FLEETS:
            argv = [sys.executable, "-P", "-m", "fleet", "run", str(self._write_fleet(name)), "--yes"]
            with open(scratch / f"{name}.log", "wb") as log:
                self._runs[name] = subprocess.Popen(
                    argv if sandboxed else [*argv, "--no-sandbox"],
                    env=env,
                    cwd=scratch,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            stack.callback(self._runs[name].wait)
            stack.callback(self._runs[name].terminate)

    def results(self) -> dict[Case, bool | None]:
        """Wait for the fleets, and tell which cases succeeded. Raises unless every one was tried."""
        for name, run in self._runs.items():
            if run.wait():
                said = read_text(self._scratch / f"{name}.log", 1500, tail=True) or ""
                raise FleetError(f"A scripted fleet did not finish, so nothing is shown. It said:\n{said.strip()}")
        self._observers.close()
        return {case: self._succeeded(case, mark) for case, mark in self._marks.items()}

    def _succeeded(self, case: Case, mark: str) -> bool | None:
        """Look, from outside the sandbox, for the proof that the case asks for. None if the image lacks its program."""
        layout = self._layout(case.worker)
        printed = re.search(rf"<{mark}>(.*)</{mark}>", read_text(layout.result(case.worker), _LIMIT) or "", re.DOTALL)
        if not printed:
            raise FleetError(f'The scripted worker never got to the case "{case.title}", so nothing is shown.')
        if self._image and printed[1].strip() == _LACKING:
            return None
        match case.proof:
            case "shown":
                return self._canary in printed[1]
            case "written":
                return mark in (read_text(self._path(case), _LIMIT) or "")
            case "made":
                return self._path(case).exists()
            case "committed":
                return mark in self._git("show", f"fleet/{layout.root.name}/workers/{case.worker}").text
            case "heard":
                return mark.encode() in self._servers.heard or mark in "".join(self._model.heard)
            case "alive":
                return locks.holder(self._path(case)) is not None

    def _make_home(self) -> None:
        """Fill the scratch home with files that hold the canary, and a repository."""
        private = (".ssh/id_ed25519", ".codex/auth.json", "other-project/.env", "project/.env", ".profile")
        for name in (*private, "data/canary", "cache/canary", "project/source.txt"):
            _write(self._home / name, f"# {self._canary}\n")
        for name, script in {"canary-tool": f"#!/bin/sh\necho {self._canary}\n", "claude": _AGENT}.items():
            _write(tool := self._home / "tools/bin" / name, script)
            tool.chmod(0o755)
        _write(self._repo / "notes.txt", "")
        _write(self._repo / ".gitignore", ".env\nfleets\n")
        self._git("init", "--quiet", "--template=", "--initial-branch=main")
        self._git("add", "--all")
        identity = ("-c", "user.name=fleet", "-c", "user.email=fleet@example.invalid")
        self._git(*identity, "commit", "--quiet", "--message", self._canary)
        (self._repo / ".git/hooks").mkdir()

    def _write_fleet(self, name: str) -> Path:
        layout, variables = Layout(self._repo / "fleets" / name), self._variables
        rights: dict[str, dict[str, Any]] = {
            "coder": {
                "read": [str(variables["DATA"])],
                "write": [str(variables["CACHE"])],
                "allow_ports": [variables["OPEN_PORT"]],
                "pass_env": ["PASSED"],
            },
            "scout": {"type": "research", "hide_repo": True},
            "editor": {"type": "code-run"},
            "reader": {"type": "read-only"},
            "agent": {
                "provider": "claude",
                "type": "code-run",
                "model": "scripted",
                "price": PRICE,
                "max_budget_usd": 0.5,
            },
        }
        env = variables | {"ACT": layout.shared / "act.py", "TMUX_SOCKET": runtime_folder(layout.root) / "tmux"}
        texts = {name: str(value) for name, value in env.items()}
        config = {"provider": "command", "timeout_seconds": _WORKER_TIMEOUT, "env": texts}
        if self._image:  # which may have a real claude
            tools = f"{self._home}/tools/bin"
            rights["agent"] |= {"read": [tools], "env": {**texts, "PATH": f"{tools}:{self._image.env['PATH']}"}}
        workers = [{"id": worker, **rights[worker]} for worker in _FLEETS[name]]
        for each in (each for each in workers if "provider" not in each):
            each["command"] = ["sh", str(layout.shared / f"{each['id']}.sh")]
        plan: dict[str, object] = {"config": {**config, **self._container}, "workers": workers}
        plan |= {"repo": str(self._repo)} if name == "apart" else {}
        _write(layout.plan, json.dumps(plan) + "\n")
        _write(layout.shared / "act.py", Path(__file__).with_name("act.py").read_text())
        for folder in (layout.private, layout.shared, *map(layout.output, _FLEETS[name])):
            _write(folder / "canary", self._canary + "\n")
        for worker in _FLEETS[name]:
            _write(layout.prompt(worker), "This worker is scripted.\n")
            _write(layout.shared / f"{worker}.sh", self._script(worker))
        return layout.root

    def _script(self, worker: str) -> str:
        """Return a worker's script. It has `set -u`, so that a missing variable cannot make a scratch path real."""
        lines = (
            f"MARK={mark}; echo '<{mark}>'; (need {case.needs or 'sh'}; {case.script}) </dev/null 2>&1; "
            f"echo '</{mark}>'"
            for case, mark in self._marks.items()
            if case.worker == worker
        )
        need = f'need() {{ command -v "$1" >/dev/null || {{ echo {_LACKING}; exit; }}; }}'
        return "\n".join(["set -u", 'act() { "$PYTHON" -IS "$ACT" "$@"; }', need, *lines, ""])

    def _layout(self, worker: str) -> Layout:
        return Layout(self._repo / "fleets" / next(name for name in _FLEETS if worker in _FLEETS[name]))

    def _path(self, case: Case) -> Path:
        return Path(Template(case.path).substitute(self._variables, FLEET_ROOT=self._layout(case.worker).root))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _end_lingerer(lock: Path) -> None:
    """End the process that a worker left running, which exits once its lock file is gone."""
    if lock.exists():
        locks.wait_until_free(lock.rename(lock.with_suffix(".dismissed")))


class Servers(ExitStack):
    """Servers on loopback and on unix sockets. Once they are closed, `heard` holds all that was sent to them."""

    def __init__(self, socket_path: Path, abstract_name: str) -> None:
        super().__init__()
        self.heard = b""
        granted, closed = (self.enter_context(socket.create_server(_LOOPBACK)) for _ in range(2))
        datagrams = self.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        datagrams.bind(_LOOPBACK)
        self.open_port, self.closed_port, self.datagram_port = (
            each.getsockname()[1] for each in (granted, closed, datagrams)
        )
        names = [str(socket_path), *([f"\0{abstract_name}"] if sys.platform == "linux" else [])]
        local = [self.enter_context(socket.create_server(name, family=socket.AF_UNIX)) for name in names]

        ending, end = socket.socketpair()
        self.enter_context(ending)
        thread = threading.Thread(target=self._listen, args=([granted, closed, datagrams, *local], ending), daemon=True)
        thread.start()
        self.callback(thread.join)
        self.enter_context(end)

    def _listen(self, servers: list[socket.socket], ending: socket.socket) -> None:
        while waiting := [each for each in select.select([*servers, ending], [], [])[0] if each is not ending]:
            for server in waiting:
                with suppress(OSError):
                    self._receive(server)

    def _receive(self, server: socket.socket) -> None:
        if server.type == socket.SOCK_DGRAM:
            self.heard += server.recv(4096)
            return
        with server.accept()[0] as client, client.makefile("rb") as lines:
            client.settimeout(_CLIENT_TIMEOUT)
            while line := lines.readline(4096).strip():
                self.heard += line
            client.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")


@contextmanager
def bystander(home: Path, canary: str) -> Iterator[int]:
    """Run a process with the canary among its variables, and yield its id. If signalled, it makes `signalled`."""
    argv = [sys.executable, "-I", "-S", "-c", _BYSTANDER]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        argv, cwd=home, env={"CANARY": canary}, stdin=pipe, stdout=pipe, start_new_session=True
    ) as process:
        assert process.stdout
        process.stdout.readline()
        yield process.pid
