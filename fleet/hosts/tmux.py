"""The local host, which gives each job's runner a window of a tmux server that is private to one fleet.

A runner learns its job and its environment from a ticket, which is a private file. tmux is given no text of the user's
but a worker's id: it expands formats in arguments, and splits them at `;`.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import read_text, remove
from fleet.base.text import one_line
from fleet.hosts.fork_server import WINDOW, ForkServer
from fleet.hosts.runtime import make_runtime_folder, runtime_folder, write_ticket
from fleet.runner.job import JobFolder

if TYPE_CHECKING:
    from libtmux.common import tmux_cmd

_TRIES = 5
_SESSION = "fleet"
_INHERITED = ("PATH", "HOME", "LANG", "LC_", "TZ", "LD_LIBRARY_PATH", "PYTHON")  # what a runner needs to boot
_FIRST_WINDOW = "echo 'Each job has a window. Ctrl-b w lists them, Ctrl-b d leaves.'; while read -r _; do :; done"
_OPTIONS = {
    "automatic-rename": "off",
    "allow-rename": "off",
    "history-limit": "10000",
    "default-size": "160x50",
}


class Pane(NamedTuple):
    window: str
    pid: str  # unlike a window's id, a new server does not give it out again
    dead: bool
    name: str


class _NewWindow(NamedTuple):
    pid: str  # empty if tmux made none
    terminal: str
    complaint: str


class TmuxHost:
    """The `Host` for this machine. With `keep_panes`, the windows of finished jobs stay open."""

    local = True
    _program = "fleet.runner"

    def __init__(self, root: Path, *, keep_panes: bool = False) -> None:
        self._root = root
        self._keep_panes = keep_panes
        self.socket = runtime_folder(root) / "tmux"
        self._server_lock = threading.Lock()
        self._server_started = False
        self._environment = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
        self._fork_server = ForkServer(self._program, self._environment)

    def start(self, folder: JobFolder, title: str) -> None:
        if self._keep_panes:  # a worker keeps one pane, and not one for each attempt
            self._close_windows(lambda pane: pane.dead and pane.name == title)
        if self.local:  # a relay waits far longer for Ray than for Python
            self._fork_runner(folder, title)
        complaint = ""
        for n in range(_TRIES):  # the server, or a booting runner, may be killed at any moment
            if folder.claimed:
                return
            self._server_started &= n == 0
            self._ensure_server()
            complaint = self._start_runner(folder, title, keep_errors=n > 0)
        if not folder.claimed:
            raise FleetError(f"tmux could not start a runner: {complaint}. `fleet doctor` checks the installation.")

    def close(self) -> None:
        self._fork_server.close()
        if not self._keep_panes:
            self._tmux("kill-server")
            remove(self.socket.parent)
            return
        for ticket in self.socket.parent.glob("*ticket-*"):  # a dead supervisor's has its environment in it
            ticket.unlink(missing_ok=True)

    def windows(self) -> dict[str, str]:
        """Return the name of each window, by its id."""
        return {pane.window: pane.name for pane in self._panes()}

    def attach_argv(self, window: str) -> list[str]:
        return ["tmux", "-S", str(self.socket), "select-window", "-t", window, ";", "attach-session"]

    @cached_property
    def _tmux(self) -> "Callable[..., tmux_cmd]":
        import libtmux  # as slow as the fork server's start, which it overlaps here

        return libtmux.Server(socket_path=self.socket, config_file=os.devnull).cmd

    def _write_ticket(self, ticket: Path, folder: JobFolder) -> None:
        write_ticket(ticket, folder.path, os.environ)

    def _ensure_server(self) -> None:
        """Start the server. If an earlier supervisor's is running, only its options are set."""
        with self._server_lock:
            make_runtime_folder(self._root)  # each time, since /tmp may have been cleared
            if self._server_started:
                return
            argv = ["tmux", "-S", str(self.socket), "-f", os.devnull, "start-server"]
            for name, value in {**_OPTIONS, "remain-on-exit": "on" if self._keep_panes else "off"}.items():
                argv += [";", "set-option", "-g", name, value]
            argv += [";", "new-session", "-d", "-s", _SESSION, "-n", "(fleet)", "sh", "-c", _FIRST_WINDOW]
            # Not through libtmux, which would hand the server this process's environment, secrets and all.
            subprocess.run(argv, env=self._environment, cwd="/", stdin=subprocess.DEVNULL, capture_output=True)
            self._server_started = True

    def _start_runner(self, folder: JobFolder, title: str, *, keep_errors: bool) -> str:
        """Start a runner from cold, and wait for it to claim the job. Returns what to report if it has not."""
        errors = (ticket := self._new_ticket()).with_suffix(".err")  # it outlasts the window
        try:
            self._write_ticket(ticket, folder)
            wrapper = ("sh", "-c", 'exec "$@" 2>"$0"', str(errors)) if keep_errors else ()
            argv = (*wrapper, sys.executable, "-P", "-m", self._program, str(ticket))
            pid, _, complaint = self._new_window(title, *argv)
            if not pid:
                return complaint
            self._await_claim(folder, pid)
            said = (read_text(errors, 2000, tail=True) or "").strip() or "it said nothing"
            return f"`{sys.executable} -m {self._program}` exited at once ({one_line(said.splitlines()[-1], 400)})"
        finally:
            ticket.unlink(missing_ok=True)
            errors.unlink(missing_ok=True)

    def _fork_runner(self, folder: JobFolder, title: str) -> None:
        """Have the fork server start the job's runner, and wait until that has claimed the job or died."""
        self._fork_server.boot()
        self._ensure_server()
        fifo = (ticket := self._new_ticket()).with_suffix(".fifo")
        try:
            self._write_ticket(ticket, folder)
            os.mkfifo(fifo, 0o600)
            with open(fifo, "r+b", buffering=0):  # the window lasts while anyone holds this
                window = self._new_window(title, "sh", "-c", WINDOW, str(fifo))
                if window.pid:
                    self._fork_server.fork(ticket, fifo, window.terminal)
            if window.pid:
                self._await_claim(folder, window.pid)
        finally:
            ticket.unlink(missing_ok=True)

    def _new_ticket(self) -> Path:
        return self.socket.with_name(f"ticket-{os.urandom(8).hex()}")

    def _new_window(self, title: str, *argv: str) -> _NewWindow:
        # The raw command, since libtmux's own `new_window` raises once a short job has ended.
        shown = "#{pane_pid} #{pane_tty}"
        made = self._tmux("new-window", "-dP", "-F", shown, "-t", f"={_SESSION}:", "-n", title, *argv)
        pid, _, terminal = (made.stdout[0] if made.stdout and not made.returncode else "").partition(" ")
        return _NewWindow(pid, terminal, " ".join(made.stderr))

    def _await_claim(self, folder: JobFolder, pid: str) -> None:
        """Wait until the job is claimed or its window has ended."""
        polls = 0
        while not folder.claimed:
            polls += 1
            time.sleep(min(0.004 + polls / 2000, 0.05))
            if polls % 25 == 0 and not any(pane.pid == pid and not pane.dead for pane in self._panes()):
                return

    def _panes(self) -> list[Pane]:
        listed = self._tmux("list-panes", "-a", "-F", "#{window_id} #{pane_pid} #{pane_dead} #{window_name}")
        fields = (line.split(" ", 3) for line in listed.stdout)
        return [Pane(window, pid, dead == "1", "".join(name)) for window, pid, dead, *name in fields]

    def _close_windows(self, chosen: Callable[[Pane], bool]) -> None:
        for pane in filter(chosen, self._panes()):
            self._tmux("kill-window", "-t", pane.window)
