"""When an iterative loop ends or pauses. The engine watches money and time."""

import itertools

from fleet.base.text import count
from fleet.engine.run import Run
from fleet.engine.state import Stop
from fleet.modes.history import MOST_FAILURES, Decided, History
from fleet.modes.iterative.rounds import CHANGED

_STALL = 3  # builder rounds in a row that change nothing


def reached(run: Run, history: History) -> Stop | None:
    """Why the loop ends after its latest round, if it does. Raises Halt to pause."""
    rounds, limits = history.decided, run.plan.stop_when
    assert limits
    if not rounds:
        return None
    last, approvals = rounds[-1], _approvals(rounds)
    if approvals != run.state.approvals:
        run.record("approvals", count=approvals)
    if approvals >= limits.reviewer_lgtm_count:
        return Stop("completed", "approved", f"the reviewer approved round {last.n}")
    if last.outcome in ("escalate", "invalid"):
        review_file = run.layout.round(last.n) / "review.md"
        history.pause_after(last, f"round {last.n}: {last.reason}. The review is in {review_file}")
    if history.streak(_failed, MOST_FAILURES):
        return Stop("failed", "workers_failed", f"{MOST_FAILURES} rounds in a row failed; the last: {last.reason}")
    if last.outcome in ("iterate", "gate_failed") and history.streak(_changed_nothing, _STALL, among=_had_builders):
        return Stop("failed", "stalled", f"the builders changed nothing in {_STALL} rounds in a row")
    if last.n >= limits.max_iterations:
        return Stop("failed", "max_iterations", f"not approved after {count(last.n, 'round')}")
    return None


def _approvals(rounds: list[Decided]) -> int:
    """In a row, and all of the same files."""
    tree = rounds[-1].entry.tree
    approved = itertools.takewhile(lambda each: each.outcome == "lgtm" and each.entry.tree == tree, reversed(rounds))
    return sum(1 for _ in approved)


def _failed(each: Decided) -> bool:
    return each.outcome == "failed"


def _had_builders(each: Decided) -> bool:
    return CHANGED in each.entry.trailers


def _changed_nothing(each: Decided) -> bool:
    return not _failed(each) and each.entry.trailers[CHANGED] == "no"
