"""Showing a fleet's progress until its run ends. The fleet does not depend on this process."""

import contextlib
import functools
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator

from fleet.base.files import stamp
from fleet.base.layout import Layout
from fleet.cli.terminal import console, say
from fleet.engine import control
from fleet.engine.journal import Journal
from fleet.views.feed import describe
from fleet.views.status import status_of
from fleet.views.summary import summary
from fleet.views.waiting import waiting_for_you

_REFRESH = 0.5  # seconds
_IDLE_SHARE = 0.002  # of a core
_GONE = (
    "The run stopped, because {folder} was moved or removed. If you moved the fleet, its running jobs go on: "
    "`fleet run` at its new place takes them over. If it was removed, as by `git clean -x`, they are stopped."
)


class Interruption:
    """Ctrl-C and SIGTERM, noted rather than raised, so that they cannot cut a launch in half."""

    def __init__(self) -> None:
        self.number = 0
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: setattr(self, "number", number))


def follow(layout: Layout, journal: Journal, interruption: Interruption, *, quiet: bool = False) -> int:
    """Show what `journal` has not read yet. Returns the run's exit code; an interruption stops the workers."""
    ended, earlier_stop = threading.Event(), journal.state.stop

    def await_the_end() -> None:
        journal.limit = control.wait_for_the_end(layout)
        ended.set()

    watcher = threading.Thread(target=await_the_end, daemon=True)
    watcher.start()
    with _live_table(layout, journal) if sys.stdout.isatty() and not quiet else _plain_lines(journal, quiet) as show:
        while not (ended.wait(_REFRESH) or interruption.number):
            show()
        if interruption.number:
            say("Stopping the workers…", aside=True)
            control.kill_fleet(layout)
            watcher.join()
            journal.limit = None
        show()
    saw_the_end = journal.state.stop is not None and journal.state.stop is not earlier_stop
    if not journal.state.is_launched or (journal.is_gone and not saw_the_end):
        say(_GONE.format(folder=layout.private), aside=True)
        return 1
    if not quiet:
        status = status_of(layout, journal.state, None)
        say([*waiting_for_you(status, journal.state), "", *summary(status, journal.state)])
    if interruption.number:
        return 128 + interruption.number
    return 1 if journal.state.exit_code is None else journal.state.exit_code


@contextlib.contextmanager
def _plain_lines(journal: Journal, aside: bool) -> Iterator[Callable[[], None]]:
    def show() -> None:
        lines = filter(None, (describe(event, journal.state) for event in journal.catch_up()))
        say((line.entry.render(label=f"{line.who}: ") for line in lines), aside=aside)

    yield show


@contextlib.contextmanager
def _live_table(layout: Layout, journal: Journal) -> Iterator[Callable[[], None]]:
    from rich.live import Live

    from fleet.views.table import overview

    with Live(console=console(), auto_refresh=False) as live:
        drawn: object = None
        due, job_folder = 0.0, functools.cache(layout.job)  # to make a path takes longer than to look at it

        def show() -> None:
            """Redraw at once if there is news. While only the clocks move, redraw seldom, to cost next to nothing."""
            nonlocal drawn, due
            pid, events = control.supervisor_pid(layout), journal.catch_up()
            folders = (layout.root, *map(job_folder, journal.state.open))  # for .paused, and for jobs' live figures
            signs = (pid, live.console.size, *map(stamp, folders))
            if events or signs != drawn or time.monotonic() >= due:
                began = time.thread_time()
                status = status_of(layout, journal.state, pid)
                live.update(overview(status, journal.state, height=live.console.height), refresh=True)
                drawn, due = signs, time.monotonic() + (time.thread_time() - began) / _IDLE_SHARE

        show()
        yield show
