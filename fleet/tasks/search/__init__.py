"""The `search` task, which is autoresearch: an agent edits, fleet measures, and only real gains are kept.

Each iteration is one experiment, which the manual and the messages call an attempt.
"""

import asyncio
from collections.abc import Iterator

from fleet.engine.events import Tried, WorkerStatus
from fleet.engine.halt import Halt, Stop
from fleet.engine.scope import Result, Scope
from fleet.spec.plan import Lane, Problem, StopWhen
from fleet.tasks.history import TRIED
from fleet.tasks.search import agents, stops
from fleet.tasks.search.candidate import Candidate
from fleet.tasks.search.change import Work
from fleet.tasks.search.ledger import Ledger
from fleet.tasks.search.turns import turn_at


async def search(scope: Scope, problem: Problem, limits: StopWhen, branch: str, at_once: int) -> Result:
    """Run experiments, `at_once` at a time, and commit each gain on `branch`."""
    ledger = await Ledger.open(scope, problem, limits, branch)  # measures the baseline, before any spending
    tries, halts = ledger.number_the_tries(), list[Halt]()
    turns = ledger.undecided()
    await asyncio.gather(
        _judge_tries(ledger, tries, halts), *(_experiments(ledger, turns, halts) for _ in range(at_once))
    )
    stop = stops.conclude(ledger, halts)
    if stop.stop_reason not in stops.CONDITIONS:
        return Result("FAILED", stop.reason, halt=Halt(stop))
    await ledger.score_holdout()
    status: WorkerStatus = "DONE" if stop.status == "completed" else "FAILED"
    return Result(status, stop.reason, commit=ledger.best.commit, stop_reason=stop.stop_reason)


async def only_try(scope: Scope, problem: Problem, limits: StopWhen, branch: str, before: Stop) -> Result:
    """Judge what the user has handed in, and start no agent. The loop is left as it had ended, which `before` says."""
    ledger = await Ledger.open(scope, problem, limits, branch)
    halts: list[Halt] = []
    await _judge_tries(ledger, ledger.number_the_tries(), halts)
    if before.stop_reason in stops.CONDITIONS and not halts:
        await ledger.score_holdout()
        if before.stop_reason == "target_metric":  # the target or the eval may have changed since
            before = Stop("paused", None, "the best no longer reaches the target")
        before = stops.target_reached(ledger) or before
    return Result("DONE", halt=Halt(before))


async def _experiments(ledger: Ledger, turns: Iterator[tuple[int, Lane]], halts: list[Halt]) -> None:
    """Run one experiment after another, until there is a reason to stop, here or beside."""
    try:
        while not halts:
            stops.check(ledger)
            if (turn := next(turns, None)) is None:
                return
            await _experiment(ledger, *turn)
    except Halt as halted:
        halts.append(halted)


async def _experiment(ledger: Ledger, n: int, lane: Lane) -> None:
    ledger.under_way[n] = "another agent is still working on it"
    await ledger.recall_the_unit()
    ideas = await agents.search_if_stuck(ledger, n)
    turn = turn_at(ledger, n, lane)
    if turn.lane.id:
        ledger.under_way[n] = f"lane {turn.lane.id} is still working on it"
    candidate = Candidate(ledger, n, ledger.history.scope(n), afresh=turn.is_new)
    await candidate.decide(await agents.experiment(ledger, turn, ideas))


async def _judge_tries(ledger: Ledger, tries: dict[int, Tried], halts: list[Halt]) -> None:
    """Judge the user's changes in turn. One that the user stops is over, and does not come back in the next run."""
    for n, tried in tries.items():
        work = Work(tried.start, tried.commit, subject=tried.subject, trailers={TRIED: tried.commit})
        candidate = Candidate(ledger, n, ledger.history.scope(n).child("try"))
        try:
            await ledger.recall_the_unit()
            await candidate.decide(work)
        except Halt as halted:
            halts.append(halted)
            if halted.stop.stop_reason == "killed":
                await candidate.decide(work._replace(failure="it was stopped before it was decided"))
