"""DAG fleets: every worker runs once its dependencies are done, and finished work is not done twice."""

from collections.abc import Iterator

from fleet.base.digest import digest
from fleet.base.text import count
from fleet.engine import halt
from fleet.engine.run import Run
from fleet.engine.setup import require_setup
from fleet.engine.state import Stop
from fleet.modes import prompt
from fleet.modes.attempts import Assignment
from fleet.modes.fingerprint import Fingerprints, out_of_date
from fleet.modes.graph import run_graph
from fleet.modes.prompt import Handoff
from fleet.spec.plan import Worker


async def run_dag(run: Run) -> Stop:
    plan = run.plan
    base = run.git.base if plan.in_worktrees else None
    for name in out_of_date(plan, run.state):
        run.mark(name, "PENDING")
    await require_setup(run, "workers_failed")
    fingerprints = Fingerprints(plan, run.state)

    def assign(worker: Worker, start: str | None) -> Assignment:
        def handoffs() -> Iterator[Handoff]:
            yield from prompt.reports(run.layout, [plan.workers[name] for name in worker.depends_on])
            if base and start and start != base and not (worker.branch or worker.hide_repo):
                diff = run.git.repository.diff(base, start, prompt.DIFF_LIMIT)
                yield Handoff("What your dependencies changed", diff, "diff")

        fingerprint = fingerprints.of(worker)
        return Assignment(
            worker, f"work/{worker.id}", fingerprint, start, handoffs=handoffs, approval=digest(fingerprint)
        )

    results = await run_graph(run, list(plan.workers.values()), base, assign)
    unfinished = [result for result in results.values() if result.status != "DONE"]
    if not unfinished:
        return Stop("completed", "done")
    if halted := halt.gravest([run.slots.halted, *(result.halt for result in unfinished)]):
        return halted.stop
    return Stop("failed", "workers_failed", f"{count(len(unfinished), 'worker')} did not finish")
