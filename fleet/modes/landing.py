"""Building the result branch: workers' branches in dependency order, and only what passes the gate."""

import asyncio
import re
from dataclasses import replace

from fleet.base.digest import digest
from fleet.engine.run import Run
from fleet.modes import checks, prompt
from fleet.modes.attempts import Assignment, work
from fleet.modes.branches import Branch, Trial, branches_of, try_merging
from fleet.modes.gate import Gated, run_gate
from fleet.modes.prompt import Handoff
from fleet.spec.grants import needs_approval
from fleet.workspace.combine import merge_commit
from fleet.workspace.messages import message

_MARKER = re.compile(rb"^(<{7}|>{7}) [0-9a-f]{40}", re.MULTILINE)


async def land(run: Run, *, resolve: bool = False) -> dict[str, str]:
    """Returns why each branch that was left out was, by worker."""
    branches, landing = branches_of(run.plan, run.state), _Landing(run)
    await landing.take(branches)
    for branch in branches:
        if branch.commit and branch.worker.id in landing.left_out:
            await landing.try_again(branch, resolve)
    await run.advance(run.plan.result_branch, landing.tip)
    run.record("landing", left_out={branch.worker.id: landing.left_out.get(branch.worker.id) for branch in branches})
    return landing.left_out


class _Landing:
    def __init__(self, run: Run) -> None:
        self._run, self._repository = run, run.git.repository
        self.tip = run.git.base
        self.left_out: dict[str, str] = {}

    async def take(self, branches: list[Branch]) -> tuple[Trial, Gated]:
        """Gate them all at once, which usually passes; if not, halve them until the culprits stand alone."""
        trial = await asyncio.to_thread(
            try_merging, self._repository, self._run.plan, self.tip, branches, self.left_out
        )
        gated = await self._gate(trial.tip)
        if not gated.failure:
            self.tip = trial.tip
            self.left_out |= trial.left_out
        elif len(branches) == 1:
            self.left_out[branches[0].worker.id] = f"with it merged, {gated.failure}"
        else:
            await self.take(branches[: len(branches) // 2])
            await self.take(branches[len(branches) // 2 :])
        return trial, gated

    async def try_again(self, branch: Branch, resolve: bool) -> None:
        """On top of all that has landed since, or as an earlier `merge --resolve` mended it."""
        name, pin = branch.worker.id, f"resolved/{branch.commit}"
        if mended := self._run.state.pins.get(pin):
            await self._retake(branch._replace(commit=mended))
        if name not in self.left_out:
            return
        trial, gated = await self._retake(branch)
        if not (resolve and (trial.conflicts or gated.failure)):
            return
        problem = self.left_out[name]
        try:
            mended = await self._mend(branch, trial, gated)
        except _Unresolved as why:
            self.left_out[name] = f"{problem}; it was not resolved, since {why}"
            return
        await self._retake(branch._replace(commit=mended))
        if name in self.left_out:
            self.left_out[name] = f"{problem}; after the resolver's changes, {self.left_out[name]}"
        else:
            self._run.record("pin", key=pin, value=mended)

    async def _retake(self, branch: Branch) -> tuple[Trial, Gated]:
        del self.left_out[branch.worker.id]
        return await self.take([branch])

    async def _gate(self, commit: str) -> Gated:
        if commit == self.tip or not self._run.plan.gate:
            return Gated()
        return await run_gate(self._run, f"merge-{await asyncio.to_thread(self._repository.tree, commit)}", commit)

    async def _mend(self, branch: Branch, trial: Trial, gated: Gated) -> str:
        """Give the failed merge to a worker. Its result is a merge commit with no conflict markers in it."""
        run, repository, name = self._run, self._repository, branch.worker.id
        assert run.plan.resolver and branch.commit
        labelled = next((w for w in run.plan.workers.values() if w.branch and w.untrusted), None)
        label = f"reads the work of {labelled.id}, which is untrusted" if labelled else None
        resolver = replace(run.plan.resolver, untrusted=run.plan.resolver.untrusted or label)
        if why := needs_approval(run.plan, resolver, sandboxed=run.sandbox != "none"):
            raise _Unresolved(f"the resolver would need approval ({why}): merge it by hand")
        parents, conflict, start = [self.tip, branch.commit], trial.conflicts.get(name), trial.tip
        handoffs = [
            Handoff(f"The task of `{name}`, whose work is being merged", prompt.clip(branch.worker.prompt, 20_000))
        ]
        if conflict:
            unresolved = message(f"Merge the work of {name}, with its conflicts", "", {})
            start = await asyncio.to_thread(merge_commit, repository, conflict.tree, parents, unresolved)
            handoffs.append(Handoff("The files in conflict", "\n".join(conflict.paths)))
        else:
            handoffs.append(Handoff("What the gate printed", f"{gated.failure}\n{gated.output}"))
        fingerprint = {"prompt": digest(resolver.prompt, resolver.command, resolver.provider, resolver.model)}
        series = f"resolve-{start[:12]}/{resolver.id}"
        result = await work(run, Assignment(resolver, series, fingerprint, start, handoffs=lambda: handoffs))
        if result.halt:
            raise result.halt
        if result.status != "DONE" or not result.commit:
            raise _Unresolved(f"the resolver failed: {result.reason}")
        paths = conflict.paths if conflict else []
        marked = [path for path in paths if _MARKER.search(repository.read(result.commit, path) or b"")]
        if marked and result.step:
            failure = f"conflict markers remain in {checks.some(marked)}"
            run.record("judged", key=result.step.key, checks=result.step.checks, failure=failure)
            run.mark(resolver.id, "FAILED", failure)
            raise _Unresolved(failure)
        trailers = {
            "Fleet-Worker": resolver.id,
            **({"Fleet-Untrusted": resolver.untrusted} if resolver.untrusted else {}),
        }
        text = message(f"Merge the work of {name}, and resolve it", self.left_out[name], trailers)
        return merge_commit(repository, repository.tree(result.commit), parents, text)


class _Unresolved(Exception):
    pass
