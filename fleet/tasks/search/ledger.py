"""What a search knows: its decisions and its best so far, in git, the journal and results.tsv."""

import asyncio
import itertools
import shlex
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from fleet.base.digest import digest
from fleet.engine import halt
from fleet.engine.events import BestScored, HoldoutScored, Tried
from fleet.engine.halt import Halt
from fleet.engine.run import Run
from fleet.engine.scope import Scope
from fleet.engine.setup import require_setup
from fleet.spec.plan import Lane, Problem, StopWhen
from fleet.tasks.history import Decided, Decision, History, json_in, json_trailers
from fleet.tasks.search import artifacts, noise, record, results_file
from fleet.tasks.search.constraints import Limits
from fleet.tasks.search.evals import Crash, Evals, Runs
from fleet.tasks.search.noise import Belief, Rules
from fleet.tasks.search.notes import Notes
from fleet.tasks.search.record import BELIEF, CHECK, EVAL, LIMITS, UNIT, Body
from fleet.tasks.search.score import Score, settle
from fleet.tasks.search.units import Unit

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
    artifacts: Path | None = None  # what its last eval wrote, if that is to be saved with a keep


class Ledger:
    """The record of one search, which all its lanes share."""

    best: Incumbent

    def __init__(self, scope: Scope, problem: Problem, limits: StopWhen, history: History) -> None:
        self.scope, self.run, self.problem, self.limits = scope, scope.run, problem, limits
        self.history, self.evals = history, Evals(scope, problem)
        self.kept, self.notes, self.constraints = history.kept(), Notes(scope, history), Limits()
        self.under_way: dict[int, str] = {}  # what is known of each attempt that is not decided yet
        self._limits_version = digest(problem.constraints, self.evals.version)
        target = None if limits.target_metric is None else self.evals.sign * limits.target_metric
        self.rules = Rules(problem.min_gain, problem.eval_repeats, target)
        self._tries = {each.n for each in history.decided if record.TRIED in each.entry.trailers}
        self._entering = asyncio.Lock()

    @classmethod
    async def open(cls, scope: Scope, problem: Problem, limits: StopWhen, branch: str) -> Self:
        run, ledger = scope.run, cls(scope, problem, limits, await History.load(scope, "attempt", branch))
        await (_past_max_seconds(run, ledger._recall_the_best) if ledger.kept else ledger._measure_the_baseline())
        await asyncio.to_thread(ledger.notes.load)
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
            if not self.scope.recall(memo := f"try-{index}"):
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

    def best_as_remembered(self, scope: Scope, name: str) -> Incumbent:
        """Return the best as it was when this memo was first asked for, so that a replay asks for the same evals."""
        rewinds = len(self.history.rewinds)
        if not scope.recall(memo := f"{name}-{self.evals.version}{'-rewound' * bool(rewinds)}{rewinds or ''}"):
            scope.remember(memo, [self.best.commit, self.best.belief.to_json()])
        commit, stored = scope.recall(memo)
        belief = Belief.from_json(stored)
        if commit == self.best.commit:
            belief = replace(belief, score=self.best.belief.score)
        return Incumbent(commit, belief)

    async def recall_the_unit(self) -> None:
        """Find the metric's unit, which format 1 did not record: from an eval's output, or by running the best once."""
        if not (self.evals.unit or self.problem.metric):
            await self.run.shared(self.scope.key("unit"), self._find_the_unit)

    async def _find_the_unit(self) -> None:
        commits = [self.history.base, *(each.entry.commit for each in self.kept)]
        known = next((commit for commit in commits if self.evals.has_run(self._baseline_scope(commit), "_eval")), None)
        if known or self.problem.metric_regex:  # without a pattern, the metric is a bare number
            commit = known or self.best.commit
            try:
                await self.evals.runs(self._baseline_scope(commit), "_eval").next()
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
        base = self.history.base
        runs = self._runs_of(base, keeps_artifacts=True)
        belief = await self._establish(base, None, runs, check="")
        await self._set_limits(runs)
        score, body = self.evals.metric(belief.score.mean), Body("", runs.output).text
        tree = self.run.git.repository.tree(base)
        first = Decision("baseline", tree, "Baseline", body=body, metric=score, metrics=runs.summary(score))
        decided = await self._commit(0, Ruling(first, base, artifacts=runs.artifacts), belief, lands=True)
        self.best = Incumbent(decided.entry.commit, belief)

    async def _set_limits(self, baseline: Runs | None = None) -> None:
        """Measure the baseline for the constraints, unless the last decision has that. The best must keep to them."""
        constraints, repeats = self.problem.constraints, self.problem.eval_repeats
        if not constraints:
            return
        recorded = json_in(self.history.position.entry.trailers, LIMITS) if self.kept else {}
        if recorded.get("version") == self._limits_version:
            scores = {name: Score(**score) for name, score in recorded["baseline"].items()}
            self.constraints = Limits(constraints, scores, repeats)
            return
        baseline, on_the_base = baseline or self._runs_of(self.history.base), True
        try:
            self.constraints = limits = await Limits.measure(constraints, repeats, baseline.at_least)
            on_the_base = len(self.kept) <= 1
            # A percentage that the baseline itself misses asks for a change.
            binding = [each for each in constraints if not (each.is_share and limits.rules_out_the_baseline(each))]
            best = baseline if on_the_base else self._runs_of(self.kept[-1].entry.commit)
            if broken := await limits._replace(constraints=binding).broken(best.at_least):
                raise Crash(f"a constraint is broken: {broken}", fix="Correct problem.constraints" * on_the_base)
        except Crash as crash:
            raise self._failure(crash, on_the_base=on_the_base) from None

    def _runs_of(self, commit: str, *, keeps_artifacts: bool = False) -> Runs:
        return self.evals.runs(self._baseline_scope(commit), "_eval", keeps_artifacts=keeps_artifacts)

    async def _recall_the_best(self) -> None:
        """Restore the best from the last decision. If the check or the eval has changed since, run that again."""
        evals, commit, last = self.evals, self.kept[-1].entry.commit, self.history.position.entry.trailers
        known = None
        check = None if last[CHECK] == evals.check_version else ""
        if last[EVAL] == evals.version:
            known = self._recorded_belief()
            evals.unit = Unit.from_json(last[UNIT]) if UNIT in last else None
            evals.usual_names = self.kept[0].metrics
        elif last[CHECK] == evals.check_version:
            check = evals.version  # `env` or `setup` may be what changed
        self.best = Incumbent(commit, await self._establish(commit, known, self._runs_of(commit), check=check))
        await self._set_limits()

    def _recorded_belief(self) -> Belief:
        """Return the last decision's belief. Format 1 kept the score only in the decision that made the best."""
        text = self.history.position.entry.trailers[BELIEF]
        belief = Belief.from_json(text)
        if '"score"' in text:
            return belief
        since = self.history.decided[self.history.decided.index(self.kept[-1]) :]
        first = next(each for each in since if each.entry.trailers[EVAL] == self.evals.version)
        score = Belief.from_json(first.entry.trailers[BELIEF]).score
        exact = self.rules.repeats == 1 or (first.outcome == "keep" and not score.spread)
        return replace(belief, score=replace(score, exact=exact))

    async def _establish(self, commit: str, known: Belief | None, runs: Runs, *, check: str | None) -> Belief:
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
                belief = await noise.baseline(runs.next, self.rules)
                evals.usual_names = runs.metrics[-1]
        except Crash as crash:
            raise self._failure(crash, on_the_base=len(self.kept) <= 1) from None
        try:
            run.record(HoldoutScored(await evals.holdout(self.history.base), of_baseline=True, loop=self.scope.path))
        except Crash as crash:
            raise self._failure(crash, on_the_base=True) from None
        return belief

    async def _settle(self, commit: str, known: Belief) -> Belief:
        """Add runs to the best's score, if a target that was set since it was scored needs them."""
        sample = self.evals.runs(self._baseline_scope(commit), f"_target-{known.score.runs}").next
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
                "wrong, correct fleet.json and run again; if the kept work is, `fleet rewind` goes back to an "
                "earlier best, and `fleet reset` starts again"
            )
        return halt.failed("baseline_failed", f"{reason}. Read its log: {log}")

    def _baseline_scope(self, commit: str) -> Scope:
        """Return the scope of jobs on this commit that belong to no experiment."""
        return self.history.scope(0).child(commit[:12]).on(commit)

    async def _commit(self, n: int, ruling: Ruling, belief: Belief, *, lands: bool) -> Decided:
        run, decision = self.run, ruling.decision
        trailers = {
            **decision.trailers,
            EVAL: self.evals.version,
            CHECK: self.evals.check_version,
            BELIEF: belief.to_json(),
        }
        if self.evals.unit:
            trailers[UNIT] = self.evals.unit.to_json()
        if scores := {name: asdict(score) for name, score in self.constraints.baseline.items()}:
            trailers |= json_trailers(LIMITS, {"version": self._limits_version, "baseline": scores})
        if n:
            trailers |= run.plan.workers[self.problem.lanes[0].worker].label_trailer
            trailers |= await asyncio.to_thread(self.notes.take_in, n)
        if lands and ruling.artifacts:
            trailers |= artifacts.save(run, n, ruling.artifacts)
        decided = await self.history.decide(n, ruling.parent, decision._replace(trailers=trailers), lands=lands)
        if lands:
            self.kept.append(decided)
        if lands and self.problem.keep_artifacts == "best":
            await asyncio.to_thread(artifacts.prune, run, self.history.decided, decided)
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
