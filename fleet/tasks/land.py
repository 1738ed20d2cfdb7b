"""The `land` task: it merges workers' branches into the result branch, and keeps only what passes the gate."""

import asyncio

from fleet.base.text import count, some
from fleet.engine.events import Landed
from fleet.engine.halt import Halt, Stop
from fleet.engine.run import Run
from fleet.engine.scope import Result, Scope, Task
from fleet.engine.setup import require_setup
from fleet.repo.merges import Conflict, KnownMerges, Tip
from fleet.repo.repository import Change
from fleet.tasks import checks, merging, resolver
from fleet.tasks.branches import Branch, TrialMerge, branches_of, try_merging, why_left_out
from fleet.tasks.final_review import amended
from fleet.tasks.fingerprints import expected_plan, lacks_approval, last_attempt
from fleet.tasks.gate import RUNS_TO_CONFIRM, RUNS_TO_PROBE, RUNS_TO_REJECT, MergeGate
from fleet.tasks.gate_digest import landing_of
from fleet.tasks.rounds import Verdict
from fleet.tasks.sources import author_of

_MOST_SUSPECTS = 10  # to try leaving out in turn: each costs up to two runs of the gate
_OUTPUT_KEPT = 2000  # characters from the end of what a failed gate printed


async def land(scope: Scope, task: Task) -> Result:
    """Run a task whose workers edit branches, and land those that finished."""
    result = await task(scope)
    if result.as_stop().status in ("paused", "killed"):
        return result
    landed = await _build_result_branch(scope, resolve=False)
    return landed if result.status == "DONE" else result


async def land_again(scope: Scope, before: Stop, *, resolve: bool) -> Result:
    """Land the branches of a run that ended as `before` says, for `fleet merge --apply`. No worker runs again."""
    run = scope.run
    await require_setup(run, "merge_incomplete")
    await _rerun_changed_checks(scope)
    landed = await _build_result_branch(scope, resolve=resolve)
    unfinished = [
        each.id
        for each in expected_plan(run.workspace.plan, run.state).nodes
        if not run.state.worker(each.id).is_settled
    ]
    if unfinished and before.stop_reason not in ("done", "merge_incomplete"):
        return Result("FAILED", halt=Halt(before))
    if unfinished and landed.status == "DONE":  # the plan has gained workers, or a changed check has failed
        return Result("FAILED", f"`fleet run` has yet to finish {some(unfinished)}")
    return landed


async def _rerun_changed_checks(scope: Scope) -> None:
    """Judge finished work by today's checks and reviewers. What lacks their pass is not done, nor what built on it."""
    run = scope.run
    for worker in run.plan.nodes:
        if run.state.worker(worker.id).status != "DONE":
            continue
        step = last_attempt(run.plan, run.state, worker)
        if failed := next((name for name in worker.depends_on if not run.state.worker(name).is_settled), None):
            run.mark(worker.id, "SKIPPED", f"its dependency {failed} is not done")
        elif step and (reviewers := lacks_approval(run.plan, run.state, worker, step)):
            run.mark(worker.id, "PENDING", f"{some(reviewers)} has yet to approve it")
        elif step and checks.have_changed(run.plan, run.state, worker):
            await checks.judge(scope, author_of(run.plan, run.state, worker), step)
            if step.failure:
                run.mark(worker.id, "FAILED", step.failure, step)


async def _build_result_branch(scope: Scope, *, resolve: bool) -> Result:
    run = scope.run
    branches, landing = branches_of(run.plan, run.state), _Landing(scope)
    finished = [branch for branch in branches if branch.commit]
    resolver.stand_by(run)
    await landing.try_all(branches)
    await landing.try_all_but_one([branch for branch in finished if branch.worker.id in landing.left_out])
    for branch in finished:
        if branch.worker.id in landing.left_out:
            await landing.retry(branch, resolve)
            resolve = resolve and await landing.passes()  # or the resolver would be paid to fail at every branch
    if finished and landing.tip == run.git.base:
        await landing.gate_the_base(finished)
    await run.advance(run.plan.result_branch, amended(scope, landing.tip))
    for remark in await asyncio.to_thread(_remarks, run, finished, landing.tip):
        run.notice(remark)
    run.record(landing.as_event(branches))
    if landing.left_out:
        reason = f"the result branch lacks the work of {some(list(landing.left_out))}"
    elif run.git.refs.is_behind(run.plan.result_branch):
        reason = "the result branch could not be brought up to date"
    else:
        return Result("DONE", commit=landing.tip)
    return Result("FAILED", reason, stop_reason="merge_incomplete")


def _remarks(run: Run, finished: list[Branch], result: str) -> list[str]:
    """Return notices of work that the user may expect to find on the result branch, and will not."""
    remarks, moved = [], run.git.refs.moved()
    if idle := [worker.id for worker, parent, commit in finished if worker.target_files and commit == parent]:
        remarks.append(f"No file was changed by {some(idle)}. New files that git ignores do not count.")
    made = {step.commit for step in run.state.steps.values()}  # the user may only have moved a branch back
    for name in (branch.worker.branch for branch in finished):
        if name in moved and moved[name] not in made and not run.git.repository.is_ancestor(moved[name], result):
            remarks.append(f"The branch {name} has commits that fleet did not make. Merge those yourself.")
    return remarks


async def _merge(
    run: Run, tip: str, branches: list[Branch], left_out: dict[str, str], known: KnownMerges
) -> TrialMerge:
    """Merge the branches into `tip`, and then make the stale common files again, once for all of them.

    Only if that fails is it done after each branch, to find those that conflict.
    """
    trial = await asyncio.to_thread(try_merging, run.git.repository, run.plan, tip, branches, left_out, known)
    names = [branch.worker.id for branch in branches]
    try:
        commit = await merging.finish(run, Tip(trial.tip, trial.stale), names)
        return TrialMerge(commit, trial.left_out, trial.conflicts)
    except Conflict as conflict:
        if len(branches) == 1:
            return TrialMerge(tip, {conflict.name: why_left_out(conflict)}, {conflict.name: conflict})
    trial = TrialMerge(tip, {}, {})
    for branch in branches:
        one = await _merge(run, trial.tip, [branch], left_out | trial.left_out, known)
        trial = TrialMerge(one.tip, trial.left_out | one.left_out, trial.conflicts | one.conflicts)
    return trial


class _Landing:
    """A search for the largest set of branches that merge and pass the gate together."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._run, self._gate = scope, scope.run, MergeGate(scope)
        self.tip = scope.run.git.base  # moves only to a commit that has passed the gate
        self.left_out: dict[str, str] = {}
        self._resolver_files: dict[str, list[Change]] = {}
        self._gate_output: dict[str, str] = {}
        self._conflicts: dict[str, list[str]] = {}
        self._merges: KnownMerges = {}  # bisecting asks for most of them again

    def as_event(self, branches: list[Branch]) -> Landed:
        left_out = {branch.worker.id: self.left_out.get(branch.worker.id) for branch in branches}
        details = self._conflicts, self._resolver_files, self._gate_output
        return Landed(left_out, *details, flaky=self._gate.flaky, gate_digest=landing_of(self._run.plan))

    async def passes(self) -> bool:
        """Whether the tip passes the gate. Only the base can fail; a branch that fails on it proves nothing."""
        return (await self._gate.judge(self.tip, RUNS_TO_CONFIRM)).passed

    async def try_all(self, branches: list[Branch]) -> None:
        """Gate all branches at once, which usually passes. If not, land what landed last time, and bisect."""
        _, verdict = await self._offer(branches, RUNS_TO_CONFIRM)
        if not verdict.passed:
            await self._offer(list(filter(self._landed_before, branches)), RUNS_TO_CONFIRM)
            await self._bisect(branches)

    def _landed_before(self, branch: Branch) -> bool:
        landed = self._run.state.left_out.get(branch.worker.id, "never offered") is None
        return landed and not resolver.earlier_resolution(self._scope, branch)

    async def _bisect(self, branches: list[Branch]) -> None:
        """Halve the branches until those that fail the gate stand alone."""
        _, verdict = await self._offer(branches, RUNS_TO_PROBE)
        if verdict.passed:
            return
        passes = await self.passes()
        if passes and len(branches) > 1:
            await self._bisect(branches[: len(branches) // 2])
            await self._bisect(branches[len(branches) // 2 :])
            return
        runs = RUNS_TO_CONFIRM if passes else RUNS_TO_REJECT  # on a failing base, none is retried
        trial, verdict = await self._offer(branches, runs)
        if not verdict.passed:
            self._take_reasons(branches, trial)
            merged = [branch for branch in branches if branch.worker.id not in trial.left_out]
            others = "all the work" if len(merged) == len(branches) else f"it and {count(len(merged) - 1, 'other')}"
            for branch in merged:
                self._blame(branch, verdict, f"with {'it' if len(merged) == 1 else others} merged,")

    async def try_all_but_one(self, suspects: list[Branch]) -> None:
        """Leave out each suspect in turn. Bisecting parts branches that pass only together, as with a rename."""
        for spared in reversed(suspects) if 1 < len(suspects) <= _MOST_SUSPECTS else ():
            before, group = self.tip, [branch for branch in suspects if branch is not spared]
            await self._offer(group, RUNS_TO_CONFIRM)  # no later step tries this group again
            if self.tip != before:
                return

    async def retry(self, branch: Branch, resolve: bool) -> None:
        """Retry an excluded branch: replay a saved resolution, then merge again, then run the resolver."""
        name, earlier = branch.worker.id, resolver.earlier_resolution(self._scope, branch)
        if earlier and await self._offer_resolved(branch, earlier):
            return
        if not (resolve or await self.passes()):
            return
        trial, verdict = await self._offer([branch], RUNS_TO_REJECT)
        if not verdict.passed:
            self._blame(branch, verdict)
        if resolve and (trial.conflicts or not verdict.passed):
            try:
                resolution = await resolver.resolve(self._scope, self._gate, branch, self.tip, trial, verdict)
                await self._offer_resolved(branch, resolution)
            except resolver.Unresolved as why:
                self.left_out[name] += f"; it was not resolved, since {why}"

    async def gate_the_base(self, branches: list[Branch]) -> None:
        """Gate the base alone, when nothing has landed: the fault may be none of the workers'."""
        idle = [branch for branch in branches if branch.worker.id not in self.left_out]
        verdict = await self._gate.judge(self.tip, RUNS_TO_REJECT if idle else RUNS_TO_CONFIRM)
        if not verdict.passed:
            self._run.notice(f"On the base commit too, without any worker's changes, {verdict.reason}")
            for branch in idle:
                self._blame(branch, verdict, "it changed nothing, and")

    def _blame(self, branch: Branch, verdict: Verdict, why: str = "with it merged,") -> None:
        self.left_out[branch.worker.id] = f"{why} {verdict.reason}"
        self._gate_output[branch.worker.id] = verdict.feedback[-_OUTPUT_KEPT:]
        self._conflicts.pop(branch.worker.id, None)

    def _take_reasons(self, branches: list[Branch], trial: TrialMerge) -> None:
        """Replace all that was held against these branches with what the trial found."""
        for branch in branches:
            for held in (self.left_out, self._gate_output, self._conflicts):
                held.pop(branch.worker.id, None)
        self.left_out |= trial.left_out
        self._conflicts |= {name: conflict.paths for name, conflict in trial.conflicts.items()}
        printed = {name: conflict.merge.output for name, conflict in trial.conflicts.items()}
        self._gate_output |= {name: output[-_OUTPUT_KEPT:] for name, output in printed.items() if output}

    async def _offer(self, branches: list[Branch], runs: int) -> tuple[TrialMerge, Verdict]:
        """Land the branches that merge, if together they pass the gate within `runs` runs. Else nothing changes."""
        names = {branch.worker.id for branch in branches}
        others = {name: why for name, why in self.left_out.items() if name not in names}
        trial = await _merge(self._run, self.tip, branches, others, self._merges)
        verdict = Verdict() if trial.tip == self.tip else await self._gate.judge(trial.tip, runs)
        if verdict.passed:
            self.tip = trial.tip
            self._take_reasons(branches, trial)
        return trial, verdict

    async def _offer_resolved(self, branch: Branch, resolution: resolver.Resolution) -> bool:
        """Offer a branch as the resolver mended it. Returns whether it landed."""
        name = branch.worker.id
        if commit := await resolver.replay(self._run, resolution, branch, self.tip):
            await self._offer([branch._replace(commit=commit)], RUNS_TO_REJECT)
        if landed := name not in self.left_out:
            self._resolver_files[name] = resolution.files
        return landed
