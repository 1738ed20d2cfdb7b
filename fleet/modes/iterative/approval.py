"""An approval stands only while the approved work passes the gate as the plan has it now."""

from fleet.engine.run import Run
from fleet.engine.setup import require_setup
from fleet.engine.state import Step, Stop
from fleet.modes.gate import TO_GIVE_UP, notice_if_flaky, passing_step, run_gate
from fleet.modes.history import Decided, History
from fleet.modes.iterative.rounds import Round
from fleet.modes.iterative.stops import approvals


async def uphold(run: Run, history: History) -> Stop | None:
    """Gate approved work again if this gate has not passed it. Returns why the loop ends, if it must.

    A failure becomes a round in which nobody ran, so the builders are handed it like any other.
    """
    approved = approvals(history.decided)
    if not (approved and run.plan.gate) or _has_passed(run, history, approved):
        return None
    last, this = approved[0], Round(run, history)
    await require_setup(run, "workers_failed")
    scope, env = f"{history.scope(last.n)}/{this.tree[:12]}", {"FLEET_ITERATION": str(last.n)}
    gated = await run_gate(run, scope, this.commit, env, TO_GIVE_UP)
    if not gated.failure:
        run.notice(f"The gate, as it is now, ran on the work approved in round {last.n}, and passed.")
        return None
    reason = f"the work was approved in round {last.n}, but now {gated.failure}"
    assert run.plan.stop_when
    if this.n >= run.plan.stop_when.max_iterations:  # no round would be left for the builders
        run.record("approvals", count=0)
        return Stop("failed", "max_iterations", f"{reason}. To have it mended, raise max_iterations above {this.n}")
    run.notice(f"The approval of round {last.n} was withdrawn, since now {gated.failure}")
    await history.decide(this.n, this.parent, this.decision("gate_failed", reason, gated.output), lands=True)
    return None


def _has_passed(run: Run, history: History, approved: list[Decided]) -> bool:
    """By the journal: the last gate of one of these rounds, which all hold the same files, is today's and passed."""
    for decided in approved:
        gates = [step for step in run.state.scopes.get(history.scope(decided.n), []) if _is_gate(step)]
        scope = gates[-1].series.rpartition("/")[0] if gates else ""
        if passed := passing_step(run, scope):
            notice_if_flaky(run, scope, passed)
            return True
    return False


def _is_gate(step: Step) -> bool:
    return step.title in ("gate", "_gate") and step.pins["for"] is None
