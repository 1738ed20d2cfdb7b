"""When a review loop ends or pauses. The engine watches money and time.

An approval ends it only while the approved work passes the gate as the plan has it now.
"""

import asyncio
import itertools
from dataclasses import replace
from typing import NamedTuple

from fleet.base.text import count, some
from fleet.engine.events import ApprovalsCounted
from fleet.engine.run import Run
from fleet.engine.scope import Result
from fleet.engine.setup import require_setup
from fleet.engine.state import INTERRUPTED
from fleet.tasks.gate import RUNS_TO_REJECT, gate, notice_if_flaky, passing_step
from fleet.tasks.history import MOST_FAILURES, Decided
from fleet.tasks.review.panel import NEEDS_A_PERSON
from fleet.tasks.review_loop.round import CHANGED, Loop, Round

_STALL = 3  # builder rounds in a row that change nothing
_UNAPPROVED = "unapproved-"  # in the key of a gate that ran in place, on other files than the approved ones


def reached(loop: Loop) -> Result | None:
    """Return the loop's result, if it ends after its latest round. Raises Halt to pause."""
    run, history, limits, rounds = loop.scope.run, loop.history, loop.limits, loop.history.decided
    if not rounds or run.state.loops[loop.scope.path].has_message:  # which gets a round, whatever the limits
        return None
    last, approved = rounds[-1], len(_approvals(rounds))
    if approved != run.state.loops[loop.scope.path].approvals:
        run.record(ApprovalsCounted(approved, loop.scope.path))
    if approved >= limits.reviewer_lgtm_count:
        if not history.decided_in_this_run:
            run.notice(f"{_what_ran(run)} ran, for the work was approved already. `fleet reset` starts a new loop.")
        who = "the reviewer" if len(loop.reviewers) == 1 else "all reviewers"
        return Result("DONE", f"{who} approved round {last.n}", commit=last.entry.commit, stop_reason="approved")
    if last.outcome in NEEDS_A_PERSON:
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


def _approvals(rounds: list[Decided]) -> list[Decided]:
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


class _Files(NamedTuple):
    """What the gate would run on."""

    tree: str
    differences: str  # some of the paths in which that differs from the approved work; empty if there are none


async def recheck_approval(loop: Loop) -> Result | None:
    """Gate approved work again if this gate has not passed it. Returns the loop's result, if it must end.

    A failure becomes a round in which nobody ran, so the builders are handed it like any other.
    In place the gate can run only on the user's files, so the user is told when those are not the approved ones.
    """
    if not (approved := _approvals(loop.history.decided)):
        return None
    needs_gate = loop.scope.run.plan.gate and not _has_passed(loop, approved)
    if loop.history.decided_in_this_run and not needs_gate:
        return None
    last, this = approved[0], Round(loop)
    files = await _present_files(this, last)
    if files.differences:
        this.run.notice(
            f"Your files differ from the work approved in round {last.n}, in {files.differences}. "
            f"That work is still {_whereabouts(loop, last)}."
        )
    return await _gate_again(this, last, files) if needs_gate else None


async def _gate_again(this: Round, last: Decided, files: _Files) -> Result | None:
    run, loop = this.run, this.loop
    await require_setup(run, "workers_failed")
    name = f"{_UNAPPROVED if files.differences else ''}{files.tree[:12]}"
    verdict = await gate(loop.history.scope(last.n).child(name).on(this.scope.start), RUNS_TO_REJECT)
    if verdict.passed:
        run.notice(
            f"The gate, as it is now, has not passed the work approved in round {last.n}: it passed your files, "
            "which differ. To gate the approved work, restore its files and run the fleet again."
            if files.differences
            else f"The gate, as it is now, ran on the work approved in round {last.n}, and passed."
        )
        return None
    failure = f"on your files, which differ from that work, {verdict.reason}" if files.differences else verdict.reason
    reason = f"the work was approved in round {last.n}, but now {failure}"
    if this.n >= loop.limits.max_iterations:  # no round would be left for the builders
        run.record(ApprovalsCounted(0, loop.scope.path))
        reason += f". To have it mended, raise max_iterations above {this.n}"
        return Result("FAILED", reason, stop_reason="max_iterations")
    run.notice(f"The approval of round {last.n} was withdrawn, since now {failure}")
    if this.in_place:
        await asyncio.to_thread(this.read_tree, "gate")  # or what the gate wrote would be held against the builders
    await this.decide(verdict._replace(reason=reason))
    return None


async def _present_files(this: Round, approved: Decided) -> _Files:
    """Return the files to gate. Once this run's gate has begun they are fixed, so a replay ignores the gate's edits."""
    if not this.in_place:
        return _Files(this.tree, "")
    run, history, memo = this.run, this.loop.history, "files-in-place"
    scope = history.scope(approved.n)
    gate_has_begun = any(
        step.kind == "gate" and step.epoch == run.state.epoch and step.cause not in (*INTERRUPTED, "killed")
        for step in history.steps(approved.n)[-1:]
    )
    if not (scope.recall(memo) and gate_has_begun):
        tree, _ = await asyncio.to_thread(this.read_tree, "user")
        changes = await asyncio.to_thread(run.git.repository.changes, this.tree, tree)
        scope.remember(memo, [tree, some([change.path for change in changes])])
    return _Files(*scope.recall(memo))


def _whereabouts(loop: Loop, approved: Decided) -> str:
    run, branch = loop.scope.run, loop.history.branch
    commit = approved.entry.commit[:12]
    place = f"in the commit {commit}" if run.git.refs.is_behind(branch) else f"on the branch {branch}"
    return f"{place} of the repository {run.git.git_dir}" if run.git.git_dir == run.layout.git_dir else place


def _has_passed(loop: Loop, approved: list[Decided]) -> bool:
    """Whether today's gate passed in one of these rounds, which all hold the same files."""
    for decided in approved:
        steps = loop.history.steps(decided.n)
        gates = [step for step in steps if step.kind == "gate" and f"/{_UNAPPROVED}" not in step.series]
        if gates and (passed := passing_step(scope := replace(loop.scope, path=gates[-1].series.rpartition("/")[0]))):
            notice_if_flaky(scope, passed)
            return True
    return False
