"""The task of `fleet ship`: it merges the result with a commit of the user's, tests that, and can have it mended."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.base.text import some
from fleet.engine.events import Combined
from fleet.engine.scope import Result, Scope
from fleet.repo.merges import TreeMerge, merge_commit
from fleet.repo.messages import message
from fleet.spec.holdout import holdout_files
from fleet.spec.plan import Problem, Worker
from fleet.tasks import merging, resolver
from fleet.tasks.rounds import Verdict
from fleet.tasks.ship_gate import ShipGate, set_up_on, setup_start

_OUTPUT_KEPT = 2000  # characters from the end of what a failed test printed
_SIDES = (
    "`HEAD^1` is the repository as it is now, and `HEAD^2` is the fleet's finished work; `git log` tells what each "
    "was for."
)
_CONFLICT = f"""\
Resolve the conflicts between the fleet's finished work and what the repository has gained since that work began.

Your working directory holds the merge, already committed with its conflict markers. {_SIDES} Keep the intent of \
both, and remove every marker. A file that one side deleted, or a binary file, has no markers: decide what should \
become of it. To leave such a file as it is, put the line `keep: PATH` in your final message."""
_BROKEN = f"""\
Make the tests pass with the fleet's finished work merged into the repository as it is now.

Your working directory holds that merge. {_SIDES} Find out why they fail together, and mend that. Keep the intent of \
both: do not undo either, and do not weaken or remove a test."""


class ShipRequest(NamedTuple):
    """What is to be combined. The changes from `since` to `result` are applied to `onto`."""

    result: str
    since: str  # the base, or an earlier result that `onto` holds as it was shipped
    onto: str
    onto_name: str
    authors: Sequence[Worker]  # whose work is in the result
    checked: Sequence[Worker]  # whose `check` is to run again
    resolve: bool


class _Merged(NamedTuple):
    commit: str  # with conflict markers, if there are conflicts
    merge: TreeMerge

    @property
    def conflicts(self) -> list[str]:
        return self.merge.conflicts


async def combine(scope: Scope, request: ShipRequest, problem: Problem | None) -> Result:
    """Find files that hold both sides and pass the plan's tests, and record them. No branch moves."""
    gate = ShipGate(scope, request.checked, problem, request.result, request.onto)
    resolver.stand_by(scope.run)
    with set_up_on(scope.run, await asyncio.to_thread(setup_start, scope.run, request.onto)):
        return await _Combination(scope, request, gate, problem).find()


class _Combination:
    def __init__(self, scope: Scope, request: ShipRequest, gate: ShipGate, problem: Problem | None) -> None:
        self._scope, self._request, self._gate, self._problem = scope.child("ship"), request, gate, problem
        self._run, self._repository = scope.run, scope.run.git.repository
        self._memo = f"resolved-{request.since}"

    async def find(self) -> Result:
        """Try a resolution that is paid for already, then a plain merge, and then the resolver."""
        request, repository = self._request, self._repository
        if stored := self._scope.recall(self._memo):
            result, resolution = stored
            then = repository.info(resolution).parents[0]
            merged = await self._merge(resolution, then, request.onto)
            if not merged.conflicts and result != request.result:
                merged = await self._merge(request.result, result, merged.commit)
            if not merged.conflicts and (await self._test(merged.commit)).passed:
                return self._found(merged.commit, resolution)
        merged = await self._merge(request.result, request.since, request.onto)
        verdict = Verdict() if merged.conflicts else await self._test(merged.commit)
        if verdict.passed and not merged.conflicts:
            return self._found(merged.commit, None)
        reason = f"with the result on {request.onto_name}, {verdict.reason}"
        if merged.conflicts:
            reason = f"the result conflicts with {request.onto_name}, in {some(merged.conflicts)}{merged.merge.cause}"
        if request.resolve:
            try:
                return self._found(resolution := await self._resolve(merged, verdict), resolution)
            except resolver.Unresolved as why:
                reason += f"; it was not resolved, since {why}"
        output = (verdict.feedback or merged.merge.output)[-_OUTPUT_KEPT:]
        self._run.record(Combined(request.result, request.onto, None, output=output))
        return Result("FAILED", reason, stop_reason="merge_incomplete")

    async def _merge(self, work: str, since: str, onto: str) -> _Merged:
        """Apply the changes from `since` to `work` to `onto`."""
        request, repository = self._request, self._repository
        sides = [onto, work]
        if onto != request.onto or not all(repository.is_ancestor(since, side) for side in sides):
            # Stand-ins make `since` the merge base, so that what the user has dropped since does not come back.
            sides = [merge_commit(repository, repository.tree(side), [since], "Stand-in\n") for side in sides]
        merge = await merging.merge(self._run, *sides)
        text = message("Merge the fleet's work" + (", with its conflicts" if merge.conflicts else ""), "", {})
        return _Merged(merge_commit(repository, merge.tree, [request.onto, request.result], text), merge)

    async def _test(self, commit: str) -> Verdict:
        changes_nothing = self._repository.tree(commit) == self._repository.tree(self._request.onto)
        return Verdict() if changes_nothing else await self._gate.judge(commit)

    async def _resolve(self, merged: _Merged, verdict: Verdict) -> str:
        request, plan = self._request, self._run.plan
        task = _CONFLICT if merged.conflicts else _BROKEN
        if commands := self._gate.commands:
            task += "\n\nYour result must pass " + some([f"`{each}`" for each in commands], 20, 2000)
        hidden: tuple[Path, ...] = ()
        if self._problem:
            holdout = holdout_files(self._problem, plan.root, plan.workspace, plan.access)
            hidden = (*holdout.outside, *holdout.inside)
        conflict = merged.merge if merged.conflicts else None
        trouble = resolver.Trouble(task, request.authors, conflict, verdict, hidden, must_decide=True)
        tree, report, trailers = await resolver.mend(self._scope.on(merged.commit), trouble, self._gate.judge)
        # The last parent is what the resolver started from, so that its own changes can be shown.
        text = message(f"Adapt the work to {request.onto_name}", report, trailers)
        commit = merge_commit(self._repository, tree, [request.onto, merged.commit], text)
        self._scope.remember(self._memo, [request.result, commit])
        return commit

    def _found(self, commit: str, resolution: str | None) -> Result:
        request = self._request
        self._run.record(Combined(request.result, request.onto, commit, self._gate.passed, resolution=resolution))
        return Result("DONE", commit=commit)
