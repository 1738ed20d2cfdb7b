"""The gate: the command that combined work must pass. One failure may be chance, so it can be run again."""

import asyncio

from fleet.engine.events import Pins
from fleet.engine.request import JobRequest
from fleet.engine.scope import Scope
from fleet.engine.state import Step
from fleet.tasks.checks import OUTPUT_LIMIT
from fleet.tasks.gate_digest import first_run_name, gate_of
from fleet.tasks.rounds import Verdict

# The most runs of the gate on the same files, by what a failure leads to.
RUNS_TO_PROBE = 1  # it only chooses what to try next
RUNS_TO_CONFIRM = 2  # it fails a round, or rules out a combination of branches
RUNS_TO_REJECT = 3  # it leaves a branch out, fails the resolver, or withdraws an approval


async def gate(scope: Scope, runs: int = RUNS_TO_CONFIRM) -> Verdict:
    """Run the gate until it passes, at most `runs` times, each on a throwaway checkout of the scope's commit.

    In place it runs once: a second run would find what the first left, such as make's targets. A plan without a gate
    passes. Each run is a series of its own, so after a crash the same call has the same answer.
    """
    plan = scope.run.plan
    if not plan.gate:
        return Verdict()
    request = JobRequest(command=plan.gate, title="gate", pins=Pins(gate=gate_of(plan)))
    names = _run_names(scope)[: runs if scope.start else 1]
    if (passed := passing_step(scope)) and passed.epoch != scope.run.state.epoch:
        names = [name for name in _run_names(scope) if scope.key(name) == passed.series]
    for n, name in enumerate(names, 1):
        ran = await scope.command(name, request, "the gate", setup_twice=True)
        if not (ran.failure and ran.step) or (ran.step.cause == "timeout" and n == RUNS_TO_CONFIRM):
            break  # it passed, or set-up failed, or each run may take hours
    output = ran.printed(OUTPUT_LIMIT)
    if ran.failure or not ran.step:
        return Verdict("gate_failed", ran.failure, output)
    if notice_if_flaky(scope, ran.step):
        warning = "[The gate is flaky: it failed at first. This is from a later run.]"
        return Verdict(feedback=f"{warning}\n{output}", flaky=True)
    return Verdict(feedback=output)


def passing_step(scope: Scope) -> Step | None:
    """Return the step in which the gate, as the plan has it now, passed the files of this scope."""
    return next((step for step in _runs(scope) if step.cause == "ok"), None)


def notice_if_flaky(scope: Scope, passed: Step) -> bool:
    """Tell the user if the gate failed on the same files before this pass. Returns whether it did."""
    runs = _runs(scope)
    if ends := [step.end for step in runs[: runs.index(passed)] if step.end]:
        times = "once" if len(ends) == 1 else "twice"
        scope.run.notice(
            f"The gate is flaky: it failed {times} ({ends[0].reason}), then passed when it was run again. "
            "Its verdicts are uncertain, and the cause may be in the new work."
        )
    return bool(ends)


class MergeGate:
    """The gate of one landing. The same files are gated once, whichever merges led to them."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._passed: dict[str, Verdict] = {}  # by tree; files that passed at a second run pass from then on

    @property
    def flaky(self) -> bool:
        return any(verdict.flaky for verdict in self._passed.values())

    async def judge(self, commit: str, runs: int) -> Verdict:
        tree = await asyncio.to_thread(self._scope.run.git.repository.tree, commit)
        verdict = self._passed.get(tree) or await gate(self._scope.child(f"merge-{tree}").on(commit), runs)
        if verdict.passed:
            self._passed[tree] = verdict
        return verdict


def _run_names(scope: Scope) -> list[str]:
    run = scope.run
    again = (f"_gate-{gate_of(run.plan)}-{n}" for n in range(2, RUNS_TO_REJECT + 1))
    return [first_run_name(run.plan, run.state, scope.path), *again]


def _runs(scope: Scope) -> list[Step]:
    """Return the latest step of the gate's first, second and third run in this scope, as far as there are any."""
    return [step for name in _run_names(scope) for step in scope.run.state.series.get(scope.key(name), [])[-1:]]
