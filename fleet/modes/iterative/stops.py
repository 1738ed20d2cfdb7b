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
    last, approved = rounds[-1], len(approvals(rounds))
    if approved != run.state.approvals:
        run.record("approvals", count=approved)
    if approved >= limits.reviewer_lgtm_count:
        if not history.decided_in_this_run:
            run.notice(f"{_what_ran(run)} ran, for the work was approved already. `fleet reset` starts a new loop.")
        return Stop("completed", "approved", f"the reviewer approved round {last.n}")
    if last.outcome in ("escalate", "invalid"):
        history.pause_after(last, f"round {last.n}: {last.reason}. The review is in {_reviews(run, last)}")
    if history.streak(_failed, MOST_FAILURES):
        return Stop("failed", "workers_failed", f"{MOST_FAILURES} rounds in a row failed; the last: {last.reason}")
    if last.outcome in ("iterate", "gate_failed") and history.streak(_changed_nothing, _STALL, among=_had_builders):
        uncounted = "files that git ignores, and any outside the workspace, do not count"
        return Stop("failed", "stalled", f"the builders changed nothing in {_STALL} rounds in a row ({uncounted})")
    if last.n >= limits.max_iterations:
        got = f"only {approved} of {limits.reviewer_lgtm_count} approvals in a row" if approved else "not approved"
        return Stop("failed", "max_iterations", f"{got} after {count(last.n, 'round')}")
    return None


def _reviews(run: Run, decided: Decided) -> str:
    """If the reviewer was asked twice, its reasons may be in its first answer alone."""
    folder = run.layout.round(decided.n)
    earlier = sorted(path.name for path in folder.glob("review-earlier-*.md"))
    return " and ".join([str(folder / "review.md"), *earlier])


def approvals(rounds: list[Decided]) -> list[Decided]:
    """The last rounds that were approved in a row, all with the same files. The latest comes first."""

    def counts(each: Decided) -> bool:
        return each.outcome == "lgtm" and each.entry.tree == rounds[-1].entry.tree

    return list(itertools.takewhile(counts, reversed(rounds)))


def _what_ran(run: Run) -> str:
    latest = next(reversed(run.state.steps.values()), None)
    return "No worker" if latest and latest.epoch == run.state.epoch else "Nothing"


def _failed(each: Decided) -> bool:
    return each.outcome == "failed"


def _had_builders(each: Decided) -> bool:
    return CHANGED in each.entry.trailers


def _changed_nothing(each: Decided) -> bool:
    return not _failed(each) and each.entry.trailers[CHANGED] == "no"
