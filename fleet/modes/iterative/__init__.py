"""Iterative fleets. Each round runs the workers' graph, then the gate, then the reviewer, and ends in one commit
whose trailers record the outcome. The loop's position is read from those commits."""

from fleet.engine.run import Run
from fleet.engine.setup import require_setup
from fleet.engine.state import Stop
from fleet.modes.history import Decision, History
from fleet.modes.iterative import stops
from fleet.modes.iterative.approval import uphold
from fleet.modes.iterative.leftovers import archive_old_rounds
from fleet.modes.iterative.review import review
from fleet.modes.iterative.rounds import Round


async def run_iterative(run: Run) -> Stop:
    history = await History.load(run, "round")  # from the commits
    await archive_old_rounds(run, history)
    while not (stop := await uphold(run, history) or stops.reached(run, history)):
        await require_setup(run, "workers_failed")
        this = Round(run, history)
        decision = await _play(this)
        await history.decide(this.n, this.parent, decision, lands=True)  # one commit
    return stop


async def _play(this: Round) -> Decision:
    if failure := await this.build():
        return failure
    gated = await this.gate()
    if gated.failure:
        return this.decision("gate_failed", gated.failure, gated.output)
    return await review(this, gated)
