"""Measuring what a search starts from, before any spending: the baseline, or the best of an earlier run."""

import shlex
from dataclasses import asdict, replace

from fleet.base.digest import digest
from fleet.engine import halt
from fleet.engine.events import HoldoutScored
from fleet.engine.halt import Halt
from fleet.engine.scope import Scope
from fleet.engine.setup import require_setup
from fleet.spec.plan import Problem
from fleet.tasks.history import History, json_in, json_trailers
from fleet.tasks.search import noise
from fleet.tasks.search.constraints import Limits
from fleet.tasks.search.evals import Crash, Evals
from fleet.tasks.search.noise import Belief, Rules
from fleet.tasks.search.record import BELIEF, CHECK, EVAL, LIMITS, UNIT
from fleet.tasks.search.runs import Runs
from fleet.tasks.search.score import Score, settle
from fleet.tasks.search.units import Unit


class StartingPoint:
    """The commit that a run's first attempt has to beat. Each method raises Halt if no attempt can start."""

    def __init__(self, scope: Scope, problem: Problem, rules: Rules, history: History, evals: Evals) -> None:
        self._scope, self._run, self._problem, self._rules = scope, scope.run, problem, rules
        self._history, self._evals = history, evals
        self._limits_version = digest(problem.constraints, evals.version)

    async def measure(self) -> tuple[Belief, Limits, Runs]:
        """Measure the baseline of a new loop."""
        runs = self._runs_of(self._history.base, keeps_artifacts=True)
        return await self._establish(self._history.base, None, runs, check=""), await self._limits(runs), runs

    async def recall(self) -> tuple[Belief, Limits]:
        """Restore the best from the last decision. If the check or the eval has changed since, run that again."""
        evals, history = self._evals, self._history
        commit, last, known = history.kept()[-1].entry.commit, history.position.entry.trailers, None
        check = None if last[CHECK] == evals.check_version else ""
        if last[EVAL] == evals.version:
            known = self._recorded_belief()
            evals.unit = Unit.from_json(last[UNIT]) if UNIT in last else None
            measured = (each.metrics for each in history.decided if each.entry.trailers[EVAL] == evals.version)
            evals.usual_names = next(filter(None, measured), ())
        elif last[CHECK] == evals.check_version:
            check = evals.version  # `env` or `setup` may be what changed
        runs = self._runs_of(commit)
        return await self._establish(commit, known, runs, check=check), await self._limits(runs)

    def trailers(self, belief: Belief, limits: Limits) -> dict[str, str]:
        """Return what a decision must record for `recall` to go on from it."""
        evals = self._evals
        trailers = {EVAL: evals.version, CHECK: evals.check_version, BELIEF: belief.to_json()}
        if evals.unit:
            trailers[UNIT] = evals.unit.to_json()
        if scores := {name: asdict(score) for name, score in limits.reference.items()}:
            trailers |= json_trailers(LIMITS, {"version": self._limits_version, "reference": scores})
        return trailers

    async def find_the_unit(self) -> None:
        """Find the metric's unit, which format 1 did not record: from an eval's output, or by running the best once."""
        commits = [self._history.base, *(each.entry.commit for each in self._history.kept())]
        known = next((commit for commit in commits if self._evals.has_run(self._baseline_scope(commit), "_eval")), None)
        if known or self._problem.metric_regex:  # without a pattern, the metric is a bare number
            commit = known or commits[-1]
            try:
                await self._evals.runs(self._baseline_scope(commit), "_eval").next()
            except Crash as crash:
                raise self._failure(crash, on_the_base=commit in commits[:2]) from None

    def _recorded_belief(self) -> Belief:
        """Return the last decision's belief. Format 1 kept the score only in the decision that made the best."""
        text = self._history.position.entry.trailers[BELIEF]
        belief = Belief.from_json(text)
        if '"score"' in text:
            return belief
        since = self._history.decided[self._history.decided.index(self._history.kept()[-1]) :]
        first = next(each for each in since if each.entry.trailers[EVAL] == self._evals.version)
        score = Belief.from_json(first.entry.trailers[BELIEF]).score
        exact = self._rules.repeats == 1 or (first.outcome == "keep" and not score.spread)
        return replace(belief, score=replace(score, exact=exact))

    async def _establish(self, commit: str, known: Belief | None, runs: Runs, *, check: str | None) -> Belief:
        """Run the set-up, check, eval and holdout on `commit`, and return the belief about it.

        A broken one then fails before any attempt is paid for. `check` names the check's run; None skips the check.
        """
        run, evals = self._run, self._evals
        await require_setup(run, "baseline_failed")
        try:
            if check is not None:
                await evals.check(self._baseline_scope(commit).child(check))
            if known:
                belief = await self._settle(commit, known)
            else:
                belief = await noise.baseline(runs.next, self._rules)
                evals.usual_names = runs.metrics[0]
        except Crash as crash:
            raise self._failure(crash, on_the_base=len(self._history.kept()) <= 1) from None
        try:
            run.record(HoldoutScored(await evals.holdout(self._history.base), of_baseline=True, loop=self._scope.path))
        except Crash as crash:
            raise self._failure(crash, on_the_base=True) from None
        return belief

    async def _settle(self, commit: str, known: Belief) -> Belief:
        """Add runs to the best's score, if a target that was set since it was scored needs them."""
        sample = self._evals.runs(self._baseline_scope(commit), f"_target-{known.score.runs}").next
        score = await settle(known.score, sample, self._rules.target)
        return known if score == known.score else replace(Belief.of(score), drifted=known.drifted)

    async def _limits(self, best: Runs) -> Limits:
        """Return the limits of the constraints. Unless the last decision was held to the same, the best is tested."""
        history, constraints, repeats = self._history, self._problem.constraints, self._problem.eval_repeats
        if not constraints:
            return Limits()
        recorded = json_in(history.position.entry.trailers, LIMITS) if history.decided else {}
        if recorded.get("version") == self._limits_version:
            return Limits(constraints, {name: Score(**score) for name, score in recorded["reference"].items()}, repeats)
        is_baseline, has_shares = len(history.kept()) <= 1, any(each.is_share for each in constraints)
        reference = self._runs_of(history.base) if has_shares and not is_baseline else best
        try:
            limits = await Limits.measure(constraints, repeats, reference)
        except Crash as crash:
            raise self._failure(crash, on_the_base=is_baseline or has_shares) from None
        await self._require(limits, best, is_baseline=is_baseline)
        return limits

    async def _require(self, limits: Limits, best: Runs, *, is_baseline: bool) -> None:
        """Stop if the best breaks a constraint. A percentage that the baseline itself misses asks for a change."""
        history, binding = self._history, [each for each in limits.constraints if not (is_baseline and each.is_share)]
        commit = history.base if is_baseline else history.kept()[-1].entry.commit
        baseline = self._evals.runs(self._baseline_scope(commit).on(history.base), "_baseline")
        try:
            broken = await limits._replace(constraints=binding).broken(best, baseline)
        except Crash as crash:
            raise self._failure(crash, on_the_base=is_baseline) from None
        if broken and is_baseline:
            fix = (
                "Loosen it in problem.constraints, and run again. To ask for something that the baseline lacks, "
                'give a percentage of the baseline, such as "max": "90%"'
            )
            raise halt.failed("baseline_failed", f"the baseline breaks a constraint: {broken}. {fix}")
        if broken:
            *earlier, last = history.kept()
            recorded = (each for each in reversed(earlier) if each.metrics.keys() >= limits.reference.keys())
            n = next((each.n for each in recorded if not limits.looks_broken([each.metrics])), 0)
            rewind = shlex.join(["fleet", "rewind", str(self._run.plan.root), str(n)])
            reason = f"the best so far (attempt {last.n}, {commit[:12]}) breaks a constraint: {broken}"
            fix = f"Loosen it in problem.constraints, or go back to an earlier best with `{rewind}`; then run again"
            raise halt.failed("baseline_failed", f"{reason}. {fix}")
        if is_baseline and (missed := limits.looks_broken([{name: s.mean for name, s in limits.reference.items()}])):
            self._run.notice(f"The baseline itself misses a constraint: {missed}. Only a gain that meets it is kept.")

    def _failure(self, crash: Crash, *, on_the_base: bool) -> Halt:
        """Return the halt that says why no experiment can start, and what to do about it."""
        log = shlex.join(["fleet", "view", str(self._run.plan.root), crash.job])
        if on_the_base:
            reason = (
                f"{crash.with_fix}. It ran on a clean checkout of {self._history.base[:12]}: for a new or changed "
                "file, commit it and run `fleet reset`; for one that git ignores, use `copy` or `setup`. An eval has "
                "no network, so download in `setup`"
            )
            if len(self._history.kept()) > 1:
                reason += ". A reset starts the loop again, without the changes that it has kept"
        else:
            best = self._history.kept()[-1]
            reason = (
                f"on the best so far (attempt {best.n}, {best.entry.commit[:12]}), {crash.with_fix}. If the plan is "
                "wrong, correct fleet.json and run again; if the kept work is, `fleet rewind` goes back to an "
                "earlier best, and `fleet reset` starts again"
            )
        return halt.failed("baseline_failed", f"{reason}. Read its log: {log}")

    def _runs_of(self, commit: str, *, keeps_artifacts: bool = False) -> Runs:
        return self._evals.runs(self._baseline_scope(commit), "_eval", keeps_artifacts=keeps_artifacts)

    def _baseline_scope(self, commit: str) -> Scope:
        """Return the scope of jobs on this commit that belong to no experiment."""
        return self._history.scope(0).child(commit[:12]).on(commit)
