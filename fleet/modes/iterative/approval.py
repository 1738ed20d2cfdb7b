"""An approval stands only while the approved work passes the gate as the plan has it now."""

import asyncio
from typing import NamedTuple

from fleet.base.text import some
from fleet.engine.run import Run
from fleet.engine.setup import require_setup
from fleet.engine.state import Step, Stop
from fleet.engine.steps import INTERRUPTED
from fleet.modes.gate import RUNS_TO_REJECT, notice_if_flaky, passing_step, run_gate
from fleet.modes.history import Decided, History
from fleet.modes.iterative.rounds import Round
from fleet.modes.iterative.stops import approvals

_UNAPPROVED = "unapproved-"  # in the key of a gate that ran in place, on other files than the approved ones


class _Files(NamedTuple):
    """What the gate would run on."""

    tree: str
    differences: str  # some of the paths in which that differs from the approved work; empty if there are none


async def uphold(run: Run, history: History) -> Stop | None:
    """Gate approved work again if this gate has not passed it. Returns why the loop ends, if it must.

    A failure becomes a round in which nobody ran, so the builders are handed it like any other.
    In place the gate can run only on the user's files, so the user is told when those are not the approved ones.
    """
    if not (approved := approvals(history.decided)):
        return None
    needs_gate = run.plan.gate and not _has_passed(run, history, approved)
    if history.decided_in_this_run and not needs_gate:
        return None
    last, this = approved[0], Round(run, history)
    files = await _present_files(this, history.scope(last.n))
    if files.differences:
        run.notice(
            f"Your files differ from the work approved in round {last.n}, in {files.differences}. "
            f"That work is still {_whereabouts(run, last)}."
        )
    return await _gate_again(this, history, last, files) if needs_gate else None


async def _gate_again(this: Round, history: History, last: Decided, files: _Files) -> Stop | None:
    run = this.run
    await require_setup(run, "workers_failed")
    scope = f"{history.scope(last.n)}/{_UNAPPROVED if files.differences else ''}{files.tree[:12]}"
    gated = await run_gate(run, scope, this.commit, {"FLEET_ITERATION": str(last.n)}, RUNS_TO_REJECT)
    if not gated.failure:
        run.notice(
            f"The gate, as it is now, has not passed the work approved in round {last.n}: it passed your files, "
            "which differ. To gate the approved work, restore its files and run the fleet again."
            if files.differences
            else f"The gate, as it is now, ran on the work approved in round {last.n}, and passed."
        )
        return None
    failure = f"on your files, which differ from that work, {gated.failure}" if files.differences else gated.failure
    reason = f"the work was approved in round {last.n}, but now {failure}"
    assert run.plan.stop_when
    if this.n >= run.plan.stop_when.max_iterations:  # no round would be left for the builders
        run.record("approvals", count=0)
        return Stop("failed", "max_iterations", f"{reason}. To have it mended, raise max_iterations above {this.n}")
    run.notice(f"The approval of round {last.n} was withdrawn, since now {failure}")
    if not run.plan.in_worktrees:
        await asyncio.to_thread(this.read_tree, "gate")  # or what the gate wrote would be held against the builders
    await history.decide(this.n, this.parent, this.decision("gate_failed", reason, gated.output), lands=True)
    return None


async def _present_files(this: Round, approved_scope: str) -> _Files:
    """Once this run's gate has begun on them they are not read again, or after a crash its edits would earn a rerun."""
    run, key = this.run, f"{approved_scope}/files-in-place"
    if run.plan.in_worktrees:
        return _Files(this.tree, "")
    last = run.state.scopes.get(approved_scope, [])[-1:]
    if not (key in run.state.pins and any(_is_gate(step) and _counts_in_this_run(run, step) for step in last)):
        tree, _ = await asyncio.to_thread(this.read_tree, "user")
        changes = await asyncio.to_thread(run.git.repository.changes, this.tree, tree)
        run.record("pin", key=key, value=[tree, some([change.path for change in changes])])
    return _Files(*run.state.pins[key])


def _counts_in_this_run(run: Run, step: Step) -> bool:
    return step.epoch == run.state.epoch and not (step.end and step.end.cause in (*INTERRUPTED, "killed"))


def _whereabouts(run: Run, approved: Decided) -> str:
    branch, git_dir = run.plan.result_branch, run.git.repository.git_dir
    place = (
        f"in the commit {approved.entry.commit[:12]}" if run.git.refs.is_behind(branch) else f"on the branch {branch}"
    )
    return f"{place} of the repository {git_dir}" if git_dir == run.layout.git_dir else place


def _has_passed(run: Run, history: History, approved: list[Decided]) -> bool:
    """By the journal: the last gate of one of these rounds, which all hold the same files, is today's and passed."""
    for decided in approved:
        steps = run.state.scopes.get(history.scope(decided.n), [])
        gates = [step for step in steps if _is_gate(step) and f"/{_UNAPPROVED}" not in step.series]
        scope = gates[-1].series.rpartition("/")[0] if gates else ""
        if passed := passing_step(run, scope):
            notice_if_flaky(run, scope, passed)
            return True
    return False


def _is_gate(step: Step) -> bool:
    return step.title in ("gate", "_gate") and step.pins["for"] is None
