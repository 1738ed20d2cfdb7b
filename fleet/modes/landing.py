"""Building the result branch: workers' branches in dependency order, and only what passes the gate."""

import asyncio

from fleet.engine.run import Run
from fleet.modes import checks, resolver
from fleet.modes.branches import DETAILS, Branch, Trial, branches_of, gate_of, try_merging
from fleet.modes.gate import Gated, gate_merge
from fleet.workspace.repository import Change

_MOST_SUSPECTS = 10  # to try leaving out in turn: each costs a run of the gate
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
    details = {"gate": gate_of(run.plan), "resolver_files": landing.resolver_files, "gate_output": landing.gate_output}
    run.record("pin", key=DETAILS, value=details)
    run.record("landing", left_out={branch.worker.id: landing.left_out.get(branch.worker.id) for branch in branches})
    return landing.left_out


def _remarks(run: Run, finished: list[Branch], result: str) -> list[str]:
    """On work that the user may expect to find on the result branch, and will not."""
    remarks, moved = [], run.git.refs.moved()
    if idle := [worker.id for worker, parent, commit in finished if worker.target_files and commit == parent]:
        remarks.append(f"No file was changed by {checks.some(idle)}. New files that git ignores do not count.")
    for name in (branch.worker.branch for branch in finished):
        if name in moved and not run.git.repository.is_ancestor(moved[name], result):
            remarks.append(f"The branch {name} has commits that fleet did not make. Merge those yourself.")
    return remarks


class _Landing:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.tip = run.git.base  # moves only to a commit that has passed the gate
        self.left_out: dict[str, str] = {}
        self.resolver_files: dict[str, list[Change]] = {}
        self.gate_output: dict[str, str] = {}

    async def passes(self) -> bool:
        """Only the base can fail. Then a part of the work that fails too proves nothing, and is not worth gating."""
        return not (await gate_merge(self._run, self.tip)).failure

    async def gather(self, branches: list[Branch]) -> None:
        """Gate them all at once, which usually passes. If not, what landed last time goes before the rest."""
        _, gated = await self._offer(branches)
        if gated.failure:
            await self._offer(list(filter(self._landed_before, branches)))
            await self._sift(branches)

    def _landed_before(self, branch: Branch) -> bool:
        landed = self._run.state.landing.get(branch.worker.id, "never offered") is None
        return landed and not resolver.earlier_resolution(self._run, branch)

    async def _sift(self, branches: list[Branch]) -> None:
        """Halve them until the culprits stand alone."""
        trial, gated = await self._offer(branches)
        if gated.failure and len(branches) > 1 and await self.passes():
            await self._sift(branches[: len(branches) // 2])
            await self._sift(branches[len(branches) // 2 :])
        elif gated.failure:
            self.left_out |= trial.left_out
            for branch in branches:
                if branch.worker.id not in trial.left_out:
                    self._blame(branch, gated, "it" if len(branches) == 1 else "all the work")

    async def regroup(self, suspects: list[Branch]) -> None:
        """Halving parts branches that pass only together, such as a rename and its callers. Try all but one."""
        for spared in reversed(suspects) if 1 < len(suspects) <= _MOST_SUSPECTS else ():
            before = self.tip
            await self._offer([branch for branch in suspects if branch is not spared])
            if self.tip != before:
                return

    async def reconsider(self, branch: Branch, resolve: bool) -> None:
        """As an earlier `merge --resolve` mended it; else on top of all that has landed since; else mended now."""
        name, earlier = branch.worker.id, resolver.earlier_resolution(self._run, branch)
        if earlier and await self._offer_resolved(branch, earlier):
            return
        if not (resolve or await self.passes()):
            return
        trial, gated = await self._offer([branch])
        if gated.failure:
            self._blame(branch, gated)
        if resolve and (trial.conflicts or gated.failure):
            try:
                await self._offer_resolved(branch, await resolver.resolve(self._run, branch, self.tip, trial, gated))
            except resolver.Unresolved as why:
                self.left_out[name] += f"; it was not resolved, since {why}"

    async def gate_the_base(self, branches: list[Branch]) -> None:
        """When nothing has landed, the fault may be none of the workers', and the result has yet to pass."""
        if failure := (await gate_merge(self._run, self.tip)).failure:
            self._run.notice(f"On the base commit too, without any worker's changes, {failure}")
            for branch in branches:
                self.left_out.setdefault(branch.worker.id, f"it changed nothing, and {failure}")

    def _blame(self, branch: Branch, gated: Gated, merged: str = "it") -> None:
        self.left_out[branch.worker.id] = f"with {merged} merged, {gated.failure}"
        self.gate_output[branch.worker.id] = gated.output[-_OUTPUT_KEPT:]

    async def _offer(self, branches: list[Branch]) -> tuple[Trial, Gated]:
        """Land those of the branches that merge, if together they pass the gate. Otherwise nothing changes."""
        run, names = self._run, {branch.worker.id for branch in branches}
        others = {name: why for name, why in self.left_out.items() if name not in names}
        trial = await asyncio.to_thread(try_merging, run.git.repository, run.plan, self.tip, branches, others)
        gated = Gated() if trial.tip == self.tip else await gate_merge(run, trial.tip)
        if not gated.failure:
            self.tip, self.left_out = trial.tip, others | trial.left_out
        return trial, gated

    async def _offer_resolved(self, branch: Branch, resolution: resolver.Resolution) -> bool:
        """Returns whether it landed."""
        name = branch.worker.id
        if commit := await asyncio.to_thread(resolver.replay, self._run, resolution, branch, self.tip):
            await self._offer([branch._replace(commit=commit)])
        if landed := name not in self.left_out:
            self.resolver_files[name] = resolution["files"]
        return landed
