"""What happened, what it cost, where the results are, and what to do next."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from fleet.base.layout import Layout
from fleet.base.text import count, dollars, duration
from fleet.engine.state import State
from fleet.views.status import Status

_MOST_NAMED = 15


def summary(status: Status, state: State) -> Iterator[str]:
    counts = {
        word: sum(row.status == word for row in status.workers) for word in ("DONE", "FAILED", "SKIPPED", "KILLED")
    }
    if status.iteration is None:
        tally = ", ".join(f"{n} {word.lower()}" for word, n in counts.items() if n) or "nothing done"
    else:
        decided = sum(row.n > 0 for row in status.iterations)
        tally = count(decided, "round" if status.type == "iterative" else "attempt")
    unknown = " at most (a model has no known price)" if any(row.cost is None for row in status.workers) else ""
    spent = f"{dollars(status.total_cost)}{unknown}, {duration(status.elapsed_seconds)}"
    yield f"{status.fleet} {status.status}: {tally}; {spent}"
    yield from advice(status, state)


def advice(status: Status, state: State, *, merge_shown: bool = False) -> Iterator[str]:
    root = place(Path(status.fleet_root))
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
    yield from status.notices
    yield from _metric(status, state)
    if left_out:
        yield f"See each branch, and what failed: fleet merge {root}"
    if failed := next((row for row in status.workers if row.status == "FAILED" and row.attempts), None):
        yield f"Read a log: fleet view {root} {failed.id}"
    for name, worker in state.workers.items():
        if worker.asks:
            yield f"Read what {name} would be given, then: fleet approve {root} {name}"
    if status.status == "paused" and (
        os.path.lexists(Layout(Path(status.fleet_root)).paused) or not any(w.asks for w in state.workers.values())
    ):
        yield f"Go on with: fleet resume {root} [--note TEXT]"
    if status.status == "interrupted":
        yield f"Its supervisor is gone. Nothing is lost; go on with: fleet run {root}"
    if status.status == "killed":
        yield f"Go on with: fleet run {root}"
    if status.status != "running":
        yield from _results(status, state, root)


def place(path: Path) -> str:
    """A path for the user to paste into a shell here."""
    here = Path.cwd()
    text = str(path.relative_to(here) if path.is_relative_to(here) else path)
    return shlex.quote(f"./{text}" if text.startswith("-") else text)


def _left_out(state: State) -> dict[str, list[str]]:
    """For each reason, the finished workers whose work the result branch lacks."""
    names = defaultdict(list)
    for name, why in state.landing.items() if state.landed else ():
        if why and state.worker(name).status == "DONE":
            names[why].append(name)
    return names


def _metric(status: Status, state: State) -> Iterator[str]:
    if status.best_metric is None or not status.iterations:
        return
    spread = f" ± {status.best_spread:.2g} ({count(state.best['runs'], 'fresh run')})" if status.best_spread else ""
    kept = count(sum(row.outcome == "keep" for row in status.iterations), "kept change")
    yield f"Best: {status.best_metric:.8g}{spread}, from a baseline of {status.iterations[0].metric:.8g}, in {kept}"
    if status.holdout_baseline is not None and status.holdout_best is not None:
        yield f"Holdout: {status.holdout_best:.8g}, from a baseline of {status.holdout_baseline:.8g}"


def _results(status: Status, state: State, root: str) -> Iterator[str]:
    layout, launch = Layout(Path(status.fleet_root)), state.launch
    if status.type == "iterative" and status.iterations:
        yield f"Reviews: {place(layout.iterations)}/<round>/review.md"
    elif status.type != "autoresearch" and status.summary.done:
        yield f"Results: {place(layout.workers)}/<id>/output/result.md"
    if status.type == "iterative" and status.iterations and not launch["in_worktrees"]:
        yield f"The work is in place, in {launch['repository'] or layout.root}"
    elif status.iteration is not None:
        if status.type == "iterative" or any(row.outcome == "keep" for row in status.iterations):
            yield from _take(state)
    elif state.landed:
        if _left_out(state):
            yield f"Have a worker mend what was left out: fleet merge {root} --resolve"
        if landed := sum(not why for why in state.landing.values()):
            gated = ", and passes the gate" if launch.get("gated") else ""
            yield f"The result branch holds the work of {count(landed, 'worker')}{gated}."
            yield from _take(state)
    elif any(row.branch and row.status == "DONE" for row in status.workers):  # an earlier result may be out of date
        yield f"Build the result branch: fleet merge {root} --apply"


def _take(state: State) -> Iterator[str]:
    if state.result_branch:
        repository = Path(state.launch["repository"])
        elsewhere = "" if Path.cwd().is_relative_to(repository) else f" -C {place(repository)}"
        yield f"Take the result: git{elsewhere} merge {shlex.quote(state.result_branch)}"
