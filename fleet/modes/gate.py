"""The gate: the command that combined work must pass."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from fleet.engine.order import Order
from fleet.engine.run import Run
from fleet.engine.setup import SetupFailed, seed_for
from fleet.modes.branches import gate_of
from fleet.modes.checks import OUTPUT_LIMIT
from fleet.runner import log


class Gated(NamedTuple):
    failure: str | None = None
    output: str = ""


async def run_gate(run: Run, series: str, commit: str | None, env: Mapping[str, str] = {}) -> Gated:
    """On a throwaway checkout of the commit, or with none, in place. A plan without a gate passes."""
    plan = run.plan
    if not plan.gate:
        return Gated()
    try:
        seed = await seed_for(run, commit)
    except SetupFailed as failure:
        return Gated(str(failure))
    order = Order("gate", plan.access, plan.timeout_seconds, command=plan.gate, commit=commit, seed=seed, env=env)
    step = await run.command(f"{series}/_gate-{gate_of(plan)}", order)
    failed = f"the gate failed: {step.end.reason}" if step.end and step.end.cause != "ok" else None
    return Gated(failed, log.printed(run.folder(step).log, OUTPUT_LIMIT))


async def gate_merge(run: Run, commit: str) -> Gated:
    """The same files are gated once, whichever merges led to them."""
    tree = await asyncio.to_thread(run.git.repository.tree, commit)
    return await run_gate(run, f"merge-{tree}", commit)
