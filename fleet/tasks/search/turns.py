"""Which lane makes an attempt, and from which commit."""

import itertools
from typing import NamedTuple

from fleet.engine.scope import Scope
from fleet.engine.state import INTERRUPTED, Step
from fleet.spec.plan import Lane
from fleet.tasks.history import MOST_FAILURES
from fleet.tasks.search import record
from fleet.tasks.search.ledger import Ledger

LIMITS = ("budget", "turns", "timeout", "stalled")  # causes that say nothing against what the agent has written


class Turn(NamedTuple):
    """One lane's go at an attempt."""

    n: int
    lane: Lane
    scope: Scope  # of its agent's jobs
    start: str
    is_new: bool  # else its agent has begun, in an earlier supervisor's time


def turn_at(ledger: Ledger, n: int, due: Lane) -> Turn:
    """Return the turn that has begun, whatever has changed since, or else a new one from the best."""
    lanes, attempt = {lane.worker: lane for lane in ledger.problem.lanes}, ledger.history.scope(n)
    steps = [step for step in ledger.history.steps(n) if step.worker in lanes and not step.never_started]
    is_new = not steps or _is_given_up(ledger, steps[-1])
    if is_new:
        lane, start = _working_lane(ledger, due), ledger.best.commit
    else:
        lane, start = lanes[str(steps[-1].worker)], str(steps[-1].pins.parent)
    scope = attempt.child(lane.worker).on(start)
    if steps and steps[0].pins.parent != start:  # so that nothing goes on from files that were made on another best
        scope = scope.child(start[:12])
    return Turn(n, lane, scope, start, is_new)


def _is_given_up(ledger: Ledger, step: Step) -> bool:
    """Whether this run would not use the step's files."""
    return step.epoch != ledger.run.state.epoch and step.cause not in (None, "ok", *INTERRUPTED, *LIMITS)


def _working_lane(ledger: Ledger, due: Lane) -> Lane:
    """Return the lane whose turn it is, or the next that does not keep failing."""
    lanes = ledger.problem.lanes
    for lane in itertools.chain(lanes[lanes.index(due) :], lanes):
        if not (lane.id and _keeps_failing(ledger, lane)):
            return lane
        ledger.run.notice(f"The lane {lane.id} failed {MOST_FAILURES} times in a row, and sat out the rest of the run.")
    return due


def _keeps_failing(ledger: Ledger, lane: Lane) -> bool:
    return ledger.history.streak(record.agent_failed, MOST_FAILURES, among=lambda each: each.lane == lane.id)
