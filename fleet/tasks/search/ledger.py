"""What a search knows: its decisions and its best so far, in git, the journal and results.tsv."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from fleet.engine.events import BestScored, HoldoutScored, LimitsSet, Tried
from fleet.engine.halt import Halt
from fleet.engine.run import Run
from fleet.engine.scope import Scope
from fleet.spec.plan import Lane, Problem, StopWhen
from fleet.tasks.history import TRIED, Decided, Decision, History
from fleet.tasks.search import record, results_file
from fleet.tasks.search.artifacts import KeptArtifacts
from fleet.tasks.search.constraints import Limits
from fleet.tasks.search.evals import Crash, Evals
from fleet.tasks.search.noise import Belief, Rules
from fleet.tasks.search.notes import Notes
from fleet.tasks.search.record import EVAL, Body
from fleet.tasks.search.starting_point import StartingPoint

T = TypeVar("T")


class Incumbent(NamedTuple):
    """The best commit so far, and what is known of its score."""

    commit: str
    belief: Belief


class Ruling(NamedTuple):
    """A decision on a candidate that has yet to be entered in the ledger."""

    decision: Decision
    parent: str  # the commit that it was judged against
    belief: Belief | None = None  # if it was measured: of whichever side won
    artifacts: Path | None = None  # what its first eval wrote, if that is to be saved with a keep


def try_memo(index: int) -> str:
    """Return the name of the memo that holds the number of the attempt which one of the user's tries became."""
    return f"try-{index}"


class Ledger:
    """The record of one search, which all its lanes share."""

    best: Incumbent

    def __init__(self, scope: Scope, problem: Problem, limits: StopWhen, history: History) -> None:
        self.scope, self.run, self.problem, self.limits = scope, scope.run, problem, limits
        self.history, self.evals = history, Evals(scope, problem)
        self.kept, self.notes, self.constraints = history.kept(), Notes(scope, history), Limits()
        self.under_way: dict[int, str] = {}  # what is known of each attempt that is not decided yet
        target = None if limits.target_metric is None else self.evals.sign * limits.target_metric
        self.rules = Rules(problem.min_gain, problem.eval_repeats, target)
        self._start = StartingPoint(scope, problem, self.rules, history, self.evals)
        self._artifacts = KeptArtifacts(scope, history, problem.keep_artifacts)
        self._tries = {each.n for each in history.decided if TRIED in each.entry.trailers}
        self._entering = asyncio.Lock()

    @classmethod
    async def open(cls, scope: Scope, problem: Problem, limits: StopWhen, branch: str) -> Self:
        run, ledger = scope.run, cls(scope, problem, limits, await History.load(scope, "attempt", branch))
        await (_past_max_seconds(run, ledger._recall_the_best) if ledger.kept else ledger._measure_the_baseline())
        await asyncio.to_thread(ledger.notes.load)
        await ledger._artifacts.load()
        for decided in ledger.history.decided:  # a crash may have come before this
            await ledger.evals.tidy(ledger.history.scope(decided.n))
        bounds = [(each.metric, each.is_max, ledger.constraints.limit(each)) for each in problem.constraints]
        run.record(LimitsSet(bounds, scope.path))
        ledger._report()
        results_file.write_all(problem, ledger.history.decided)
        return ledger

    @property
    def metric(self) -> float:
        return self.evals.metric(self.best.belief.score.mean)

    def number_the_tries(self) -> dict[int, Tried]:
        """Return the user's changes that are not decided yet. Each has the next number, and keeps it."""
        loop, numbered = self.run.state.loops[self.scope.path], dict[int, Tried]()
        for index, tried in enumerate(loop.tries):
            if not self.scope.recall(memo := try_memo(index)):
                self.scope.remember(memo, 1 + max([*loop.steps, *loop.iterations, *numbered]))
            numbered[self.scope.recall(memo)] = tried
        self._tries |= set(numbered)
        return {n: tried for n, tried in numbered.items() if n not in loop.iterations}

    def undecided(self) -> Iterator[tuple[int, Lane]]:
        """Yield the number of each experiment that is left, with the lane whose turn it is. A try uses none of them."""
        decided = {each.n for each in self.history.decided}
        numbers = itertools.islice((n for n in itertools.count(1) if n not in self._tries), self.limits.max_iterations)
        return (turn for turn in zip(numbers, itertools.cycle(self.problem.lanes)) if turn[0] not in decided)

    def without_a_keep(self, attempts: int) -> bool:
        """Whether that many of the agents' attempts in a row have brought no gain. A rewind starts the count again."""
        since = itertools.takewhile(lambda each: each != self.kept[-1], reversed(self.history.since_the_rewind))
        return len(list(itertools.islice(filter(record.is_agents, since), attempts))) == attempts

    def best_as_remembered(self, scope: Scope, name: str, *, afresh: bool = False) -> Incumbent:
        """Return the best as it was when this memo was first asked for, so that a replay asks for the same evals."""
        rewinds = len(self.history.rewinds)
        memo = f"{name}-{self.evals.version}" + (f"-rewound{rewinds}" if rewinds else "")
        if not (known := scope.recall(memo)) or (afresh and known[0] != self.best.commit):
            scope.remember(memo, [self.best.commit, self.best.belief.to_json()])
        commit, stored = scope.recall(memo)
        belief = Belief.from_json(stored)
        if commit == self.best.commit:
            belief = replace(belief, score=self.best.belief.score)
        return Incumbent(commit, belief)

    async def recall_the_unit(self) -> None:
        """Make sure that the metric's unit is known, before a candidate is measured."""
        if not (self.evals.unit or self.problem.metric):
            await self.run.shared(self.scope.key("unit"), self._start.find_the_unit)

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
            decided = await self._commit(n, ruling._replace(decision=decision), belief, lands=keep)
            self.best = Incumbent(self.kept[-1].entry.commit, belief)
            self._report()
            results_file.append(self.problem, decided)
            self.under_way.pop(n, None)
        await asyncio.to_thread(self.notes.tidy, n)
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
        belief, self.constraints, runs = await self._start.measure()
        base, score, body = self.history.base, self.evals.metric(belief.score.mean), Body("", runs.output).text
        tree = self.run.git.repository.tree(base)
        first = Decision("baseline", tree, "Baseline", body=body, metric=score, metrics=runs.summary(score))
        decided = await self._commit(0, Ruling(first, base, artifacts=runs.artifacts), belief, lands=True)
        self.best = Incumbent(decided.entry.commit, belief)

    async def _recall_the_best(self) -> None:
        belief, self.constraints = await self._start.recall()
        self.best = Incumbent(self.kept[-1].entry.commit, belief)

    async def _commit(self, n: int, ruling: Ruling, belief: Belief, *, lands: bool) -> Decided:
        run, decision = self.run, ruling.decision
        trailers = {**decision.trailers, **self._start.trailers(belief, self.constraints)}
        if n:
            trailers |= run.plan.workers[self.problem.lanes[0].worker].label_trailer
            trailers |= await asyncio.to_thread(self.notes.take_in, n)
        if lands and ruling.artifacts:
            trailers |= await self._artifacts.save(n, ruling.artifacts)
        decided = await self.history.decide(n, ruling.parent, decision._replace(trailers=trailers), lands=lands)
        if lands:
            self.kept.append(decided)
        await self._artifacts.prune(self.history.decided if lands else [decided])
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
