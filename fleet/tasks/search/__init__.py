"""The `search` task, which is autoresearch: an agent edits, fleet measures, and only real gains are kept.

Each iteration is one experiment, which the manual and the messages call an attempt.
"""

import asyncio
from collections.abc import Iterator

from fleet.engine.events import WorkerStatus
from fleet.engine.halt import Halt
from fleet.engine.scope import Result, Scope
from fleet.spec.plan import Problem, StopWhen
from fleet.tasks.search import agents, stops
from fleet.tasks.search.candidate import Candidate
from fleet.tasks.search.ledger import Ledger


async def search(scope: Scope, problem: Problem, limits: StopWhen, branch: str, lanes: int) -> Result:
    """Run experiments, `lanes` at a time, and commit each gain on `branch`."""
    ledger = await Ledger.open(scope, problem, limits, branch)  # measures the baseline, before any spending
    numbers = ledger.undecided()
    halts: list[Halt] = []
    await asyncio.gather(*(_lane(ledger, numbers, halts) for _ in range(lanes)))
    stop = stops.conclude(ledger, halts)
    if stop.stop_reason not in stops.CONDITIONS:
        return Result("FAILED", stop.reason, halt=Halt(stop))
    await ledger.score_holdout()
    status: WorkerStatus = "DONE" if stop.status == "completed" else "FAILED"
    return Result(status, stop.reason, commit=ledger.best.commit, stop_reason=stop.stop_reason)


async def _lane(ledger: Ledger, numbers: Iterator[int], halts: list[Halt]) -> None:
    """Run one experiment after another, until this lane or another has a reason to stop."""
    try:
        while not halts:
            stops.check(ledger)
            if (n := next(numbers, None)) is None:
                return
            await _experiment(ledger, n)
    except Halt as halted:
        halts.append(halted)


async def _experiment(ledger: Ledger, n: int) -> None:
    await ledger.run.shared(ledger.scope.key("unit"), ledger.recall_the_unit)
    ideas = await agents.search_if_stuck(ledger, n)
    candidate = Candidate(ledger, n)
    ruling = await candidate.judge(await agents.experiment(ledger, n, candidate.start, ideas))
    while not await ledger.enter(n, ruling):  # it beat a best that has since been beaten
        ruling = await candidate.judge_on_the_best()
