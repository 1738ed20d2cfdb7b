"""The `review_loop` task: builders work, and the gate and reviewers judge, round after round until approval.

Each round ends in one commit whose trailers record the outcome. The loop's position is read from those commits.
"""

from collections.abc import Sequence

from fleet.engine.scope import Result, Scope
from fleet.engine.setup import require_setup
from fleet.spec.plan import StopWhen, Worker
from fleet.tasks.history import History
from fleet.tasks.review_loop import stops
from fleet.tasks.review_loop.in_place import archive_old_rounds
from fleet.tasks.review_loop.review import review_round
from fleet.tasks.review_loop.round import Loop, Round
from fleet.tasks.rounds import Verdict, rounds


async def review_loop(
    scope: Scope, builders: Sequence[Worker], reviewers: Sequence[Worker], limits: StopWhen, branch: str
) -> Result:
    """Run the loop, and commit each round on `branch`."""
    loop = Loop(scope, builders, reviewers, limits, await History.load(scope, "round", branch))
    if not loop.history.decided:
        scope.run.notice(await scope.once("old-rounds", lambda: archive_old_rounds(scope.run.layout, loop.folder)))

    async def ending() -> Result | None:
        return await stops.recheck_approval(loop) or stops.reached(loop)

    async def build() -> Round:
        await require_setup(scope.run, "workers_failed")
        this = Round(loop)
        await this.build()
        return this

    async def conclude(this: Round, verdict: Verdict) -> Result | None:
        await this.decide(verdict)
        return await ending()

    return await ending() or await rounds(build, [Round.take_in_work, Round.gate, review_round], conclude)
