"""`status --watch`: the dashboard with its actions, or a status at each change."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.cli.arguments import fleet_argv
from fleet.cli.terminal import can_ask
from fleet.engine import control
from fleet.engine.state import State
from fleet.views.dashboard import Actions
from fleet.views.status import Status
from fleet.views.watch import Watch

_REFRESH = 0.5  # seconds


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


def _run(layout: Layout, command: str, *arguments: str) -> str:
    """Run a fleet command, and return what it said. It gets no --yes, so any new grants are refused."""
    done = subprocess.run(
        fleet_argv(command, layout.root, *arguments),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        start_new_session=True,  # closing the terminal must not cut it in half
    )
    if done.returncode:
        raise FleetError(f"fleet {command}: {done.stderr.strip()}")
    return (done.stderr + done.stdout).strip()


def _attach(layout: Layout, id: str) -> None:
    if subprocess.run(fleet_argv("attach", layout.root, id)).returncode:
        raise FleetError(f"{id} has no window any more.")
