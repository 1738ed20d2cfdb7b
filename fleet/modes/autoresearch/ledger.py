"""What an autoresearch loop knows: its decisions and its best so far, in git, the journal and results.tsv."""

import asyncio
from collections.abc import Iterator
from typing import NamedTuple, Self

from fleet.engine import halt
from fleet.engine.halt import Halt
from fleet.engine.run import Run
from fleet.engine.setup import require_setup
from fleet.modes.autoresearch import noise, results_file
from fleet.modes.autoresearch.evals import Crash, Evals
from fleet.modes.autoresearch.noise import Belief
from fleet.modes.history import Decided, Decision, History

EVAL, _BELIEF = "Fleet-Eval", "Fleet-Belief"  # trailers: which eval decided, and what it then knew of the best


class Incumbent(NamedTuple):
    commit: str
    belief: Belief


class Ruling(NamedTuple):
    decision: Decision
    parent: str  # the commit that it was judged against
    belief: Belief | None = None  # if it was measured: of whichever side won


class Ledger:
    best: Incumbent

    def __init__(self, run: Run, history: History) -> None:
        assert run.plan.problem and run.plan.stop_when
        self.run, self.problem, self.limits = run, run.plan.problem, run.plan.stop_when
        self.history, self.evals = history, Evals(run, run.plan.problem)
        self.kept = [each for each in history.decided if each.outcome in ("baseline", "keep")]
        self._entering = asyncio.Lock()

    @classmethod
    async def open(cls, run: Run) -> Self:
        ledger = cls(run, await History.load(run, "attempt"))
        await require_setup(run, "baseline_failed")
        try:
            await ledger._establish_the_best()
        except Crash as crash:
            raise halt.failed("baseline_failed", f"{crash}. `fleet view ROOT {crash.job}` shows its log") from None
        ledger._report()
        results_file.write_all(ledger.problem.results_file, [_row(each) for each in ledger.history.decided])
        return ledger

    @property
    def metric(self) -> float:
        return self.evals.metric(self.best.belief.mean)

    def undecided(self) -> Iterator[int]:
        decided = {each.n for each in self.history.decided}
        return (n for n in range(1, self.limits.max_iterations + 1) if n not in decided)

    def without_a_keep(self, attempts: int) -> bool:
        """Whether that many attempts in a row have brought no gain."""
        return not any(each.outcome in ("baseline", "keep") for each in self.history.decided[-attempts:])

    def pin_best(self, key: str) -> Incumbent:
        """The best as it was when this was first asked of this eval, so that a replay asks for the same runs."""
        pins, key = self.run.state.pins, f"{key}-{self.evals.version}"
        if key not in pins:
            self.run.record("pin", key=key, value=[self.best.commit, self.best.belief.to_json()])
        return Incumbent(pins[key][0], Belief.from_json(pins[key][1]))

    async def enter(self, n: int, ruling: Ruling) -> bool:
        """Record an attempt. Refuses a winner whose parent is no longer the best."""
        async with self._entering:
            keep, current = ruling.decision.outcome == "keep", ruling.parent == self.best.commit
            if keep and not current:
                return False
            belief = ruling.belief if current and ruling.belief else self.best.belief
            decided = await self._commit(n, ruling.parent, ruling.decision, belief, lands=keep)
            self.best = Incumbent(self.kept[-1].entry.commit, belief)
            self._report()
            results_file.append(self.problem.results_file, _row(decided))
            return True

    async def score_holdout(self) -> None:
        """It is due however the loop ended, even if that was for lack of time."""
        run, commit = self.run, self.best.commit if len(self.kept) > 1 else self.run.git.base
        while True:
            if run.slots.halted and run.slots.halted.stop.stop_reason == "max_seconds":
                run.slots.halted = None
            try:
                return run.record("best", holdout=await self.evals.holdout(commit))
            except Crash as crash:
                return run.notice(f"The best has no holdout score: {crash}")
            except Halt as halted:
                if halted.stop.stop_reason != "max_seconds":
                    raise

    async def _establish_the_best(self) -> None:
        """Measure the baseline; or the best so far, if the eval has changed since the last decision."""
        run, evals, decided = self.run, self.evals, self.history.decided
        commit = self.kept[-1].entry.commit if self.kept else run.git.base
        if decided and decided[-1].entry.trailers[EVAL] == evals.version:
            belief = Belief.from_json(decided[-1].entry.trailers[_BELIEF])
        else:
            series = f"{self.history.scope(0)}/{commit[:12]}"
            await evals.check(series, commit, 0)
            belief = await noise.baseline(evals.scorer(f"{series}/_eval", commit, 0), self.problem.eval_repeats)
        run.record("best", baseline_holdout=await evals.holdout(run.git.base))
        if not decided:
            first = Decision("baseline", run.git.repository.tree(commit), "Baseline", metric=evals.metric(belief.mean))
            commit = (await self._commit(0, commit, first, belief, lands=True)).entry.commit
        elif decided[0].entry.trailers[EVAL] != evals.version:
            run.notice("The eval has changed, and the best was measured again. The baseline's score is the old eval's.")
        self.best = Incumbent(commit, belief)

    async def _commit(self, n: int, parent: str, decision: Decision, belief: Belief, *, lands: bool) -> Decided:
        trailers = {**decision.trailers, EVAL: self.evals.version, _BELIEF: belief.to_json()}
        if n and (label := self.run.plan.workers["experiment"].untrusted):
            trailers["Fleet-Untrusted"] = label
        decided = await self.history.decide(n, parent, decision._replace(trailers=trailers), lands=lands)
        if lands:
            self.kept.append(decided)
        return decided

    def _report(self) -> None:
        belief = self.best.belief
        self.run.record("best", metric=self.metric, spread=belief.spread, runs=belief.runs, holdout=None)


def _row(each: Decided) -> str:
    return results_file.row(each.entry.commit[:12], each.metric, each.outcome, each.entry.subject)
