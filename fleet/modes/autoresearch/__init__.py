"""Autoresearch fleets. An agent edits, fleet measures, and only real improvements stay on the result branch."""

import asyncio
from collections.abc import Iterator

from fleet.engine.halt import Halt
from fleet.engine.run import Run
from fleet.engine.state import Stop
from fleet.modes.autoresearch import agents, stops
from fleet.modes.autoresearch.ledger import Ledger
from fleet.modes.autoresearch.trial import Trial


async def run_autoresearch(run: Run) -> Stop:
    ledger = await Ledger.open(run)  # measures the baseline, before any spending
    numbers = ledger.undecided()
    halts: list[Halt] = []
    # With several lanes, agents think while an eval runs.
    await asyncio.gather(*(_lane(ledger, numbers, halts) for _ in range(run.plan.max_concurrent)))
    stop = stops.conclude(ledger, halts)
    if stop.stop_reason in stops.CONDITIONS:
        await ledger.score_holdout()
    return stop


async def _attempt(ledger: Ledger, n: int) -> None:
    await ledger.run.shared("unit", ledger.recall_the_unit)
    ideas = await agents.search_if_stuck(ledger, n)
    trial = Trial(ledger, n)
    edit = await agents.experiment(ledger, n, trial.start, ideas)
    ruling = await trial.judge(edit)
    while not await ledger.enter(n, ruling):  # it beat a best that has since been beaten
        ruling = await trial.judge_on_the_best()


async def _lane(ledger: Ledger, numbers: Iterator[int], halts: list[Halt]) -> None:
    """Attempts, one after another, until this lane or another has a reason to stop."""
    try:
        while not halts:
            stops.check(ledger)
            if (n := next(numbers, None)) is None:
                return
            await _attempt(ledger, n)
    except Halt as halted:
        halts.append(halted)
