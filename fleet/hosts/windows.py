"""The windows of a tmux server that is private to one fleet.

tmux is given no text of the user's but a worker's id: it expands formats in arguments, and splits them at `;`.
"""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import libtmux

_SESSION = "fleet"
_INHERITED = ("PATH", "HOME", "LANG", "LC_", "TZ", "LD_LIBRARY_PATH", "PYTHON")  # what a runner needs to boot
_LOBBY = "echo 'Each job has a window. Ctrl-b w lists them, Ctrl-b d leaves.'; while read -r _; do :; done"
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


class Windows:
    def __init__(self, socket: Path) -> None:
        self._socket = socket
        self._server = libtmux.Server(socket_path=socket, config_file=os.devnull)

    def start_server(self, *, keep_panes: bool) -> None:
        """If it is there already, only its options are set."""
        argv = ["tmux", "-S", str(self._socket), "-f", os.devnull, "start-server"]
        for name, value in {**_OPTIONS, "remain-on-exit": "on" if keep_panes else "off"}.items():
            argv += [";", "set-option", "-g", name, value]
        argv += [";", "new-session", "-d", "-s", _SESSION, "-n", "(fleet)", "sh", "-c", _LOBBY]
        # Not through libtmux, which would hand the server this process's environment, secrets and all.
        environment = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
        subprocess.run(argv, env=environment, cwd="/", stdin=subprocess.DEVNULL, capture_output=True)

    def kill_server(self) -> None:
        self._server.cmd("kill-server")

    def open(self, name: str, argv: Sequence[str]) -> tuple[str | None, str]:
        """Its pid, or why there is none. The raw call, since libtmux's own raises once a short job has ended."""
        made = self._server.cmd("new-window", "-dP", "-F", "#{pane_pid}", "-t", f"={_SESSION}:", "-n", name, *argv)
        return made.stdout[0] if made.stdout and not made.returncode else None, " ".join(made.stderr)

    def rename(self, old: str, new: str) -> bool:
        """Returns whether there was such a window."""
        return not self._server.cmd("rename-window", "-t", f"={_SESSION}:={old}", new).returncode

    def kill(self, pane: Pane) -> None:
        self._server.cmd("kill-window", "-t", pane.window)

    def panes(self) -> list[Pane]:
        listed = self._server.cmd("list-panes", "-a", "-F", "#{window_id} #{pane_pid} #{pane_dead} #{window_name}")
        fields = (line.split(" ", 3) for line in listed.stdout)
        return [Pane(window, pid, dead == "1", "".join(name)) for window, pid, dead, *name in fields]

    def attach_argv(self, window: str) -> list[str]:
        return ["tmux", "-S", str(self._socket), "select-window", "-t", window, ";", "attach-session"]
