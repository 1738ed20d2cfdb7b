"""When a search ends, and whether that is a success."""

import itertools

from fleet.base.text import count
from fleet.engine import halt
from fleet.engine.halt import Halt, Stop
from fleet.tasks.history import MOST_FAILURES
from fleet.tasks.search import record
from fleet.tasks.search.ledger import Ledger

CONDITIONS = ("max_iterations", "budget", "max_seconds", "plateau", "target_metric")  # the user's own


def check(ledger: Ledger) -> None:
    """Raise the Halt that ends or pauses the loop after its latest decision. The engine watches money and time."""
    history, limits = ledger.history, ledger.limits
    if reached := target_reached(ledger):
        raise Halt(reached)
    attempts = list(itertools.islice(filter(record.is_agents, reversed(history.since_the_rewind)), 2))
    if not attempts:
        return
    last = attempts[0]
    if history.streak(record.agent_failed, MOST_FAILURES, among=record.is_agents):
        raise halt.failed("workers_failed", f"{MOST_FAILURES} attempts in a row failed; the last: {last.reason}")
    if limits.max_plateau and ledger.without_a_keep(limits.max_plateau):
        raise Halt(Stop("completed", "plateau", f"{count(limits.max_plateau, 'attempt')} in a row brought no gain"))
    rejected = [set(record.list_in(each, record.REJECTED)) for each in attempts]
    if len(rejected) == 2 and (twice := rejected[0] & rejected[1]):
        reason = f"two attempts in a row were rejected for changing {min(twice)}"
        fix = "tell the agent to leave it alone, or allow it: in workdir, named in mutable_files, and not protected"
        history.pause_after(last, f"{reason}: {fix}")


def conclude(ledger: Ledger, halts: list[Halt]) -> Stop:
    """Return how the search ends. Meeting any stop condition is a success, unless there was a target to reach."""
    limits, gravest = ledger.limits, halt.gravest(halts)
    made = sum(map(record.is_agents, ledger.history.decided))
    used_up = Stop("completed", "max_iterations", f"it made {count(made, 'attempt')}")
    stop = gravest.stop if gravest else used_up
    if stop.stop_reason not in CONDITIONS:
        return stop
    if limits.target_metric is None:
        return stop._replace(status="completed")
    missed = f"the target of {limits.target_metric:.10g} was not reached"
    if ledger.best.belief.score.mean >= ledger.evals.sign * limits.target_metric:
        missed += f": the best's score, {ledger.metric:.10g}, is within the noise of it"
    return target_reached(ledger) or Stop("failed", stop.stop_reason, f"{stop.reason}; {missed}")


def target_reached(ledger: Ledger) -> Stop | None:
    score, target = ledger.best.belief.score, ledger.rules.target
    if target is None or not score.reaches(target):
        return None
    who = "it reached" if len(ledger.kept) > 1 else "nothing was kept: the baseline itself reached"
    basis = ", in one run" if ledger.rules.repeats == 1 else ""
    return Stop("completed", "target_metric", f"{who} the target of {ledger.limits.target_metric:.10g}{basis}")
