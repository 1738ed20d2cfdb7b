"""When a review loop ends or pauses. The engine watches money and time."""

import itertools

from fleet.base.text import count
from fleet.engine.events import ApprovalsCounted
from fleet.engine.run import Run
from fleet.engine.scope import Result
from fleet.tasks.history import MOST_FAILURES, Decided
from fleet.tasks.review_loop.round import CHANGED, Loop

_STALL = 3  # builder rounds in a row that change nothing


def reached(loop: Loop) -> Result | None:
    """Return the loop's result, if it ends after its latest round. Raises Halt to pause."""
    run, history, limits, rounds = loop.scope.run, loop.history, loop.limits, loop.history.decided
    if not rounds:
        return None
    last, approved = rounds[-1], len(approvals(rounds))
    if approved != run.state.loops[loop.scope.path].approvals:
        run.record(ApprovalsCounted(approved, loop.scope.path))
    if approved >= limits.reviewer_lgtm_count:
        if not history.decided_in_this_run:
            run.notice(f"{_what_ran(run)} ran, for the work was approved already. `fleet reset` starts a new loop.")
        return Result("DONE", f"the reviewer approved round {last.n}", commit=last.entry.commit, stop_reason="approved")
    if last.outcome in ("escalate", "invalid"):
        history.pause_after(last, f"round {last.n}: {last.reason}. The review is in {_reviews(loop, last)}")
    if history.streak(_failed, MOST_FAILURES):
        return Result("FAILED", f"{MOST_FAILURES} rounds in a row failed; the last: {last.reason}")
    if last.outcome in ("iterate", "gate_failed") and history.streak(_changed_nothing, _STALL, among=_had_builders):
        uncounted = "files that git ignores, and any outside the workspace, do not count"
        reason = f"the builders changed nothing in {_STALL} rounds in a row ({uncounted})"
        return Result("FAILED", reason, stop_reason="stalled")
    if last.n >= limits.max_iterations:
        got = f"only {approved} of {limits.reviewer_lgtm_count} approvals in a row" if approved else "not approved"
        return Result("FAILED", f"{got} after {count(last.n, 'round')}", stop_reason="max_iterations")
    return None


def _reviews(loop: Loop, decided: Decided) -> str:
    """Name a round's review files. If the reviewer was asked twice, its reasons may be in its first answer alone."""
    review = loop.review_file(decided.n)
    return " and ".join([str(review), *sorted(path.name for path in review.parent.glob("review-earlier-*.md"))])


def approvals(rounds: list[Decided]) -> list[Decided]:
    """Return the last rounds that were approved in a row, all with the same files. The latest comes first."""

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
