"""Worktree fleets: a DAG whose workers each edit a branch, and then one result branch that passes the gate."""

from fleet.base.text import some
from fleet.engine.run import Run
from fleet.engine.setup import require_setup
from fleet.engine.state import Stop
from fleet.modes import checks
from fleet.modes.dag import run_dag
from fleet.modes.landing import land


async def run_worktree(run: Run) -> Stop:
    stop = await run_dag(run)
    if stop.status in ("paused", "killed"):
        return stop
    return _with_landing(run, stop, await land(run))


async def run_merge(run: Run, before: Stop, *, resolve: bool) -> Stop:
    """`fleet merge --apply`, after a run that ended as `before` says."""
    await require_setup(run, "merge_incomplete")
    await _check_again(run)
    left_out = await land(run, resolve=resolve)
    unfinished = [name for name in run.plan.workers if run.state.worker(name).status != "DONE"]
    if unfinished and before.stop_reason not in ("done", "merge_incomplete"):
        return before
    stop = _with_landing(run, Stop("completed", "done"), left_out)
    if unfinished and stop.status == "completed":  # the plan has gained workers, or a changed check has failed
        return Stop("failed", "workers_failed", f"`fleet run` has yet to finish {some(unfinished)}")
    return stop


async def _check_again(run: Run) -> None:
    """Run the checks that have changed. A worker that fails them is not done, and nor is any that built on it."""
    for worker in run.plan.workers.values():
        record = run.state.worker(worker.id)
        if record.status != "DONE":
            continue
        if failed := next((name for name in worker.depends_on if run.state.worker(name).status != "DONE"), None):
            run.mark(worker.id, "SKIPPED", f"its dependency {failed} is not done")
        elif checks.have_changed(run.plan, run.state, worker):
            await checks.judge(run, worker, step := record.steps[-1], {})
            if step.failure:
                run.mark(worker.id, "FAILED", step.failure, step)


def _with_landing(run: Run, stop: Stop, left_out: dict[str, str]) -> Stop:
    if stop.status != "completed":
        return stop
    if left_out:
        return Stop("failed", "merge_incomplete", f"the result branch lacks the work of {some(list(left_out))}")
    if run.git.refs.is_behind(run.plan.result_branch):
        return Stop("failed", "merge_incomplete", "the result branch could not be brought up to date")
    return stop
