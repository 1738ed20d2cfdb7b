"""When an autoresearch loop ends, and whether that is a success."""

from fleet.base.text import count
from fleet.engine import halt
from fleet.engine.halt import Halt
from fleet.engine.state import Stop
from fleet.modes.autoresearch.ledger import Ledger
from fleet.modes.autoresearch.trial import agent_failed, rejected_files
from fleet.modes.history import MOST_FAILURES

CONDITIONS = ("max_iterations", "budget", "max_seconds", "plateau", "target_metric")  # the user's own


def check(ledger: Ledger) -> None:
    """Raise the Halt that ends or pauses the loop after its latest decision. The engine watches money and time."""
    history, limits = ledger.history, ledger.limits
    last = history.decided[-1]
    if reached := _target_reached(ledger):
        raise Halt(reached)
    if history.streak(agent_failed, MOST_FAILURES):
        raise halt.failed("workers_failed", f"{MOST_FAILURES} attempts in a row failed; the last: {last.reason}")
    if limits.max_plateau and ledger.without_a_keep(limits.max_plateau):
        raise Halt(Stop("completed", "plateau", f"{count(limits.max_plateau, 'attempt')} in a row brought no gain"))
    if last.outcome == "rejected" and (twice := rejected_files(last) & rejected_files(history.decided[-2])):
        reason = f"two attempts in a row were rejected for changing {min(twice)}"
        history.pause_after(last, f"{reason}: allow it in mutable_files, or tell the agent to leave it alone")


def conclude(ledger: Ledger, halts: list[Halt]) -> Stop:
    """Meeting any stop condition is a success, unless there was a target to reach."""
    limits, gravest = ledger.limits, halt.gravest(halts)
    used_up = Stop("completed", "max_iterations", f"it made {count(len(ledger.history.decided) - 1, 'attempt')}")
    stop = gravest.stop if gravest else used_up
    if stop.stop_reason not in CONDITIONS:
        return stop
    if limits.target_metric is None:
        return stop._replace(status="completed")
    missed = Stop("failed", stop.stop_reason, f"{stop.reason}; the target of {limits.target_metric:g} was not reached")
    return _target_reached(ledger) or missed


def _target_reached(ledger: Ledger) -> Stop | None:
    target = ledger.limits.target_metric
    if target is None or ledger.best.belief.mean < ledger.evals.sign * target:
        return None
    return Stop("completed", "target_metric", f"it reached the target of {target:g}")
