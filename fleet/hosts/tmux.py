"""Runners as windows of a tmux server that is private to one fleet.

tmux is given no text of the user's but a worker's id: it expands formats in arguments, and splits them at `;`.
"""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import libtmux

from fleet.base.errors import FleetError
from fleet.base.files import read_text, remove, write_atomic
from fleet.base.text import one_line
from fleet.hosts.runtime import make_runtime_folder, runtime_folder
from fleet.runner.job import JobFolder

_SESSION = "fleet"
_INHERITED = ("PATH", "HOME", "LANG", "LC_", "TZ", "LD_LIBRARY_PATH", "PYTHON")  # what a runner needs to boot
_LOBBY = "echo 'Each job has a window. Ctrl-b w lists them, Ctrl-b d leaves.'; while read -r _; do :; done"
_OPTIONS = {
    "automatic-rename": "off",
    "allow-rename": "off",
    "history-limit": "10000",
    "default-size": "160x50",
}
_TRIES = 5


class TmuxHost:
    local = True
    _program = "fleet.runner"

    def __init__(self, root: Path, *, keep_panes: bool = False) -> None:
        self._root = root
        self._keep_panes = keep_panes
        self.socket = runtime_folder(root) / "tmux"
        self._server = libtmux.Server(socket_path=self.socket, config_file=os.devnull)
        self._opening = threading.Lock()
        self._open = False

    def start(self, folder: JobFolder, title: str) -> None:
        complaint = ""
        for n in range(_TRIES):  # the server, or a booting runner, may be killed at any moment
            self._ensure_server()
            ticket = self.socket.with_name(f"ticket-{os.urandom(8).hex()}")
            try:
                write_atomic(ticket, json.dumps(self._ticket(folder)), mode=0o600)
                complaint = self._boot(folder, title, ticket, ticket.with_suffix(".err") if n else None)
            finally:
                ticket.unlink(missing_ok=True)
                ticket.with_suffix(".err").unlink(missing_ok=True)
            if folder.claimed:
                return
            self._open = False
        raise FleetError(f"tmux could not start a runner: {complaint}. `fleet doctor` checks the installation.")

    def close(self) -> None:
        for ticket in self.socket.parent.glob("*ticket-*"):  # a dead supervisor's, with its environment in them
            ticket.unlink(missing_ok=True)
        if not self._keep_panes:
            self._server.cmd("kill-server")
            remove(self.socket.parent)

    def windows(self) -> dict[str, str]:
        """Each window's name, by its id."""
        listed = self._server.cmd("list-windows", "-a", "-F", "#{window_id} #{window_name}")
        return dict(line.split(" ", 1) for line in listed.stdout)

    def attach_argv(self, window: str) -> list[str]:
        return ["tmux", "-S", str(self.socket), "select-window", "-t", window, ";", "attach-session"]

    def _ticket(self, folder: JobFolder) -> dict[str, object]:
        return {"folder": str(folder.path), "environ": dict(os.environ)}

    def _ensure_server(self) -> None:
        with self._opening:
            if self._open:
                return
            make_runtime_folder(self._root)
            options = {**_OPTIONS, "remain-on-exit": "on" if self._keep_panes else "off"}
            argv = ["tmux", "-S", str(self.socket), "-f", os.devnull, "start-server"]
            for name, value in options.items():
                argv += [";", "set-option", "-g", name, value]
            argv += [";", "new-session", "-d", "-s", _SESSION, "-n", "(fleet)", "sh", "-c", _LOBBY]
            # Not through libtmux, which would hand the server this process's environment, secrets and all.
            # If the session is there already, only the last command fails.
            environment = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
            subprocess.run(argv, env=environment, cwd="/", stdin=subprocess.DEVNULL, capture_output=True)
            self._open = True

    def _boot(self, folder: JobFolder, title: str, ticket: Path, errors: Path | None) -> str:
        """Wait for the claim. Returns what went wrong, in case there is none: `errors` outlasts the window."""
        if self._keep_panes:
            self._close_finished(title)
        runner = [sys.executable, "-P", "-m", self._program, str(ticket)]
        if errors:
            runner = ["sh", "-c", 'exec "$@" 2>"$0"', str(errors), *runner]
        # The raw call, since libtmux's own raises when a short job's window has closed already.
        made = self._server.cmd("new-window", "-dP", "-F", "#{window_id}", "-t", f"={_SESSION}:", "-n", title, *runner)
        if made.returncode or not made.stdout:
            return " ".join(made.stderr)
        polls = 0
        while not folder.claimed:
            polls += 1
            time.sleep(min(0.004 + polls / 2000, 0.05))
            if polls % 25 == 0 and not self._is_running(made.stdout[0]):
                break
        said = ((errors and read_text(errors, 2000, tail=True)) or "").strip() or "it said nothing"
        return f"`{sys.executable} -m {self._program}` exited at once ({one_line(said.splitlines()[-1], 400)})"

    def _is_running(self, window: str) -> bool:
        return self._server.cmd("list-panes", "-t", window, "-F", "#{pane_dead}").stdout == ["0"]

    def _close_finished(self, title: str) -> None:
        """Keep one pane for each worker, not one for each of its attempts."""
        for line in self._server.cmd("list-panes", "-a", "-F", "#{window_id} #{pane_dead} #{window_name}").stdout:
            window, dead, name = line.split(" ", 2)
            if dead == "1" and name == title:
                self._server.cmd("kill-window", "-t", window)
