"""Autoresearch fleets. An agent edits, fleet measures, and only real improvements stay on the result branch."""

import asyncio
import contextlib
import itertools
import json

from fleet.base.text import count
from fleet.engine import halt
from fleet.engine.halt import Halt
from fleet.engine.run import Run
from fleet.engine.setup import require_setup
from fleet.engine.state import Stop, StopReason
from fleet.modes import noise, results_file
from fleet.modes.attempts import Assignment, Result, work
from fleet.modes.evals import Crash, Evals
from fleet.modes.experiments import Experiments
from fleet.modes.history import MOST_FAILURES, Decided, Decision, History
from fleet.modes.noise import Belief
from fleet.modes.trial import Incumbent, Trial

_STOP_CONDITIONS = ("max_iterations", "budget", "max_seconds", "plateau", "target_metric")


async def run_autoresearch(run: Run) -> Stop:
    return await _Loop(run).run()


class _Loop:
    def __init__(self, run: Run) -> None:
        assert run.plan.problem and run.plan.stop_when
        self._run, self._problem, self._limits = run, run.plan.problem, run.plan.stop_when
        self._history = History(run, "attempt")
        self._evals = Evals(run, self._problem)
        self._experiments = Experiments(run, self._problem, self._history)
        self._deciding = asyncio.Lock()
        self._halts: list[Halt] = []

    async def run(self) -> Stop:
        await self._history.load()
        self._best = await self._baseline()
        self._report_best()
        results_file.write_all(self._problem.results_file, [_row(each) for each in self._history.decided])
        decided = {each.n for each in self._history.decided}
        self._numbers = (n for n in range(1, self._limits.max_iterations + 1) if n not in decided)
        await asyncio.gather(*(self._lane() for _ in range(self._run.plan.max_concurrent)))
        return await self._finish()

    async def _baseline(self) -> Incumbent:
        """Before any spending; and again for the best so far, if the eval has changed."""
        run, evals, decided = self._run, self._evals, self._history.decided
        commit = run.git.refs.tip(run.plan.result_branch) or run.git.base
        await require_setup(run, "baseline_failed")
        try:
            if decided and decided[-1].entry.trailers["Fleet-Eval"] == evals.version:
                belief = Belief.from_json(decided[-1].entry.trailers["Fleet-Belief"])
            else:
                series = f"attempt-0/{commit[:12]}"
                await evals.check(series, commit, 0)
                belief = await noise.baseline(evals.scorer(f"{series}/_eval", commit, 0), self._problem.eval_repeats)
            holdout = await evals.holdout(run.git.base)
        except Crash as crash:
            raise halt.failed("baseline_failed", f"{crash}. `fleet view ROOT eval` shows its log") from None
        run.record("best", baseline_holdout=holdout)
        if not decided:
            metric = evals.sign * belief.mean + 0.0
            first = Decision("baseline", run.git.repository.tree(commit), "Baseline", metric=metric)
            commit = (await self._history.decide(0, commit, self._signed(first, belief), lands=True)).entry.commit
        return Incumbent(commit, belief)

    async def _lane(self) -> None:
        """Attempts, one after another. With several lanes, agents think while an eval runs."""
        try:
            while not self._halts:
                self._check_stops()
                if (n := next(self._numbers, None)) is None:
                    return
                await self._attempt(n)
        except Halt as halted:
            self._halts.append(halted)

    async def _attempt(self, n: int) -> None:
        run, scope = self._run, self._history.scope(n)
        brief = await self._search(n)
        start = self._pinned(f"{scope}/start")
        trial = Trial(run, self._problem, self._evals, n, scope, start)
        result = await self._work(self._experiments.attempt(n, start.commit, self._metric(start), brief))
        if result.step:
            await trial.take(result.step.commit, run.folder(result.step).final_message())
        if result.status == "DONE":
            decision, belief = await trial.judge(self._experiments)
        else:
            failed = trial.decision("crash", f"the agent failed: {result.reason}")
            decision, belief = failed._replace(trailers={"Fleet-Agent": "failed"}), start.belief
        while not await self._decide(n, trial, decision, belief):
            # It won against a best that has since been beaten: apply it to the new one, and measure again.
            conflict = await trial.move_onto(self._pinned(f"{scope}/onto-{self._best.commit}"))
            decision, belief = (conflict, belief) if conflict else await trial.judge(self._experiments)

    async def _decide(self, n: int, trial: Trial, decision: Decision, belief: Belief) -> bool:
        async with self._deciding:
            keep, current = decision.outcome == "keep", trial.against.commit == self._best.commit
            if keep and not current:
                return False
            belief = belief if current and decision.metric is not None else self._best.belief
            decided = await self._history.decide(n, trial.against.commit, self._signed(decision, belief), lands=keep)
            self._best = Incumbent(decided.entry.commit if keep else self._best.commit, belief)
            self._report_best()
            results_file.append(self._problem.results_file, _row(decided))
            return True

    async def _search(self, n: int) -> str:
        """After a plateau, a research worker briefs the attempts that follow. Returns the latest brief."""
        run, threshold = self._run, self._problem.plateau_threshold
        if not threshold:
            return ""
        latest, now = run.state.pins.get("search"), len(self._history.decided)
        if self._without_a_keep(threshold) and now - (latest["after"] if latest else 0) >= threshold:
            latest = {"n": n, "after": now, "start": self._best.commit}
            run.record("pin", key="search", value=latest)
        if not latest:
            return ""
        assignment = self._experiments.search(latest["n"], latest["start"], self._metric(self._best))
        result = await run.shared(assignment.series, lambda: self._work(assignment))
        if result.status != "DONE" or not result.step:
            run.notice(f"The search before attempt {latest['n']} failed: {result.reason}")
            return ""
        return run.folder(result.step).final_message()

    async def _work(self, assignment: Assignment) -> Result:
        result = await work(self._run, assignment)
        if result.halt or result.status == "KILLED":
            raise result.halt or halt.killed(f"{assignment.worker.id} was killed")
        return result

    def _check_stops(self) -> None:
        history, limits, last = self._history, self._limits, self._history.decided[-1]
        if self._on_target():
            raise _reached("target_metric", f"it reached the target of {limits.target_metric:g}")
        if history.streak(lambda each: "Fleet-Agent" in each.entry.trailers, MOST_FAILURES):
            raise halt.failed("workers_failed", f"{MOST_FAILURES} attempts in a row failed; the last: {last.reason}")
        if limits.max_plateau and self._without_a_keep(limits.max_plateau):
            raise _reached("plateau", f"{count(limits.max_plateau, 'attempt')} in a row brought no gain")
        if len(history.decided) > 1 and (twice := set(_rejected(last)) & set(_rejected(history.decided[-2]))):
            reason = f"two attempts in a row were rejected for changing {min(twice)}"
            history.pause_after(last, f"{reason}: allow it in mutable_files, or tell the agent to leave it alone")

    async def _finish(self) -> Stop:
        run, limits = self._run, self._limits
        used_up = _reached("max_iterations", f"it made {count(limits.max_iterations, 'attempt')}")
        stop = (halt.gravest(self._halts) or used_up).stop
        if stop.stop_reason not in _STOP_CONDITIONS:
            return stop
        if stop.stop_reason == "max_seconds":
            run.slots.halted = None  # the holdout is due however the loop ended
        try:
            with contextlib.suppress(Halt):
                unbeaten = self._best.commit == self._history.decided[0].entry.commit
                run.record("best", holdout=await self._evals.holdout(run.git.base if unbeaten else self._best.commit))
        except Crash as crash:
            run.notice(f"The best has no holdout score: {crash}")
        if limits.target_metric is not None and not self._on_target():
            return stop._replace(status="failed", reason=f"{stop.reason}, short of the target {limits.target_metric:g}")
        return stop._replace(status="completed")

    def _pinned(self, key: str) -> Incumbent:
        """The best as it was when this was first asked, so that a replay asks for the same evals."""
        if key not in self._run.state.pins or self._run.state.pins[key][2] != self._evals.version:
            earlier = self._run.state.pins.get(key, [self._best.commit])
            self._run.record("pin", key=key, value=[earlier[0], self._best.belief.to_json(), self._evals.version])
        commit, belief, _ = self._run.state.pins[key]
        return Incumbent(commit, Belief.from_json(belief))

    def _signed(self, decision: Decision, belief: Belief) -> Decision:
        trailers = {**decision.trailers, "Fleet-Eval": self._evals.version, "Fleet-Belief": belief.to_json()}
        if decision.outcome != "baseline" and (label := self._run.plan.workers["experiment"].untrusted):
            trailers["Fleet-Untrusted"] = label
        return decision._replace(trailers=trailers)

    def _without_a_keep(self, attempts: int) -> bool:
        recent = itertools.islice(reversed(self._history.decided), attempts)
        return all(each.outcome not in ("keep", "baseline") for each in recent)

    def _on_target(self) -> bool:
        target = self._limits.target_metric
        return target is not None and self._best.belief.mean >= self._evals.sign * target

    def _metric(self, incumbent: Incumbent) -> float:
        return self._evals.sign * incumbent.belief.mean + 0.0

    def _report_best(self) -> None:
        belief = self._best.belief
        self._run.record("best", metric=self._metric(self._best), spread=belief.spread, runs=belief.runs, holdout=None)


def _reached(condition: StopReason, reason: str) -> Halt:
    return Halt(Stop("completed", condition, reason))


def _rejected(each: Decided) -> list[str]:
    with contextlib.suppress(ValueError):  # a trailer has a length limit
        return list(json.loads(each.entry.trailers.get("Fleet-Rejected", "[]")))
    return []


def _row(each: Decided) -> str:
    return results_file.row(each.entry.commit[:12], each.metric, each.outcome, each.entry.subject)
