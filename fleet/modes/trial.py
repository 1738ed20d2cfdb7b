"""Deciding one autoresearch attempt: its scope, its correctness, and whether it truly beats the best."""

import asyncio
import json
from typing import NamedTuple

from fleet.engine.run import Run
from fleet.engine.state import Outcome
from fleet.modes import checks, noise
from fleet.modes.evals import Crash, Evals
from fleet.modes.experiments import Experiments
from fleet.modes.history import Decision
from fleet.modes.noise import Belief
from fleet.spec.plan import Problem
from fleet.workspace.combine import merge_commit


class Incumbent(NamedTuple):
    commit: str
    belief: Belief


class Trial:
    """An attempt's work, as a commit on the incumbent that it is measured against."""

    def __init__(self, run: Run, problem: Problem, evals: Evals, n: int, scope: str, against: Incumbent) -> None:
        self._run, self._problem, self._evals, self._repository = run, problem, evals, run.git.repository
        self._n, self._scope = n, scope
        self.against = against
        self.description = f"Attempt {n}"
        self._commit = against.commit
        self._tree = self._repository.tree(against.commit)

    async def take(self, commit: str | None, message: str) -> None:
        """The agent's work, less whatever it wrote to the results file."""
        self.description = next(
            (line.strip("# ") for line in message.splitlines() if line.strip("# ")), self.description
        )
        results, top = self._problem.results_file, self._repository.top
        dropped = [str(results.relative_to(top))] if results.is_relative_to(top) else []
        if commit and commit != self.against.commit:
            await self._become(await asyncio.to_thread(self._repository.restore, commit, self.against.commit, dropped))

    async def move_onto(self, best: Incumbent) -> Decision | None:
        """Apply a winner to a best that has changed meanwhile. Returns a discard if they conflict."""
        applied = await asyncio.to_thread(self._repository.apply, self._commit, best.commit)
        if applied.conflicts:
            return self.decision("discard", f"it conflicts with a newer best, in {checks.some(applied.conflicts)}")
        self.against = best
        await self._become(applied.tree)
        return None

    async def judge(self, experiments: Experiments) -> tuple[Decision, Belief]:
        """The decision, and what is then known of whichever side won."""
        belief = self.against.belief
        changes = await asyncio.to_thread(self._repository.changes, self.against.commit, self._tree)
        if not changes:
            return self.decision("discard", "it changed nothing"), belief
        if forbidden := experiments.forbidden([change.path for change in changes]):
            rejected = self.decision("rejected", f"it changed {checks.some(forbidden)}, which it may not")
            return rejected._replace(
                trailers={"Fleet-Rejected": json.dumps([path[-80:] for path in forbidden[:10]])}
            ), belief
        try:
            judged = await self._measure()
        except Crash as crash:
            return self.decision("crash", str(crash))._replace(body=crash.output), belief
        decision = self.decision("keep" if judged.keep else "discard", judged.reason)
        return decision._replace(metric=self._evals.sign * judged.metric + 0.0), judged.belief

    def decision(self, outcome: Outcome, reason: str) -> Decision:
        return Decision(outcome, self._tree, self.description, reason)

    async def _measure(self) -> noise.Judgement:
        evals, series = self._evals, f"{self._scope}/{self._commit[:12]}"
        await evals.check(series, self._commit, self._n)
        sides = {
            "candidate": evals.scorer(f"{series}/_candidate", self._commit, self._n),
            "incumbent": evals.scorer(f"{series}/_incumbent", self.against.commit, self._n),
        }
        problem = self._problem
        return await noise.judge(
            lambda side: sides[side](), self.against.belief, problem.min_gain, problem.eval_repeats
        )

    async def _become(self, tree: str) -> None:
        self._tree = tree
        self._commit = await asyncio.to_thread(
            merge_commit, self._repository, tree, [self.against.commit], "Candidate\n"
        )
