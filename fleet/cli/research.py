"""`rewind` and `try`, which steer an autoresearch loop."""

import os
import time
from typing import Annotated

import typer

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import one_line
from fleet.cli.arguments import Root, Yes, find, launched
from fleet.cli.terminal import say, warn
from fleet.engine import control
from fleet.engine.events import Iteration
from fleet.engine.journal import Journal

_TICK = 0.1  # seconds


def rewind(
    root: Root,
    n: Annotated[int, typer.Argument(metavar="N", help="A kept attempt, or 0 for the baseline.")],
    note: Annotated[str, typer.Option(help="Words for the next attempts, such as why.", metavar="TEXT")] = "",
) -> None:
    """Make an earlier keep of an autoresearch loop the best again. It starts nothing.

    Example: fleet rewind my-fleet 12 --note "Do not cache the benchmark's inputs."
    """
    from fleet.lifecycle.load import load_plan
    from fleet.lifecycle.research import Research
    from fleet.tasks.search.artifacts import what_is_lost
    from fleet.views.places import place

    layout = find(root)
    state = launched(layout)
    best, reverted, obstacle, has_old_score = Research(load_plan(layout, state), state).rewind(n, note.strip())
    whom, where = f"Attempt {n}" if n else "The baseline", place(layout.root)
    say(f"{whom} is the best{' again' if reverted else ' already'}, with {best.metric:.10g}.")
    if has_old_score:
        say("That score is by an earlier eval. The next run measures it again.")
    if reverted:
        say("These keeps are reverted. To judge one again, on the new best:")
        say(
            f"  fleet try {where} {each.entry.commit[:12]}    # {each.n}: {one_line(each.entry.subject)}"
            for each in reverted
        )
    warn(filter(None, [obstacle, what_is_lost(layout, best)]))
    if {each.result for each in state.shipped} & {each.entry.commit for each in reverted}:
        warn(["What you have shipped still holds the reverted work. `fleet ship` again takes it out."])
    go_on = "resume" if os.path.lexists(layout.paused) else "run"
    say(f"{'The note reaches the next attempts. ' * bool(note.strip())}Go on with: fleet {go_on} {where}")


def try_change(
    root: Root,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A commit, a branch or an attempt's number.")],
    yes: Yes = False,
) -> None:
    """Apply a commit's own changes to an autoresearch loop's best, and judge them as an attempt. Exits 0 for a keep.

    It uses none of max_iterations, and starts no agent.

    Example: fleet try my-fleet my-branch
    """
    from fleet.cli.following import Interruption
    from fleet.cli.starting import Options, Proposal
    from fleet.lifecycle.launch import start
    from fleet.lifecycle.load import load_plan
    from fleet.lifecycle.research import Research
    from fleet.tasks.search.ledger import try_memo

    layout = find(root)
    state = launched(layout)
    research = Research(load_plan(layout, state), state)
    tried = research.change_at(ref)
    proposal = Proposal(layout, Options(yes), tried=tried.commit)
    joins = _is_searching(layout)
    if not joins and control.supervisor_pid(layout) is None:
        control.require_idle(layout, state)
    launch = proposal.to_run(again=False, events=[tried]) if joins else proposal.to_try(tried)
    research.hold(tried)
    interruption = Interruption()
    with control.commanding(layout):
        if not joins and control.supervisor_pid(layout) is not None:
            raise FleetError("Another command is running this fleet. Let it end (`fleet wait`), then try again.")
        journal = Journal(layout.journal)
        memo = try_memo(len(journal.state.loop.tries))
        warn(start(launch))
    say(f"Judging {tried.commit[:12]}: {one_line(tried.subject)}", aside=True)
    while control.supervisor_pid(layout) is not None and not (joins and _decision(journal, memo)):
        if interruption.number and joins:
            say("The loop goes on, and will judge it.", aside=True)
            raise typer.Exit(128 + interruption.number)
        if interruption.number:
            control.kill_fleet(layout)
        time.sleep(_TICK)
    if not (decided := _decision(journal, memo)):
        stop = journal.state.stop
        raise FleetError(
            f"It is not decided: {stop.reason if stop else 'the supervisor died'}. The next run judges it."
        )
    metric = "" if decided.metric is None else f" {decided.metric:.10g}"
    say(f"Attempt {decided.n}: {decided.outcome}{metric} ({decided.reason})")
    raise typer.Exit(128 + interruption.number if interruption.number else int(decided.outcome != "keep"))


def _is_searching(layout: Layout) -> bool:
    """Whether the loop itself is running, so that a try must join it."""
    return control.supervisor_pid(layout) is not None and Journal(layout.journal).state.launch.task == "run"


def _decision(journal: Journal, memo: str) -> Iteration | None:
    journal.catch_up()
    return journal.state.loop.iterations.get(journal.state.memos.get(memo, -1))
