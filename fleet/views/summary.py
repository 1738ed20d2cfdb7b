"""What happened, what it cost, where the results are, and what to do next."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from fleet.base.layout import Layout
from fleet.base.text import count, dollars, duration, some
from fleet.engine.state import State
from fleet.views.places import place
from fleet.views.result import result_advice
from fleet.views.status import ITERATION_NOUNS, Status, count_keeps, has_unpriced_work

_MOST_NAMED = 15


def summary(status: Status, state: State) -> Iterator[str]:
    """Yield the lines that end a run: its outcome, cost and time, and then the advice."""
    if status.iteration is None:
        counts = Counter(row.status.lower() for row in status.workers)
        ended = [f"{counts[word]} {word}" for word in ("done", "failed", "skipped", "killed") if counts[word]]
        tally = ", ".join(ended) or "nothing done"
    else:
        decided = sum(row.n > 0 for row in status.iterations)
        tally = count(decided, ITERATION_NOUNS[status.type])
    cost = dollars(status.total_cost)
    if has_unpriced_work(status):
        cost = f"cost unknown (a model has no known price; {cost} is counted against the budget)"
    yield f"{status.fleet} {status.status}: {tally}; {cost}, {duration(status.elapsed_seconds)}"
    yield from advice(status, state)


def advice(status: Status, state: State, *, merge_shown: bool = False) -> Iterator[str]:
    """Yield what went wrong, where the results are, and what to run next.

    With `merge_shown`, the branches that were left out are not listed again.
    """
    layout = Layout(Path(status.fleet_root))
    root = place(layout.root)
    if status.reason:
        yield f"Why: {status.reason}"
    for word in ("FAILED", "KILLED", "WAITING", "SKIPPED"):
        rows = [row for row in status.workers if row.status == word and status.status != "running"]
        yield from (f"  {row.id} {word}: {row.reason}" for row in rows[:_MOST_NAMED])
        if len(rows) > _MOST_NAMED:
            yield f"  and {len(rows) - _MOST_NAMED} more {word}"
    left_out = {} if merge_shown else _left_out(state)
    for why, (name, *others) in list(left_out.items())[:_MOST_NAMED]:
        yield f"  {name} was left out{f', like {len(others)} more' if others else ''}: {why}"
    if state.spent_earlier:
        yield f"The cost includes {dollars(state.spent_earlier)} of an earlier run, whose journal was removed."
    yield from status.notices
    yield from _missing_files(layout, status, state, root)
    yield from _metric(status, state)
    if left_out:
        yield f"See each branch, and what failed: fleet merge {root}"
    if failed := next((row for row in status.workers if row.status == "FAILED" and row.attempts), None):
        yield f"Read a log: fleet view {root} {failed.id}"
    asking = [name for name, worker in state.workers.items() if worker.asks]
    yield from (f"Read what {name} would be given, then: fleet approve {root} {name}" for name in asking)
    if status.status == "paused" and (os.path.lexists(layout.paused) or not asking):
        yield f"Go on with: fleet resume {root} [--note TEXT]"
    if status.status == "interrupted":
        yield f"Its supervisor is gone. What it had finished is kept; go on with: fleet run {root}"
    if status.status == "killed":
        yield f"Go on with: fleet run {root}"
    if status.status != "running":
        yield from _results(layout, status, state, root)


def _left_out(state: State) -> dict[str, list[str]]:
    """Return, for each reason, the finished workers whose work the result branch lacks."""
    names = defaultdict(list)
    for name, why in state.left_out.items() if state.landed else ():
        if why and state.worker(name).status == "DONE":
            names[why].append(name)
    return names


def _missing_files(layout: Layout, status: Status, state: State, root: str) -> Iterator[str]:
    folders = [layout.name_of(layout.output(row.id)) for row in status.workers]
    folders += (layout.name_of(layout.round(row.n)) for row in status.iterations)
    paths = (f"{folder}/{name}" for folder in folders for name in state.saved.get(folder, ()))
    if status.status != "running" and (gone := [p for p in paths if not os.path.lexists(f"{status.fleet_root}/{p}")]):
        yield f"Files that the run saved have been removed: {some(gone)}"
        yield f"Have fleet put back those that it has copies of: fleet run {root}"


def _metric(status: Status, state: State) -> Iterator[str]:
    if not (best := state.loop.best) or not status.iterations or status.stop_reason == "baseline_failed":
        return
    spread = f" ± {best.spread:.2g} ({count(best.runs, 'fresh run')})" if best.spread else ""
    if not (keeps := count_keeps(status)):
        yield f"Best: {best.metric:.8g}{spread}, which is the baseline. No change was kept, so there is no gain"
        return
    baseline = f", from a baseline of {status.iterations[0].metric:.8g}" if best.comparable else ""
    yield f"Best: {best.metric:.8g}{spread}{baseline}, in {count(keeps, 'kept change')}"
    if status.holdout_baseline is not None and status.holdout_best is not None:
        yield f"Holdout: {status.holdout_best:.8g}, from a baseline of {status.holdout_baseline:.8g} (one run each)"


def _results(layout: Layout, status: Status, state: State, root: str) -> Iterator[str]:
    if status.type == "iterative":
        yield from _rounds(layout, status, state)
    elif status.type == "autoresearch":
        if count_keeps(status) and status.stop_reason == "baseline_failed":
            yield f"Do not merge {state.result_branch} yet: its best has not passed the plan as it is now."
        elif count_keeps(status):
            yield from result_advice(layout, state, None)
    else:
        if status.summary.done:
            yield f"Results: {place(layout.workers)}/<id>/output/result.md"
        yield from _merged(layout, status, state, root)


def _rounds(layout: Layout, status: Status, state: State) -> Iterator[str]:
    if not status.iterations:
        return
    if any(row.outcome not in ("failed", "gate_failed") for row in status.iterations):
        yield f"Reviews: {place(layout.iterations)}/<round>/review.md"
    approved = status.stop_reason == "approved"
    if not state.launch.in_worktrees:
        where = state.launch.repository or layout.root
        yield f"The work{'' if approved else ', which is not approved,'} was done in place, in {where}"
        if state.launch.repository and state.result_branch:
            yield f"Each round is also a commit on {state.result_branch}."
    else:
        claim = None if approved else f"The work on {state.result_branch} is not approved."
        yield from result_advice(layout, state, claim, recommended=approved)


def _merged(layout: Layout, status: Status, state: State, root: str) -> Iterator[str]:
    if not state.landed:
        if any(row.branch and row.status == "DONE" for row in status.workers):  # an earlier result may be out of date
            yield f"Build the result branch: fleet merge {root} --apply"
        return
    if _left_out(state) and state.launch.resolver:
        yield f"Have a worker mend what was left out: fleet merge {root} --resolve"
    if landed := sum(not why for why in state.left_out.values()):
        claim = f"The result branch holds the work of {count(landed, 'worker')}"
        if not state.launch.gated:
            claim += ". No gate has tested it."
        elif state.landed.flaky:
            claim += ". It passed once, but the gate is flaky."
        else:
            claim += ", and passes the gate."
        yield from result_advice(layout, state, claim)
