"""Building the result branch: workers' branches in dependency order, and only what passes the gate."""

import asyncio

from fleet.base.text import count, some
from fleet.engine.run import Run
from fleet.modes import resolver
from fleet.modes.branches import DETAILS, Branch, Trial, branches_of, try_merging
from fleet.modes.gate import RUNS_TO_CONFIRM, RUNS_TO_PROBE, RUNS_TO_REJECT, Gated, MergeGate
from fleet.modes.gate_digest import DETAIL, gate_of
from fleet.repo.repository import Change

_MOST_SUSPECTS = 10  # to try leaving out in turn: each costs up to two runs of the gate
_OUTPUT_KEPT = 2000  # characters from the end of what a failed gate printed


async def land(run: Run, *, resolve: bool = False) -> dict[str, str]:
    """Returns why each branch that was left out was, by worker."""
    branches, landing = branches_of(run.plan, run.state), _Landing(run)
    finished = [branch for branch in branches if branch.commit]
    resolver.stand_by(run)
    await landing.gather(branches)
    await landing.regroup([branch for branch in finished if branch.worker.id in landing.left_out])
    for branch in finished:
        if branch.worker.id in landing.left_out:
            await landing.reconsider(branch, resolve)
            resolve = resolve and await landing.passes()  # or the resolver would be paid to fail at every branch
    if finished and landing.tip == run.git.base:
        await landing.gate_the_base(finished)
    await run.advance(run.plan.result_branch, landing.tip)
    for remark in await asyncio.to_thread(_remarks, run, finished, landing.tip):
        run.notice(remark)
    run.record("pin", key=DETAILS, value=landing.details())
    run.record("landing", left_out={branch.worker.id: landing.left_out.get(branch.worker.id) for branch in branches})
    return landing.left_out


def _remarks(run: Run, finished: list[Branch], result: str) -> list[str]:
    """On work that the user may expect to find on the result branch, and will not."""
    remarks, moved = [], run.git.refs.moved()
    if idle := [worker.id for worker, parent, commit in finished if worker.target_files and commit == parent]:
        remarks.append(f"No file was changed by {some(idle)}. New files that git ignores do not count.")
    made = {step.commit for step in run.state.steps.values()}  # the user may only have moved a branch back
    for name in (branch.worker.branch for branch in finished):
        if name in moved and moved[name] not in made and not run.git.repository.is_ancestor(moved[name], result):
            remarks.append(f"The branch {name} has commits that fleet did not make. Merge those yourself.")
    return remarks


class _Landing:
    def __init__(self, run: Run) -> None:
        self._run, self._gate = run, MergeGate(run)
        self.tip = run.git.base  # moves only to a commit that has passed the gate
        self.left_out: dict[str, str] = {}
        self._resolver_files: dict[str, list[Change]] = {}
        self._gate_output: dict[str, str] = {}
        self._conflicts: dict[str, list[str]] = {}

    def details(self) -> dict[str, object]:
        return {
            DETAIL: gate_of(self._run.plan),
            "flaky": self._gate.flaky,
            "conflicts": self._conflicts,
            "resolver_files": self._resolver_files,
            "gate_output": self._gate_output,
        }

    async def passes(self) -> bool:
        """Only the base can fail. Then a part of the work that fails too proves nothing, and is not worth gating."""
        return not (await self._gate.judge(self.tip, RUNS_TO_CONFIRM)).failure

    async def gather(self, branches: list[Branch]) -> None:
        """Gate them all at once, which usually passes. If not, what landed last time goes before the rest."""
        _, gated = await self._offer(branches, RUNS_TO_CONFIRM)
        if gated.failure:
            await self._offer(list(filter(self._landed_before, branches)), RUNS_TO_CONFIRM)
            await self._sift(branches)

    def _landed_before(self, branch: Branch) -> bool:
        landed = self._run.state.landing.get(branch.worker.id, "never offered") is None
        return landed and not resolver.earlier_resolution(self._run, branch)

    async def _sift(self, branches: list[Branch]) -> None:
        """Halve them until the culprits stand alone."""
        _, gated = await self._offer(branches, RUNS_TO_PROBE)
        if not gated.failure:
            return
        passes = await self.passes()
        if passes and len(branches) > 1:
            await self._sift(branches[: len(branches) // 2])
            await self._sift(branches[len(branches) // 2 :])
            return
        runs = RUNS_TO_CONFIRM if passes else RUNS_TO_REJECT  # on a failing base, none is reconsidered
        trial, gated = await self._offer(branches, runs)
        if gated.failure:
            self._take_reasons(branches, trial)
            merged = [branch for branch in branches if branch.worker.id not in trial.left_out]
            others = "all the work" if len(merged) == len(branches) else f"it and {count(len(merged) - 1, 'other')}"
            for branch in merged:
                self._blame(branch, gated, "it" if len(merged) == 1 else others)

    async def regroup(self, suspects: list[Branch]) -> None:
        """Halving parts branches that pass only together, such as a rename and its callers. Try all but one."""
        for spared in reversed(suspects) if 1 < len(suspects) <= _MOST_SUSPECTS else ():
            before, group = self.tip, [branch for branch in suspects if branch is not spared]
            await self._offer(group, RUNS_TO_CONFIRM)  # no later step tries this group again
            if self.tip != before:
                return

    async def reconsider(self, branch: Branch, resolve: bool) -> None:
        """Retry an excluded branch: replay a saved resolution, then merge again, then run the resolver."""
        name, earlier = branch.worker.id, resolver.earlier_resolution(self._run, branch)
        if earlier and await self._offer_resolved(branch, earlier):
            return
        if not (resolve or await self.passes()):
            return
        trial, gated = await self._offer([branch], RUNS_TO_REJECT)
        if gated.failure:
            self._blame(branch, gated)
        if resolve and (trial.conflicts or gated.failure):
            try:
                resolution = await resolver.resolve(self._run, self._gate, branch, self.tip, trial, gated)
                await self._offer_resolved(branch, resolution)
            except resolver.Unresolved as why:
                self.left_out[name] += f"; it was not resolved, since {why}"

    async def gate_the_base(self, branches: list[Branch]) -> None:
        """When nothing has landed, the fault may be none of the workers', and the result has yet to pass."""
        idle = [branch for branch in branches if branch.worker.id not in self.left_out]
        gated = await self._gate.judge(self.tip, RUNS_TO_REJECT if idle else RUNS_TO_CONFIRM)
        if gated.failure:
            self._run.notice(f"On the base commit too, without any worker's changes, {gated.failure}")
            for branch in idle:
                self.left_out[branch.worker.id] = f"it changed nothing, and {gated.failure}"
                self._gate_output[branch.worker.id] = gated.output[-_OUTPUT_KEPT:]

    def _blame(self, branch: Branch, gated: Gated, merged: str = "it") -> None:
        self.left_out[branch.worker.id] = f"with {merged} merged, {gated.failure}"
        self._gate_output[branch.worker.id] = gated.output[-_OUTPUT_KEPT:]
        self._conflicts.pop(branch.worker.id, None)

    def _take_reasons(self, branches: list[Branch], trial: Trial) -> None:
        """Replace all that was held against these branches with what the trial found."""
        for branch in branches:
            for held in (self.left_out, self._gate_output, self._conflicts):
                held.pop(branch.worker.id, None)
        self.left_out |= trial.left_out
        self._conflicts |= {name: conflict.paths for name, conflict in trial.conflicts.items()}

    async def _offer(self, branches: list[Branch], runs: int) -> tuple[Trial, Gated]:
        """Land the branches that merge, if together they pass the gate within `runs` runs. Else nothing changes."""
        run, names = self._run, {branch.worker.id for branch in branches}
        others = {name: why for name, why in self.left_out.items() if name not in names}
        trial = await asyncio.to_thread(try_merging, run.git.repository, run.plan, self.tip, branches, others)
        gated = Gated() if trial.tip == self.tip else await self._gate.judge(trial.tip, runs)
        if not gated.failure:
            self.tip = trial.tip
            self._take_reasons(branches, trial)
        return trial, gated

    async def _offer_resolved(self, branch: Branch, resolution: resolver.Resolution) -> bool:
        """Returns whether it landed."""
        name = branch.worker.id
        if commit := await asyncio.to_thread(resolver.replay, self._run, resolution, branch, self.tip):
            await self._offer([branch._replace(commit=commit)], RUNS_TO_REJECT)
        if landed := name not in self.left_out:
            self._resolver_files[name] = resolution["files"]
        return landed
