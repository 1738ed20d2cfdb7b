"""What a search knows: its decisions and its best so far, in git, the journal and results.tsv."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, Self, TypeVar

from fleet.engine import halt
from fleet.engine.events import BestScored, HoldoutScored
from fleet.engine.halt import Halt
from fleet.engine.run import Run
from fleet.engine.scope import Scope
from fleet.engine.setup import require_setup
from fleet.spec.plan import Problem, StopWhen
from fleet.tasks.history import Decided, Decision, History
from fleet.tasks.search import noise, results_file
from fleet.tasks.search.evals import Crash, Evals
from fleet.tasks.search.noise import Belief, Rules
from fleet.tasks.search.score import settle
from fleet.tasks.search.units import Unit

T = TypeVar("T")
# Trailers: which eval and check decided, what was then known of the best, and the metric's unit.
EVAL, _CHECK, _BELIEF, _UNIT = "Fleet-Eval", "Fleet-Check", "Fleet-Belief", "Fleet-Unit"


class Incumbent(NamedTuple):
    """The best commit so far, and what is known of its score."""

    commit: str
    belief: Belief


class Ruling(NamedTuple):
    """A decision on a candidate that has yet to be entered in the ledger."""

    decision: Decision
    parent: str  # the commit that it was judged against
    belief: Belief | None = None  # if it was measured: of whichever side won


class Ledger:
    """The record of one search, which all its lanes share."""

    best: Incumbent

    def __init__(self, scope: Scope, problem: Problem, limits: StopWhen, history: History) -> None:
        self.scope, self.run, self.problem, self.limits = scope, scope.run, problem, limits
        self.history, self.evals = history, Evals(scope, problem)
        self.kept = [each for each in history.decided if each.outcome in ("baseline", "keep")]
        target = None if limits.target_metric is None else self.evals.sign * limits.target_metric
        self.rules = Rules(problem.min_gain, problem.eval_repeats, target)
        self._entering = asyncio.Lock()

    @classmethod
    async def open(cls, scope: Scope, problem: Problem, limits: StopWhen, branch: str) -> Self:
        run, ledger = scope.run, cls(scope, problem, limits, await History.load(scope, "attempt", branch))
        await (_past_max_seconds(run, ledger._recall_the_best) if ledger.kept else ledger._measure_the_baseline())
        ledger._report()
        results_file.write_all(ledger.problem.results_file, [_row(each) for each in ledger.history.decided])
        return ledger

    @property
    def metric(self) -> float:
        return self.evals.metric(self.best.belief.score.mean)

    def undecided(self) -> Iterator[int]:
        decided = {each.n for each in self.history.decided}
        return (n for n in range(1, self.limits.max_iterations + 1) if n not in decided)

    def without_a_keep(self, attempts: int) -> bool:
        """Whether that many attempts in a row have brought no gain."""
        return not any(each.outcome in ("baseline", "keep") for each in self.history.decided[-attempts:])

    def best_as_remembered(self, scope: Scope, name: str) -> Incumbent:
        """Return the best as it was when this memo was first asked for, so that a replay asks for the same evals."""
        if not scope.recall(memo := f"{name}-{self.evals.version}"):
            scope.remember(memo, [self.best.commit, self.best.belief.to_json()])
        commit, stored = scope.recall(memo)
        belief = Belief.from_json(stored)
        if commit == self.best.commit:
            belief = replace(belief, score=self.best.belief.score)
        return Incumbent(commit, belief)

    async def recall_the_unit(self) -> None:
        """Find the metric's unit, which format 1 did not record: from an eval's output, or by running the best once."""
        if self.evals.unit:
            return
        commits = [self.history.base, *(each.entry.commit for each in self.kept)]
        known = next((commit for commit in commits if self.evals.has_run(self._baseline_scope(commit), "_eval")), None)
        if known or self.problem.metric_regex:  # without a pattern, the metric is a bare number
            commit = known or self.best.commit
            try:
                await self.evals.scorer(self._baseline_scope(commit), "_eval")()
            except Crash as crash:
                raise self._failure(crash, on_the_base=commit in commits[:2]) from None

    async def enter(self, n: int, ruling: Ruling) -> bool:
        """Record an attempt. Refuses a winner whose parent is no longer the best."""
        async with self._entering:
            keep, current = ruling.decision.outcome == "keep", ruling.parent == self.best.commit
            if keep and not current:
                return False
            decision, belief = ruling.decision, self.best.belief
            if ruling.belief and not current:
                decision = decision._replace(reason=f"{decision.reason} (compared with an earlier best)")
            elif ruling.belief and (keep or ruling.belief.spread or not belief.spread):
                belief = ruling.belief  # unless it would forget the noise that another lane has found
            decided = await self._commit(n, ruling.parent, decision, belief, lands=keep)
            self.best = Incumbent(self.kept[-1].entry.commit, belief)
            self._report()
            results_file.append(self.problem.results_file, _row(decided))
        await self.evals.tidy(self.history.scope(n))
        return True

    async def score_holdout(self) -> None:
        run, commit = self.run, self.best.commit if len(self.kept) > 1 else self.history.base
        try:
            metric = await _past_max_seconds(run, lambda: self.evals.holdout(commit))
            run.record(HoldoutScored(metric, of_baseline=False, loop=self.scope.path))
        except Crash as crash:
            run.notice(f"The best has no holdout score: {crash.with_fix}")

    async def _measure_the_baseline(self) -> None:
        base = self.history.base
        belief = await self._establish(base, None, check="")
        score = self.evals.metric(belief.score.mean)
        first = Decision("baseline", self.run.git.repository.tree(base), "Baseline", metric=score)
        self.best = Incumbent((await self._commit(0, base, first, belief, lands=True)).entry.commit, belief)

    async def _recall_the_best(self) -> None:
        """Restore the best from the last decision. If the check or the eval has changed since, run that again."""
        evals, commit, last = self.evals, self.kept[-1].entry.commit, self.history.decided[-1].entry.trailers
        known = None
        check = None if last[_CHECK] == evals.check_version else ""
        if last[EVAL] == evals.version:
            known = self._recorded_belief()
            evals.unit = Unit.from_json(last[_UNIT]) if _UNIT in last else None
        elif last[_CHECK] == evals.check_version:
            check = evals.version  # `env` or `setup` may be what changed
        self.best = Incumbent(commit, await self._establish(commit, known, check=check))

    def _recorded_belief(self) -> Belief:
        """Return the last decision's belief. Format 1 kept the score only in the decision that made the best."""
        text = self.history.decided[-1].entry.trailers[_BELIEF]
        belief = Belief.from_json(text)
        if '"score"' in text:
            return belief
        since = self.history.decided[self.history.decided.index(self.kept[-1]) :]
        first = next(each for each in since if each.entry.trailers[EVAL] == self.evals.version)
        score = Belief.from_json(first.entry.trailers[_BELIEF]).score
        exact = self.rules.repeats == 1 or (first.outcome == "keep" and not score.spread)
        return replace(belief, score=replace(score, exact=exact))

    async def _establish(self, commit: str, known: Belief | None, *, check: str | None) -> Belief:
        """Run the set-up, check, eval and holdout on `commit`, and return the belief about it.

        A broken one then fails before any attempt is paid for. `check` names the check's run; None skips the check.
        """
        run, evals = self.run, self.evals
        await require_setup(run, "baseline_failed")
        try:
            if check is not None:
                await evals.check(self._baseline_scope(commit).child(check))
            if known:
                belief = await self._settle(commit, known)
            else:
                belief = await noise.baseline(evals.scorer(self._baseline_scope(commit), "_eval"), self.rules)
        except Crash as crash:
            raise self._failure(crash, on_the_base=len(self.kept) <= 1) from None
        try:
            run.record(HoldoutScored(await evals.holdout(self.history.base), of_baseline=True, loop=self.scope.path))
        except Crash as crash:
            raise self._failure(crash, on_the_base=True) from None
        return belief

    async def _settle(self, commit: str, known: Belief) -> Belief:
        """Add runs to the best's score, if a target that was set since it was scored needs them."""
        sample = self.evals.scorer(self._baseline_scope(commit), f"_target-{known.score.runs}")
        score = await settle(known.score, sample, self.rules.target)
        return known if score == known.score else replace(Belief.of(score), drifted=known.drifted)

    def _failure(self, crash: Crash, *, on_the_base: bool) -> Halt:
        """Return the halt that says why no experiment can start, and what to do about it."""
        log = shlex.join(["fleet", "view", str(self.run.plan.root), crash.job])
        if on_the_base:
            reason = (
                f"{crash.with_fix}. It ran on a clean checkout of {self.history.base[:12]}: for a new or changed "
                "file, commit it and run `fleet reset`; for one that git ignores, use `copy` or `setup`"
            )
            if len(self.kept) > 1:
                reason += ". A reset starts the loop again, without the changes that it has kept"
        else:
            best = self.kept[-1]
            reason = (
                f"on the best so far (attempt {best.n}, {best.entry.commit[:12]}), {crash.with_fix}. If the plan is "
                "wrong, correct fleet.json and run again; if the kept work is, `fleet reset` starts again without it"
            )
        return halt.failed("baseline_failed", f"{reason}. Read its log: {log}")

    def _baseline_scope(self, commit: str) -> Scope:
        """Return the scope of jobs on this commit that belong to no experiment."""
        return self.history.scope(0).child(commit[:12]).on(commit)

    async def _commit(self, n: int, parent: str, decision: Decision, belief: Belief, *, lands: bool) -> Decided:
        versions = {EVAL: self.evals.version, _CHECK: self.evals.check_version}
        trailers = {**decision.trailers, **versions, _BELIEF: belief.to_json()}
        if self.evals.unit:
            trailers[_UNIT] = self.evals.unit.to_json()
        if n:
            trailers |= self.run.plan.workers["experiment"].label_trailer
        decided = await self.history.decide(n, parent, decision._replace(trailers=trailers), lands=lands)
        if lands:
            self.kept.append(decided)
        return decided

    def _report(self) -> None:
        """Tell the journal the best's score, and the user if it cannot be compared with the baseline's."""
        run, belief, score = self.run, self.best.belief, self.best.belief.score
        same_eval = self.kept[0].entry.trailers[EVAL] == self.evals.version
        run.record(BestScored(self.metric, score.spread, score.runs, same_eval and not belief.drifted, self.scope.path))
        if not same_eval:
            run.notice("The eval has changed, and the best was measured again. The baseline is the old eval's.")
        elif belief.drifted:
            run.notice(
                "The eval has drifted since the baseline, so the two scores do not show the gain. "
                "Each keep's reason has the gain that was measured side by side."
            )


async def _past_max_seconds(run: Run, measure: Callable[[], Awaitable[T]]) -> T:
    """Measure even if time is up: `max_seconds` ends the experiments, but what is reported must be measured."""
    out_of_time = None
    try:
        while True:
            if run.slots.halted and run.slots.halted.stop.stop_reason == "max_seconds":
                out_of_time, run.slots.halted = run.slots.halted, None
            try:
                return await measure()
            except Halt as halted:
                if halted.stop.stop_reason != "max_seconds":
                    raise
    finally:
        if out_of_time:
            run.slots.halt(out_of_time)


def _row(each: Decided) -> str:
    return results_file.row(each.entry.commit[:12], each.metric, each.outcome, each.entry.subject)
