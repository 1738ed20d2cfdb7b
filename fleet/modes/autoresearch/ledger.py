"""What an autoresearch loop knows: its decisions and its best so far, in git, the journal and results.tsv."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple, Self, TypeVar

from fleet.engine import halt
from fleet.engine.halt import Halt
from fleet.engine.run import Run
from fleet.engine.setup import require_setup
from fleet.modes.autoresearch import noise, results_file
from fleet.modes.autoresearch.evals import Crash, Evals
from fleet.modes.autoresearch.noise import Belief
from fleet.modes.history import Decided, Decision, History

T = TypeVar("T")
# Trailers: which eval and check decided, and what was then known of the best.
EVAL, _CHECK, _BELIEF = "Fleet-Eval", "Fleet-Check", "Fleet-Belief"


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
        try:
            if ledger.history.decided:
                await _despite_the_clock(run, ledger._recall_the_best)
            else:
                await ledger._measure_the_baseline()
        except Crash as crash:
            raise halt.failed("baseline_failed", ledger._explain(crash)) from None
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
        await self.evals.tidy(self.history.scope(n))
        return True

    async def score_holdout(self) -> None:
        run, commit = self.run, self.best.commit if len(self.kept) > 1 else self.run.git.base
        try:
            run.record("best", holdout=await _despite_the_clock(run, lambda: self.evals.holdout(commit)))
        except Crash as crash:
            run.notice(f"The best has no holdout score: {crash}")

    def _explain(self, crash: Crash) -> str:
        """Why no attempt can start. Until one has been made, a reset loses nothing."""
        sentences = [str(crash), crash.fix, f"`fleet view ROOT {crash.job}` shows its log"]
        if len(self.history.decided) <= 1:
            sentences.append(
                f"It ran on a clean checkout of {self.run.git.base[:12]}: for a new or changed file, commit it and "
                "run `fleet reset`; for one that git ignores, use `copy` or `setup`"
            )
        return ". ".join(filter(None, sentences))

    async def _measure_the_baseline(self) -> None:
        git = self.run.git
        belief = await self._establish(git.base, None, checked=False)
        first = Decision("baseline", git.repository.tree(git.base), "Baseline", metric=self.evals.metric(belief.mean))
        self.best = Incumbent((await self._commit(0, git.base, first, belief, lands=True)).entry.commit, belief)

    async def _recall_the_best(self) -> None:
        """As the last decision knew it, unless the check or the eval has changed since."""
        evals, commit = self.evals, self.kept[-1].entry.commit
        first, last = self.history.decided[0].entry.trailers, self.history.decided[-1].entry.trailers
        known = Belief.from_json(last[_BELIEF]) if last[EVAL] == evals.version else None
        self.best = Incumbent(commit, await self._establish(commit, known, checked=last[_CHECK] == evals.check_version))
        if first[EVAL] != evals.version:
            self.run.notice("The eval has changed, and the best was measured again. The baseline is the old eval's.")

    async def _establish(self, commit: str, known: Belief | None, *, checked: bool) -> Belief:
        """Run whatever attempts will depend on, so that none is paid for in vain."""
        run, evals, series = self.run, self.evals, f"{self.history.scope(0)}/{commit[:12]}"
        await require_setup(run, "baseline_failed")
        if not checked:
            await evals.check(series, commit, 0)
        belief = known or await noise.baseline(evals.scorer(f"{series}/_eval", commit, 0), self.problem.eval_repeats)
        run.record("best", baseline_holdout=await evals.holdout(run.git.base))
        return belief

    async def _commit(self, n: int, parent: str, decision: Decision, belief: Belief, *, lands: bool) -> Decided:
        versions = {EVAL: self.evals.version, _CHECK: self.evals.check_version}
        trailers = {**decision.trailers, **versions, _BELIEF: belief.to_json()}
        if n and (label := self.run.plan.workers["experiment"].untrusted):
            trailers["Fleet-Untrusted"] = label
        decided = await self.history.decide(n, parent, decision._replace(trailers=trailers), lands=lands)
        if lands:
            self.kept.append(decided)
        return decided

    def _report(self) -> None:
        belief = self.best.belief
        self.run.record("best", metric=self.metric, spread=belief.spread, runs=belief.runs, holdout=None)


async def _despite_the_clock(run: Run, measure: Callable[[], Awaitable[T]]) -> T:
    """`max_seconds` ends the attempts. What is reported of them must still be measured."""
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
