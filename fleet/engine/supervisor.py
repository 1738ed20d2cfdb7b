"""The supervisor: a detached process that runs one task to its end, and holds the fleet's lock meanwhile."""

import asyncio
import contextlib
import os
import signal
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fleet.base import disk, locks
from fleet.base.errors import REINSTALLED, FleetError, was_reinstalled
from fleet.base.files import remove
from fleet.base.runtime import RUNTIME
from fleet.engine import halt
from fleet.engine.control import KILL_WORKERS, KILLED_BY_HAND, STEP_DOWN
from fleet.engine.events import Stopped
from fleet.engine.halt import Halt, Stop
from fleet.engine.hook import run_hook
from fleet.engine.notify import notify
from fleet.engine.run import Run
from fleet.engine.running_plan import keep_running_plan
from fleet.engine.scope import Scope, Task

_ASK_DELAY = 2  # seconds: if the run pauses by then, its own notification says so
_FOLDER_CHECK = 1  # seconds
_LAST_WORDS = 65536  # bytes
_SIGNALS = {signal.SIGINT, signal.SIGTERM, KILL_WORKERS, STEP_DOWN}


def spawn(run: Run, task: Task, lock: int, *, announce: bool) -> None:
    """Start the supervisor. It is a fork, so that the plan that runs is the very one that was checked and agreed to."""
    keep_running_plan(run.workspace.plan)
    sys.stdout.flush()
    sys.stderr.flush()
    log = os.open(run.layout.supervisor_log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)  # until it has its handlers
    if pid := os.fork():
        locks.sign(lock, pid)
        os.close(log)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        return
    try:
        locks.sign(lock, os.getpid())  # both do, since either may be killed, or be slow
        os.setsid()
        os.chdir("/")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.closerange(3, lock)
        os.closerange(lock + 1, 4096)
        _main(run, task, announce)
    finally:
        os._exit(0)


def _main(run: Run, task: Task, announce: bool) -> None:
    """Supervise the run, and record how it ended. After an error the workers go on, and the next run adopts them."""
    try:
        stop = asyncio.run(_supervise(run, task))
        for number in _SIGNALS:  # there is nothing left to stop, and the last words must be written
            signal.signal(number, lambda *_: None)
        run.host.close()
        remove(run.layout.reserve)
        run.record(Stopped(stop, stop.exit_code))
    except asyncio.CancelledError:  # it stepped down for another supervisor
        return
    except Exception as error:
        if run.journal.is_gone:  # it can record nothing, and the folder may be another run's by now
            run.host.close()
            notify(run.state)
            return
        stop, exit_code = _explain(run, error)
        remove(run.layout.reserve)
        run.record(Stopped(stop, exit_code))
        with contextlib.suppress(OSError):
            traceback.print_exc()
        notify(run.state)
        return
    if announce and not notify(run.state):
        run.notice("A service in FLEET_NOTIFY could not be reached.")
    if announce and (failure := run_hook(run, stop)):
        run.notice(f"on_complete_hook failed ({failure}); its output is in {run.layout.supervisor_log}.")
        run.record(Stopped(stop, 1))


def _explain(run: Run, error: Exception) -> tuple[Stop, int]:
    """Return the stop and the exit code for an error that ended the supervisor."""
    if was_reinstalled(error):
        stop = halt.fault(f"{REINSTALLED}. Once it is installed, go on: no attempt was used up").stop
        return stop, stop.exit_code
    if not isinstance(error, FleetError | OSError):
        return Stop("interrupted", None, f"a bug in fleet ({error!r}); see {run.layout.supervisor_log}"), 70
    with contextlib.suppress(OSError):
        full = run.full_disk(str(error))
        if not full and disk.lacks_room(error):  # tickets are in /tmp; a quota shows on no disk
            full = halt.disk_full(RUNTIME if disk.is_full(RUNTIME) else run.layout.root)
        if full:
            return full.stop, full.stop.exit_code
    return Stop("interrupted", None, str(error)), 1


async def _supervise(run: Run, task: Task) -> Stop:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(16))
    run.on_ask = lambda worker: loop.call_later(_ASK_DELAY, loop.run_in_executor, None, notify, run.state, worker)
    loop.add_signal_handler(signal.SIGINT, run.stop, halt.killed())
    loop.add_signal_handler(signal.SIGTERM, run.stop, halt.killed())
    loop.add_signal_handler(KILL_WORKERS, kill_workers, run)
    loop.add_signal_handler(STEP_DOWN, lambda: main.cancel())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)  # before any thread starts: tmux would inherit its mask
    disk.reserve(run.layout.reserve, _LAST_WORDS)
    _watch_the_folder(run)
    adopted = run.adopt()
    main: asyncio.Task[Stop] = asyncio.create_task(run_task(run, task, adopted))
    if limit := run.plan.max_seconds:
        out_of_time = halt.failed("max_seconds", f"it ran for max_seconds ({limit:g})")
        if (left := limit - run.state.elapsed) > 0:
            loop.call_later(left, run.stop, out_of_time)
        else:
            run.stop(out_of_time)
    return await _unless_broken(main, adopted)


def _watch_the_folder(run: Run) -> None:
    """End the supervisor soon after the fleet's folder has moved or its state was removed: no command can find it."""
    run.journal.require_in_place()
    asyncio.get_running_loop().call_later(_FOLDER_CHECK, _watch_the_folder, run)


async def _unless_broken(main: asyncio.Task[Stop], adopted: list[asyncio.Task[None]]) -> Stop:
    """Await `main`, but raise any error of a callback or an adopted job: it would leave the run waiting for ever."""
    broken: asyncio.Future[Stop] = asyncio.Future()

    def on_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if "handle" in context and "exception" in context and not broken.done():
            broken.set_exception(context["exception"])
        else:
            loop.default_exception_handler(context)

    asyncio.get_running_loop().set_exception_handler(on_error)
    for each in adopted:
        each.add_done_callback(lambda each: each.cancelled() or each.result())
    await asyncio.wait({main, broken}, return_when=asyncio.FIRST_COMPLETED)
    return (main if main.done() else broken).result()


async def run_task(run: Run, task: Task, adopted: list[asyncio.Task[None]]) -> Stop:
    """Run the fleet's task to its end, and leave no job open and no worker running."""
    try:
        await run.saved.begin_launch()
        stop = (await task(Scope(run, start=run.workspace.start))).as_stop()
        await run.saved.end_launch(completed=stop.status == "completed")
    except Halt as halted:
        stop = halted.stop
    for step in run.state.open.values() if stop.status != "paused" else ():
        run.folder(step).stop()  # an earlier supervisor's, for which this plan has no use
    await asyncio.gather(*adopted)
    for name, worker in run.state.workers.items():
        if worker.status == "RUNNING":
            run.mark(name, *(("PENDING",) if stop.status == "paused" else ("KILLED", stop.reason)))
    return stop


def kill_workers(run: Run) -> None:
    """Stop the workers that `fleet kill ID` has named, each by a file of that name."""
    for request in run.layout.kills.glob("*"):
        why = halt.killed(KILLED_BY_HAND)
        for name in run.state.family(request.name):
            status, has_candidates = run.state.worker(name).status, name in run.workers and run.workers[name].candidates
            if status in ("PENDING", "WAITING") or (status == "RUNNING" and has_candidates):  # no job's end will say so
                run.mark(name, "KILLED", why.stop.reason)
            run.stop(why, name)
        remove(request)
