"""Acting on a fleet from outside its supervisor."""

import contextlib
import math
import os
import signal
import time
from collections.abc import Iterator, Set

from fleet.base import locks
from fleet.base.errors import FleetError
from fleet.base.files import make_ignored, remove
from fleet.base.layout import Layout
from fleet.engine import halt
from fleet.engine.backup import open_for_writing
from fleet.engine.events import Stopped, TakenOver, WorkerChanged
from fleet.engine.halt import Stop
from fleet.engine.journal import Journal
from fleet.engine.state import UNFINISHED, State, Step
from fleet.runner.job import End, JobFolder

KILL_WORKERS, STEP_DOWN = signal.SIGUSR1, signal.SIGUSR2
KILLED_BY_HAND = "it was killed with `fleet kill`"
_START_PATIENCE = 10.0  # seconds that `resume` waits to see whether anything runs
_FORCE_PATIENCE = 5.0  # seconds that `kill --force` gives a process to end by itself


def supervisor_pid(layout: Layout) -> int | None:
    return locks.holder(layout.supervisor_lock)


@contextlib.contextmanager
def commanding(layout: Layout) -> Iterator[None]:
    """Hold the launch lock: one command at a time may start, replace or stop a fleet's supervisor."""
    layout.private.mkdir(mode=0o700, exist_ok=True)
    layout.private.chmod(0o700)
    make_ignored(layout.private)
    with locks.held(layout.launch_lock):
        yield


@contextlib.contextmanager
def writing(layout: Layout) -> Iterator[int]:
    """Hold the supervisor's lock, and so the right to write the journal. The caller holds `commanding`."""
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


def ends_at_once(layout: Layout, journal: Journal) -> Stop | None:
    """Return the stop of a run that was just launched, if it ends without a job. `journal` predates the launch."""
    state, deadline = journal.state, time.monotonic() + _START_PATIENCE
    known = len(state.steps)
    while time.monotonic() < deadline:
        is_over = supervisor_pid(layout) is None
        journal.catch_up()
        if len(state.steps) > known or any(JobFolder(layout.job(key)).alive for key in state.open):
            return None
        if state.stop or is_over or any(w.status == "WAITING" and not w.needs_person for w in state.workers.values()):
            return state.stop
        time.sleep(0.02)
    return None


def step_down(layout: Layout) -> None:
    """Ask the supervisor to exit and to leave its runners to the next."""
    locks.signal_holder(layout.supervisor_lock, STEP_DOWN)


def require_idle(layout: Layout, state: State) -> None:
    if supervisor_pid(layout) is not None or any(JobFolder(layout.job(key)).alive for key in state.open):
        raise FleetError("The fleet is running. Let it end (`fleet wait`) or stop it (`fleet kill`) first.")


def stop_jobs(layout: Layout, state: State, workers: Set[str] | None = None, *, force: bool = False) -> None:
    """Stop open jobs, of these workers or of all, and wait until they are gone."""
    steps = [step for step in state.open.values() if workers is None or step.pins.owner in workers]
    folders = [JobFolder(layout.job(step.key)) for step in steps]
    _stop_runners(folders, force=force)
    for step, folder in zip(steps, folders, strict=True):
        if folder.wait().cause == "lost":
            end_lost_job(step, folder)


def end_lost_job(step: Step, folder: JobFolder) -> End:
    """Clean up after a runner that died, and write the end record in its place."""
    from fleet.runner.cleanup import clean_up  # `status` comes through this file, and needs no provider

    if not step.pins.shipped:
        clean_up(folder, os.environ)
    elif not folder.end():  # its processes and its login were on the node
        folder.write_end(folder.live())
    return folder.wait()


def _stop_runners(folders: list[JobFolder], *, force: bool) -> None:
    deadline = time.monotonic() + _FORCE_PATIENCE
    for folder in folders:
        folder.stop(at_once=force)
    for folder in folders if force else ():
        folder.kill_after(deadline - time.monotonic())


def _force_to_end(layout: Layout) -> None:
    """End the supervisor and the runners, whatever holds them up. This needs no lock and no journal."""
    locks.signal_holder(layout.supervisor_lock, signal.SIGTERM)
    _stop_runners([folder for folder in map(JobFolder, layout.jobs.glob("*")) if folder.alive], force=True)
    locks.kill_holder_after(layout.supervisor_lock, _FORCE_PATIENCE)


def _take_over(layout: Layout, journal: Journal) -> None:
    """Begin to write the journal in a dead supervisor's place, even on a full disk."""
    remove(layout.reserve)
    journal.append(TakenOver())
    journal.restore_intents(layout)


def kill_fleet(layout: Layout, *, force: bool = False) -> bool:
    """Stop the supervisor and every job, and wait until they are gone. Returns whether there was anything to stop."""
    from fleet.hosts.tmux import TmuxHost

    was_running = force and supervisor_pid(layout) is not None
    if force:  # before `commanding`: another command may hold that while it waits for the same supervisor
        _force_to_end(layout)
    with commanding(layout):
        was_running |= supervisor_pid(layout) is not None
        locks.signal_holder(layout.supervisor_lock, signal.SIGTERM)
        if force:
            locks.kill_holder_after(layout.supervisor_lock, _FORCE_PATIENCE)
        with writing(layout), contextlib.closing(TmuxHost(layout.root)):  # even if the journal has no room
            journal = open_for_writing(layout)
            stop = journal.state.stop
            unfinished = journal.state.is_launched and (stop is None or stop.status in ("interrupted", "paused"))
            if unfinished:  # no supervisor has done this for us
                try:
                    _take_over(layout, journal)
                finally:
                    stop_jobs(layout, journal.state, force=force)
                stop = halt.killed().stop
                for name, worker in list(journal.state.workers.items()):
                    if worker.status in ("RUNNING", "WAITING"):
                        journal.append(WorkerChanged(name, "KILLED", stop.reason))
                journal.append(Stopped(stop, stop.exit_code))
    return was_running or unfinished


def kill_worker(layout: Layout, worker: str, *, force: bool) -> None:
    """Stop the jobs of one worker, of its items and of its crew, and keep them from starting others in this run."""
    request = layout.kills / worker
    with commanding(layout):
        layout.kills.mkdir(exist_ok=True)
        request.touch()
        locks.signal_holder(layout.supervisor_lock, KILL_WORKERS)
        deadline = time.monotonic() + (_FORCE_PATIENCE if force else math.inf)  # it reads the request when it can
        while os.path.exists(request) and supervisor_pid(layout) is not None and time.monotonic() < deadline:
            time.sleep(0.02)
        state = Journal(layout.journal).state
        stop_jobs(layout, state, set(state.family(worker)), force=force)
        if supervisor_pid(layout) is None:
            with writing(layout):
                journal = open_for_writing(layout)
                state = journal.state
                if unfinished := [name for name in state.family(worker) if state.worker(name).status in UNFINISHED]:
                    _take_over(layout, journal)
                for name in unfinished:
                    journal.append(WorkerChanged(name, "KILLED", KILLED_BY_HAND))
                request.unlink(missing_ok=True)
