"""`status --watch`: the dashboard with its actions, or a status at each change."""

import contextlib
import os
import re
import select
import subprocess
import sys
import termios
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from io import FileIO

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.cli.arguments import fleet_argv
from fleet.cli.terminal import can_ask
from fleet.engine import control
from fleet.engine.state import State
from fleet.views.dashboard import Actions, Question
from fleet.views.status import Status
from fleet.views.watch import Watch

_REFRESH, _QUIET = 0.5, 0.1  # seconds
_MAY_ASK = ("tell", "pick")  # the others are refused if they need a yes
_QUESTION = re.compile(r"^(.*) \[y/N\] \Z", re.MULTILINE)


def has_terminal() -> bool:
    return can_ask() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def actions(layout: Layout) -> Actions:
    return Actions(partial(_run, layout), partial(_attach, layout))


def dashboard(layout: Layout) -> None:
    from fleet.views.dashboard.app import Dashboard

    app = Dashboard(Watch(layout), actions(layout))
    app.run()
    if app.return_code:
        raise SystemExit(70)  # Textual has printed the traceback


def changes(layout: Layout, show: Callable[[Status, State], None]) -> None:
    """Show the status, and again whenever more than its clock has changed, until no run is going on."""
    watch, shown = Watch(layout), None
    waiter = threading.Thread(target=control.wait_for_the_end, args=[layout], daemon=True)
    waiter.start()
    while True:
        is_last, status = not waiter.is_alive(), watch.read()
        if (facts := repr(replace(status, elapsed_seconds=0))) != shown:
            shown = facts
            show(status, watch.state)
            sys.stdout.flush()
        if is_last:
            return
        waiter.join(_REFRESH)


def _run(layout: Layout, command: str, *arguments: str) -> str | Question:
    """Run a fleet command, and return what it said or asks.

    It never gets --yes. It asks on a terminal of its own, so a yes covers just what it would on the command line.
    """
    ours, theirs = os.openpty()
    settings = termios.tcgetattr(theirs)
    settings[3] &= ~termios.ECHO  # the answer is no part of what it says
    termios.tcsetattr(theirs, termios.TCSANOW, settings)
    terminal = open(ours, "r+b", buffering=0)  # noqa: SIM115 - it stays open while a question does
    try:
        process = subprocess.Popen(
            fleet_argv(command, layout.root, "--", *arguments),
            stdin=theirs if command in _MAY_ASK else subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,  # closing the user's terminal must not cut it in half
        )
    finally:
        os.close(theirs)

    def listen() -> str | Question:
        said = _read_until_quiet(terminal)
        if asked := _QUESTION.search(said):
            return Question(asked[1], said[: asked.start()].strip(), answer)
        terminal.close()
        if process.wait():
            raise FleetError(f"fleet {command}: {said.strip()}")
        return said.strip()

    def answer(yes: bool) -> str | Question:
        terminal.write(b"y\n" if yes else b"n\n")
        return listen()

    return listen()


def _read_until_quiet(terminal: FileIO) -> str:
    """Return what a command prints until it ends, or waits at a question."""
    said = b""
    with contextlib.suppress(OSError):  # how Linux says that the other side has closed
        while chunk := terminal.read(65536):
            said += chunk
            if said.endswith(b"[y/N] ") and not select.select([terminal], [], [], _QUIET)[0]:
                break
    return said.decode(errors="replace").replace("\r\n", "\n")


def _attach(layout: Layout, id: str) -> None:
    if subprocess.run(fleet_argv("attach", layout.root, id)).returncode:
        raise FleetError(f"{id} has no window any more.")
