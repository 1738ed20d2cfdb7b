"""Acting on a fleet from outside its supervisor."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator, Set

from fleet.base import locks
from fleet.base.errors import FleetError
from fleet.base.files import remove, write_atomic
from fleet.base.layout import Layout
from fleet.engine import halt, receipts
from fleet.engine.journal import Journal
from fleet.engine.state import State
from fleet.runner.job import JobFolder

KILL_WORKERS, STEP_DOWN = signal.SIGUSR1, signal.SIGUSR2
KILLED_BY_HAND = "it was killed with `fleet kill`"


def supervisor_pid(layout: Layout) -> int | None:
    return locks.holder(layout.supervisor_lock)


@contextlib.contextmanager
def commanding(layout: Layout) -> Iterator[None]:
    """One command at a time may start, replace or stop a fleet's supervisor."""
    layout.private.mkdir(mode=0o700, exist_ok=True)
    layout.private.chmod(0o700)
    if not (ignore := layout.private / ".gitignore").exists():
        write_atomic(ignore, "*\n")
    with locks.held(layout.launch_lock):
        yield


@contextlib.contextmanager
def writing(layout: Layout) -> Iterator[int]:
    """The supervisor's lock, for a command that holds `commanding`. Waits for any supervisor to exit."""
    with locks.held(layout.supervisor_lock) as lock:
        locks.sign(lock, 0)
        yield lock


def wait_for_the_end(layout: Layout) -> int:
    """Block until there is no supervisor. One that steps down for another is not the end.

    Returns the journal's size at that moment, since another command may go on to start the next run.
    """
    while True:
        locks.wait_until_free(layout.supervisor_lock)
        with locks.shared(layout.launch_lock):
            if supervisor_pid(layout) is None:
                return layout.journal.stat().st_size if layout.journal.exists() else 0


def step_down(layout: Layout) -> None:
    """Ask the supervisor to exit and to leave its runners to the next."""
    locks.signal_holder(layout.supervisor_lock, STEP_DOWN)


def require_idle(layout: Layout, state: State) -> None:
    if supervisor_pid(layout) is not None or any(JobFolder(layout.job(key)).alive for key in state.open):
        raise FleetError("The fleet is running. Let it end (`fleet wait`) or stop it (`fleet kill`) first.")


def stop_jobs(layout: Layout, state: State, workers: Set[str] | None = None, *, force: bool = False) -> None:
    """Stop open jobs, of these workers or of all, and wait until they are gone."""
    from fleet.runner.aftermath import clear_up  # `status` comes through this file, and needs no provider

    steps = [step for step in state.open.values() if workers is None or step.pins.get("for") in workers]
    folders = [JobFolder(layout.job(step.key)) for step in steps]
    for folder in folders:
        folder.stop(at_once=force)
    for step, folder in zip(steps, folders, strict=True):
        if folder.wait().cause == "lost" and not step.pins.get("shipped"):
            clear_up(folder, os.environ)


def _take_up(layout: Layout, journal: Journal) -> None:
    """Write in a dead supervisor's place, even on a full disk."""
    remove(layout.reserve)
    journal.append("taken_up")
    receipts.restore_intents(layout, journal.state, journal.append)


def kill_fleet(layout: Layout, *, force: bool = False) -> bool:
    """Returns, once all is gone, whether there was anything to stop."""
    from fleet.hosts.tmux import TmuxHost

    with commanding(layout):
        was_running = supervisor_pid(layout) is not None
        locks.signal_holder(layout.supervisor_lock, signal.SIGTERM)
        if force:
            stop_jobs(layout, Journal(layout.journal).state, force=True)
        with writing(layout), contextlib.closing(TmuxHost(layout.root)):  # even if the journal has no room
            journal = Journal(layout.journal)
            stop = journal.state.stop
            unfinished = bool(journal.state.launch) and (stop is None or stop.status in ("interrupted", "paused"))
            if unfinished:  # no supervisor has done this for us
                try:
                    _take_up(layout, journal)
                finally:
                    stop_jobs(layout, journal.state)
                stop = halt.killed().stop
                for name, worker in list(journal.state.workers.items()):
                    if worker.status in ("RUNNING", "WAITING"):
                        journal.append("worker", id=name, status="KILLED", reason=stop.reason)
                journal.append("stopped", **stop._asdict(), exit_code=stop.exit_code)
    return was_running or unfinished


def kill_worker(layout: Layout, worker: str, *, force: bool) -> None:
    request = layout.kills / worker
    with commanding(layout):
        layout.kills.mkdir(exist_ok=True)
        request.touch()
        locks.signal_holder(layout.supervisor_lock, KILL_WORKERS)
        while os.path.exists(request) and supervisor_pid(layout) is not None:
            time.sleep(0.02)
        stop_jobs(layout, Journal(layout.journal).state, {worker}, force=force)
        if supervisor_pid(layout) is None:
            with writing(layout):
                journal = Journal(layout.journal)
                if journal.state.worker(worker).status in ("PENDING", "WAITING", "RUNNING"):
                    _take_up(layout, journal)
                    journal.append("worker", id=worker, status="KILLED", reason=KILLED_BY_HAND)
                request.unlink(missing_ok=True)
