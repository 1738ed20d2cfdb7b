"""What a shipped commit must pass: the plan's gate, its workers' checks, and a search's check and eval."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fleet.base.digest import digest
from fleet.base.text import flat, some
from fleet.engine.images import surroundings
from fleet.engine.request import JobRequest
from fleet.engine.run import CommandResult, Run
from fleet.engine.scope import Scope
from fleet.spec.globs import matcher
from fleet.spec.graph import descendants
from fleet.spec.plan import Plan, Problem, Worker, as_written
from fleet.tasks.checks import OUTPUT_LIMIT, have_changed
from fleet.tasks.gate import RUNS_TO_CONFIRM, RUNS_TO_REJECT, MergeGate
from fleet.tasks.rounds import Verdict
from fleet.tasks.search.evals import Crash, Evals


@contextlib.contextmanager
def set_up_on(run: Run, commit: str) -> Iterator[None]:
    """Let set-up start from this commit in place of the base. It must be the user's own: its set-up has the network."""
    before, run.git.base = run.git.base, commit
    try:
        yield
    finally:
        run.git.base = before


def setup_start(run: Run, onto: str) -> str:
    """Return the commit that a ship is set up on: `onto`, unless the base's set-up fits that too.

    Work that is still only a fleet's is not the user's own, whichever name it is given by.
    """
    repository, base, is_input = run.git.repository, run.git.base, matcher(run.plan.setup_inputs)
    if not any(is_input(change.path) for change in repository.changes(base, onto)):
        return base
    holders = repository.git("for-each-ref", "--format=%(refname)", "--contains", onto).text.split()
    is_fleets = holders and all(ref.startswith(("refs/fleet-", "refs/heads/fleet/")) for ref in holders)
    return base if is_fleets and onto != repository.resolve("HEAD") else onto


class _Check(NamedTuple):
    """One run that stands for the checks of several workers."""

    worker: Worker
    ids: list[str]


class ShipGate:
    """Every command of the plan that can tell whether a combination is broken."""

    def __init__(self, scope: Scope, checked: Sequence[Worker], problem: Problem | None, result: str, onto: str):
        """`checked` are the workers whose checks passed on their own part of `result`."""
        self._scope, self._run, self._gate = scope.child("ship"), scope.run, MergeGate(scope)
        self._result, self._base, self._problem = result, scope.run.git.base, problem
        self._evals = problem and Evals(self._scope.on(onto), problem)
        self.passed: list[str] = []  # by the commit that was judged last
        self._checks: dict[str, _Check] = {}
        for worker in checked:
            is_its_own = worker.item is not None or "WORKER_" in str(worker.check)
            key = digest(_what_runs(self._run.plan, worker), is_its_own and worker.id)
            self._checks.setdefault(key, _Check(worker, [])).ids.append(worker.works_for)

    @property
    def commands(self) -> list[str]:
        checks, problem = (each.worker.check for each in self._checks.values()), self._problem
        found = (self._run.plan.gate, *checks, *((problem.check_command, problem.eval_command) if problem else ()))
        return list(dict.fromkeys(flat(as_written(each)) for each in found if each))

    async def judge(self, commit: str) -> Verdict:
        self.passed = []
        verdict = await self._gate.judge(commit, RUNS_TO_REJECT)
        if verdict.passed and self._run.plan.gate:
            self.passed.append("the gate (once; it is flaky)" if verdict.flaky else "the gate")
        for test in (self._judge_by_checks, self._measure):
            verdict = await test(commit) if verdict.passed else verdict
        return verdict

    async def _judge_by_checks(self, commit: str) -> Verdict:
        checks, passed = list(self._checks.values()), []
        runs = await asyncio.gather(*(self._run_check(each, commit) for each in checks), return_exceptions=True)
        for check, ran in zip(checks, runs, strict=True):
            if isinstance(ran, BaseException):
                raise ran
            if not ran.failure:
                passed += check.ids
            elif not (ran.step and await self._is_outdated(check)):
                return Verdict("gate_failed", ran.failure, ran.printed(OUTPUT_LIMIT))
        if passed:
            self.passed.append(f"the check{'s' if len(passed) > 1 else ''} of {some(passed)}")
        return Verdict()

    async def _run_check(self, check: _Check, commit: str) -> CommandResult:
        worker, plan, tree = check.worker, self._run.plan, self._run.git.repository.tree(commit)
        version = digest(*_what_runs(plan, worker), plan.setup, plan.copy)
        scope, subject = self._scope.child(f"{tree[:12]}/{worker.id}").on(commit), f"the check of {some(check.ids)}"
        names = [f"_check-{version}-{n}" for n in range(1, RUNS_TO_CONFIRM + 1)]
        has_passed = (n for n in names if any(s.cause == "ok" for s in self._run.state.series.get(scope.key(n), ())))
        for name in list(has_passed) or names:
            ran = await scope.command(name, JobRequest(worker, worker.check), subject, setup_twice=True)
            if not (ran.failure and ran.step):
                break
        if not ran.failure and name != names[0]:
            self._run.notice(f"On the same files {subject} failed once and passed once, so it is flaky.")
        return ran

    async def _is_outdated(self, check: _Check) -> bool:
        """Whether work that builds on a check's worker fails it, as a fix fails "the bug can be reproduced"."""
        run, tree = self._run, self._run.git.repository.tree
        for id in check.ids:
            later = (step for name in descendants(run.plan.graph, [id]) for step in run.state.attempts_for(name)[-1:])
            if not any(step.commit and step.commit != step.pins.parent for step in later):
                return False
        commits = (step.commit or step.pins.commit for id in check.ids for step in run.state.attempts_for(id)[-1:])
        passed_the_result = tree(self._result) in map(tree, filter(None, commits))
        if passed_the_result or have_changed(run.plan, run.state, check.worker):
            return False
        with set_up_on(run, self._base):
            ran = await self._run_check(check, self._result)
        if is_outdated := bool(ran.failure and ran.step):
            run.notice(
                f"The check of {some(check.ids)} does not count: the result fails it even before it is combined."
            )
        return is_outdated

    async def _measure(self, commit: str) -> Verdict:
        if not (self._evals and self._problem):
            return Verdict()
        scope = self._scope.child(self._run.git.repository.tree(commit)[:12]).on(commit)
        try:
            await self._evals.check(scope)
            runs = self._evals.runs(scope, "_eval")
            metric = self._evals.metric(await runs.next())
        except Crash as crash:
            return Verdict("gate_failed", crash.with_fix, crash.output)
        self.passed += ["check_command"] if self._problem.check_command else []
        limited = dict.fromkeys(each.metric for each in self._problem.constraints)
        others = some([f"{name} {runs.metrics[0][name]:.7g}" for name in limited])
        unchecked = f"; and {others}, not checked against the constraints" if others else ""
        self.passed.append(f"the eval (one run gave {metric:.8g}, which is not compared{unchecked})")
        return Verdict()


def _what_runs(plan: Plan, worker: Worker) -> tuple[object, ...]:
    """Return a worker's check, and the settings that it runs with."""
    return worker.check, worker.access.env, worker.access.pass_env, *surroundings(plan, worker.access)
