"""Deciding one attempt: whether its change is allowed, passes the check, keeps to the constraints, and truly gains."""

import asyncio
import math
from collections.abc import Callable

from fleet.base.text import some
from fleet.engine.events import Outcome
from fleet.engine.scope import Scope
from fleet.repo.merges import merge_commit
from fleet.tasks.history import TRIED, Decision
from fleet.tasks.search import constraints, record
from fleet.tasks.search.change import Work, description, screen
from fleet.tasks.search.evals import Crash
from fleet.tasks.search.ledger import Incumbent, Ledger, Ruling
from fleet.tasks.search.noise import Judgement
from fleet.tasks.search.record import Body
from fleet.tasks.search.runs import Runs
from fleet.tasks.search.score import exceeds, mean

_BEYOND_NOISE = 3  # standard errors


class Candidate:
    """An attempt's work, as a commit on the incumbent that it is measured against."""

    def __init__(self, ledger: Ledger, n: int, scope: Scope, *, afresh: bool = False) -> None:
        """`afresh` forgets the best that an earlier start of this attempt was to be measured against."""
        self._ledger, self._n, self._scope = ledger, n, scope
        self._problem, self._repository = ledger.problem, ledger.run.git.repository
        self._against = ledger.best_as_remembered(scope, "against", afresh=afresh)
        self._parent = self._commit = self._tree = self._against.commit
        self._work = Work(self._parent, self._parent)
        self._description, self._remarks, self._files = "", list[str](), list[str]()

    async def decide(self, work: Work) -> None:
        """Judge the work, and enter the decision in the ledger."""
        ledger, ruling = self._ledger, await self._judge(work)
        while not await ledger.enter(self._n, ruling):  # it beat a best that has since been beaten
            ruling = await self._judge_on(ledger.best_as_remembered(self._scope, f"onto-{ledger.best.commit}"))

    async def _judge(self, work: Work) -> Ruling:
        tree, changed, dropped, forbidden = await asyncio.to_thread(screen, self._repository, self._problem, work)
        self._work, self._files, self._description = work, changed, description(work, changed, self._n)
        self._remarks = [work.remark] if work.remark else []
        self._remarks += [f"fleet dropped the new {some(dropped)}, outside mutable_files"] if dropped else []
        self._ledger.under_way[self._n] = f"being measured: {self._description} [{some(changed, 4, 60)}]"
        await self._set_candidate(tree, work.start)
        if work.failure:
            return self._ruling("crash", work.failure)
        if not changed:
            return self._ruling("discard", "it changed nothing")
        if forbidden:
            ruling = self._ruling("rejected", f"it changed {some(forbidden)}, which it may not")
            trailers = {**ruling.decision.trailers, record.REJECTED: record.as_list(forbidden)}
            return ruling._replace(decision=ruling.decision._replace(trailers=trailers))
        # These differ for a change of the user's, and if the eval has changed or the loop was rewound since it began.
        if self._against.commit != work.start:
            return await self._judge_on(self._against)
        return await self._measure()

    async def _judge_on(self, best: Incumbent) -> Ruling:
        """Apply the change to another best, and measure that as it stands."""
        applied = await asyncio.to_thread(self._repository.cherry_pick, self._commit, best.commit)
        whom = "the best" if TRIED in self._work.trailers else "a newer best"
        if applied.conflicts:
            return self._ruling("discard", f"it conflicts with {whom}, in {some(applied.conflicts)}")
        self._against = best
        await self._set_candidate(applied.tree, best.commit)
        if applied.tree == await asyncio.to_thread(self._repository.tree, best.commit):
            return self._ruling("discard", f"{whom} has the same change")
        return await self._measure()

    async def _measure(self) -> Ruling:
        ledger, scope = self._ledger, self._scope.child(self._commit[:12]).on(self._commit)
        evals, against = ledger.evals, self._against
        runs = evals.runs(scope, "_candidate", sets_unit=False, keeps_artifacts=True)
        incumbent = evals.runs(scope.on(against.commit), "_incumbent", blame="not its own fault: on the best so far, ")
        baseline = evals.runs(scope.on(ledger.history.base), "_baseline", blame="not its own fault: on the baseline, ")
        try:
            await evals.check(scope)
            judged, broken = await constraints.judge(
                runs, incumbent, baseline, against.belief, ledger.rules, ledger.constraints
            )
        except Crash as crash:
            return self._ruling("crash", crash.with_fix, crash.output)
        if not judged:
            return self._measured("discard", f"it breaks a constraint: {broken}", runs, mean(runs.scores))
        reason = explain(judged, against.belief.score.mean, self._problem.min_gain, evals.metric)
        if judged.keep and broken:
            return self._measured("discard", f"it breaks a constraint: {broken} (but is {reason})", runs, judged.metric)
        reason += f"; it also breaks a constraint: {broken}" if broken else ""
        ruling = self._measured("keep" if judged.keep else "discard", reason, runs, judged.metric)
        return ruling._replace(belief=judged.belief)

    def _measured(self, outcome: Outcome, reason: str, runs: Runs, score: float) -> Ruling:
        ruling, metric = self._ruling(outcome, reason, runs.output), self._ledger.evals.metric(score)
        decision = ruling.decision._replace(metric=metric, metrics=runs.summary(metric))
        return ruling._replace(decision=decision, artifacts=runs.artifacts)

    def _ruling(self, outcome: Outcome, reason: str, output: str = "") -> Ruling:
        body, reason = Body(self._work.message, output).text, "; ".join([reason, *self._remarks])
        trailers = {**self._work.trailers, **({record.FILES: record.as_list(self._files)} if self._files else {})}
        return Ruling(Decision(outcome, self._tree, self._description, reason, body, trailers=trailers), self._parent)

    async def _set_candidate(self, tree: str, parent: str) -> None:
        self._tree, self._parent = tree, parent
        self._commit = await asyncio.to_thread(merge_commit, self._repository, tree, [parent], "Candidate\n")


def explain(judged: Judgement, best: float, min_gain: float, metric: Callable[[float], float]) -> str:
    """Return the reason for a judgement, in words that agree with the numbers beside them.

    `best` is the incumbent's reported score, and `metric` turns a score into the number that the eval prints.
    """
    candidate = judged.metric if judged.paired is None else judged.paired
    gain = candidate - judged.against
    if not judged.error:
        return _explain_without_noise(gain, judged.keep, min_gain)
    decimals = 2 - int(math.frexp(judged.error)[1] * math.log10(2))  # further decimals are noise
    ours, theirs, score = (round(metric(each), decimals) for each in (candidate, judged.against, best))
    figures = f"{ours:.15g} against {theirs:.15g} for the best"
    if theirs != score:
        figures += f" in its latest runs (its score is {score:.15g})"
    if judged.keep:
        verdict = f"better by {gain:.4g} ± {judged.error:.2g}" + ("" if judged.paired is None else " side by side")
    elif abs(gain) <= _BEYOND_NOISE * judged.error:
        verdict = "within the noise"
    elif gain < 0:
        verdict = f"worse by {-gain:.4g}" if judged.metric < best else "no gain, as the eval has drifted"
    elif min_gain and not exceeds(gain - _BEYOND_NOISE * judged.error, min_gain):
        verdict = f"no clear gain above min_gain ({min_gain:g})"
    else:
        verdict = "not confirmed, so it may be noise"
    return f"{verdict}: {figures}"


def _explain_without_noise(gain: float, keep: bool, min_gain: float) -> str:
    if gain <= 0:
        return f"worse by {-gain:.4g}" if gain else "no better"
    return f"better by {gain:.4g}" + ("" if keep else f", which does not exceed min_gain ({min_gain:g})")
