"""The gate: the command that combined work must pass. One failure may be chance, so it can be run again."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from fleet.engine.order import Order
from fleet.engine.run import Run
from fleet.engine.setup import SetupFailed, seed_for
from fleet.engine.state import Step
from fleet.modes.checks import OUTPUT_LIMIT
from fleet.modes.gate_digest import PIN, gate_of, series_of
from fleet.runner import log

# The most runs of the gate on the same files, by what a failure leads to.
RUNS_TO_PROBE = 1  # it only chooses what to try next
RUNS_TO_CONFIRM = 2  # it fails a round, or rules out a combination of branches
RUNS_TO_REJECT = 3  # it leaves a branch out, fails the resolver, or withdraws an approval


class Gated(NamedTuple):
    failure: str | None = None
    output: str = ""
    flaky: bool = False  # it passed, but only when it was run again


async def run_gate(
    run: Run, scope: str, commit: str | None, env: Mapping[str, str] = {}, runs: int = RUNS_TO_CONFIRM
) -> Gated:
    """Run the gate until it passes, at most `runs` times, each on a throwaway checkout of the commit.

    With no commit it runs in place, and once: a second run would find what the first left, such as make's targets.
    A plan without a gate passes. Each run is a series of its own, so after a crash the same call has the same answer.
    """
    plan = run.plan
    if not plan.gate:
        return Gated()
    try:
        seed = await seed_for(run, commit, twice=True)
    except SetupFailed as failure:
        return Gated(str(failure))
    pins = {PIN: gate_of(plan)}
    order = Order(
        "gate", plan.access, plan.timeout_seconds, command=plan.gate, commit=commit, seed=seed, env=env, pins=pins
    )
    if (step := passing_step(run, scope)) and step.epoch < run.state.epoch:
        return _outcome(run, scope, step)
    for n, series in enumerate(_series(run, scope)[: runs if commit else 1], 1):
        step = await run.command(series, order)
        if _cause(step) == "ok" or (_cause(step) == "timeout" and n == RUNS_TO_CONFIRM):  # each may take hours
            break
    assert step
    return _outcome(run, scope, step)


def passing_step(run: Run, scope: str) -> Step | None:
    """The step in which the gate, as the plan has it now, passed the files of this scope."""
    latest = (step for series in _series(run, scope) for step in run.state.series.get(series, [])[-1:])
    return next((step for step in latest if _cause(step) == "ok"), None)


def notice_if_flaky(run: Run, scope: str, passed: Step) -> bool:
    """Tell the user if the gate failed on the same files before this pass. Returns whether it did."""
    names = _series(run, scope)
    earlier = [step for name in names[: names.index(passed.series)] for step in run.state.series.get(name, [])[-1:]]
    if ends := [step.end for step in earlier if step.end]:
        times = "once" if len(ends) == 1 else "twice"
        run.notice(
            f"The gate is flaky: it failed {times} ({ends[0].reason}), then passed when it was run again. "
            "Its verdicts are uncertain, and the cause may be in the new work."
        )
    return bool(ends)


class MergeGate:
    """The gate of one landing. The same files are gated once, whichever merges led to them."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._passed: dict[str, Gated] = {}  # by tree; files that passed at a second run pass from then on

    @property
    def flaky(self) -> bool:
        return any(gated.flaky for gated in self._passed.values())

    async def judge(self, commit: str, runs: int) -> Gated:
        tree = await asyncio.to_thread(self._run.git.repository.tree, commit)
        gated = self._passed.get(tree) or await run_gate(self._run, f"merge-{tree}", commit, runs=runs)
        if not gated.failure:
            self._passed[tree] = gated
        return gated


def _series(run: Run, scope: str) -> list[str]:
    again = (f"{scope}/_gate-{gate_of(run.plan)}-{n}" for n in range(2, RUNS_TO_REJECT + 1))
    return [series_of(run.plan, run.state, scope), *again]


def _outcome(run: Run, scope: str, step: Step) -> Gated:
    output = log.printed(run.folder(step).log, OUTPUT_LIMIT)
    if step.end and step.end.cause != "ok":
        return Gated(f"the gate failed: {step.end.reason}", output)
    if notice_if_flaky(run, scope, step):
        return Gated(None, f"[The gate is flaky: it failed at first. This is from a later run.]\n{output}", flaky=True)
    return Gated(None, output)


def _cause(step: Step) -> str | None:
    return step.end and step.end.cause
