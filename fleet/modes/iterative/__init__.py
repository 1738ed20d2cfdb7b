"""Iterative fleets. Each round runs the workers' graph, then the gate, then the reviewer, and ends in one commit
whose trailers record the outcome. The loop's position is read from those commits."""

import itertools

from fleet.base.text import count
from fleet.engine.run import Run
from fleet.engine.setup import require_setup
from fleet.engine.state import Stop
from fleet.modes.history import MOST_FAILURES, Decided, Decision, History
from fleet.modes.iterative.review import review
from fleet.modes.iterative.rounds import CHANGED, Round

_STALL = 3  # builder rounds in a row that change nothing


async def run_iterative(run: Run) -> Stop:
    history = await History.load(run, "round")
    while not (stop := _stop(run, history)):
        await require_setup(run, "workers_failed")
        this = Round(run, history)
        await history.decide(this.n, this.parent, await _play(this), lands=True)
    return stop


async def _play(this: Round) -> Decision:
    if failure := await this.build():
        return failure
    gated = await this.gate()
    if gated.failure:
        return this.decision("gate_failed", gated.failure, gated.output)
    return await review(this, gated)


def _stop(run: Run, history: History) -> Stop | None:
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
